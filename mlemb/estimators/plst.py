"""The PLST and CPLST estimators."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from mlemb.estimators.mixins import Embedding
from mlemb.estimators.settings import embedding_size
from mlemb.members import Sample
from mlemb.methods import plst


@dataclass(eq=False, repr=False)
class PLST(Embedding):
    """Principal label space transformation (Tai and Lin, 2012).

    Ridge regression onto the principal directions of the labels.

    Args:
        n_components: How many directions to keep, or as a float their share of the labels. None is
            0.8 of the labels. With all, this is ridge regression on each label.
        l2: The ridge penalty.
        scale: Whether to scale the features.
    """

    implementation = plst
    _conditional: ClassVar[bool] = False

    _: KW_ONLY
    n_components: float | None = None
    l2: float = 0.1
    scale: bool = True

    def configure(self, sample: Sample) -> plst.Config:
        """The settings as the pure method's config."""
        size = embedding_size(self.n_components, self.n_labels_)
        return plst.Config(float(self.l2), size, self._conditional)


class CPLST(PLST):
    """Conditional principal label space transformation (Chen and Lin, 2012).

    ``PLST`` with the directions that the features explain best. It takes the same settings.
    """

    _conditional = True
