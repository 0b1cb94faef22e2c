"""The estimators that predict from nearest neighbours."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from mlemb._settings import FLAG, NON_NEGATIVE, POSITIVE, Rule
from mlemb.estimators.mixins import Embedding, Probabilistic
from mlemb.estimators.settings import embedding_size, loop_settings
from mlemb.members import Sample
from mlemb.methods import lmknn, mlknn


@dataclass(eq=False, repr=False)
class MLkNN(Probabilistic):
    """Multi-label k nearest neighbours (Zhang and Zhou, 2007).

    For each label, Bayes' rule turns the number of neighbours that have it into a probability.
    It trains on partly labelled rows too, with one neighbour search a label.

    Args:
        n_neighbors: How many neighbours are counted. The TSLE paper uses 3.
        smoothing: The count added to every tally.
        scale: Whether to scale the features.
        exact_neighbors: Search exactly however many the rows are, which takes quadratic time.
    """

    implementation = mlknn
    takes_unknown = True
    _has_ties: ClassVar[bool] = True
    _rules: ClassVar[dict[str, Rule]] = {"smoothing": POSITIVE, "exact_neighbors": FLAG}

    _: KW_ONLY
    n_neighbors: int = 10
    smoothing: float = 1.0
    scale: bool = True
    exact_neighbors: bool = False

    def configure(self, sample: Sample) -> mlknn.Config:
        """The settings as the pure method's config."""
        return mlknn.Config(
            float(self.smoothing), int(self.n_neighbors), bool(self.exact_neighbors)
        )


@dataclass(eq=False, repr=False)
class LMkNN(Embedding):
    """Large-margin nearest neighbours (Liu and Tsang, 2015), as Chen et al. (2019) describe it.

    A ridge map and a learned projection embed the features, and the nearest training rows vote.

    Args:
        n_neighbors: How many neighbours set the margins, and how many vote. The TSLE paper uses 3.
        n_components: The size of a code, or as a float its share of the labels. None is the number
            of labels, but at most 64.
        l2: The penalty on the projection.
        ridge: The penalty of the ridge map.
        learning_rate: The rate of the first step.
        final_rate: The share of it left at the last step, along a cosine.
        n_steps: The most training steps. None follows the number of rows.
        batch_size: Rows a step.
        optimizer: An optax optimiser's name, a function from a rate to one, or a finished one.
        data_parallel: Spread each batch over all devices and hosts.
        scale: Whether to scale the features.
        verbose: Show a progress bar: always, never, or for ``"auto"`` on long fits.
        random_state: Seeds everything in the fit.
        exact_neighbors: Search exactly however many the rows are, which takes quadratic time.
        callback: Called with the step and the loss terms, up to 50 times in a fit.

    Attributes:
        history_: The loss and each of its terms, by ``"step"``.
    """

    implementation = lmknn
    _rules: ClassVar[dict[str, Rule]] = {"ridge": NON_NEGATIVE, "exact_neighbors": FLAG}

    _: KW_ONLY
    n_neighbors: int = 5
    n_components: float | None = None
    l2: float = 0.1
    ridge: float = 30.0
    learning_rate: float = 1e-2
    final_rate: float = 0.0
    n_steps: int | None = None
    batch_size: int = 64
    optimizer: Any = "adam"
    data_parallel: bool = False
    scale: bool = True
    verbose: bool | str = "auto"
    random_state: Any = None
    exact_neighbors: bool = False
    callback: Any = None

    def configure(self, sample: Sample) -> lmknn.Config:
        """The settings as the pure method's config."""
        return lmknn.Config(
            l2=float(self.l2),
            ridge=float(self.ridge),
            training=loop_settings(self, len(sample.labels), epochs=10, least=500, most=4000),
            n_components=embedding_size(self.n_components, self.n_labels_),
            n_neighbors=int(self.n_neighbors),
            exact_neighbors=bool(self.exact_neighbors),
        )
