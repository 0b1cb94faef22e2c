"""Costs of predicting one label set when another is true. Lower is better.

A cost is a small callable pytree, so its numbers are traced. Wherever a cost goes, so does its
name or any JAX function of one true and one predicted label vector. Where a cost is 0/0, it is 0.

Example:
    >>> truth, prediction = jnp.array([1, 1, 0, 0]), jnp.array([1, 0, 0, 0])
    >>> float(hamming(truth, prediction)), float(jaccard(truth, prediction))
    (0.25, 0.5)
"""

import abc
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar, dataclass_transform

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional._arrays import exact_matmul, keeps_bfloat16, map_blocks, ratio, rows_per_block
from mlemb.functional._by_label import ByLabel
from mlemb.functional._labels import checked_labels, dense, label_names, predicted_labels
from mlemb.functional._meshes import on_any_mesh
from mlemb.functional._tracing import as_pytree, trace, without_overflow

__all__ = [
    "Cost",
    "FBeta",
    "Prices",
    "cost_matrix",
    "f1",
    "get",
    "hamming",
    "jaccard",
    "rank",
    "subset",
]

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True)
def _pytree(cls: type[_T]) -> type[_T]:
    made: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
    names = [field.name for field in dataclasses.fields(made)]
    # register_dataclass would give all costs with as many fields equal structures, and jit could
    # then run one's program for another. With the class as auxiliary data, they differ.
    jax.tree_util.register_pytree_node(
        made,
        lambda cost: ([getattr(cost, name) for name in names], made),
        lambda _, values: made(*values),
    )
    return made


class Cost(abc.ABC):
    """What every cost offers. ``get`` makes one from a name or a function.

    Attributes:
        name: The name that ``get`` knows it by.
        has_matmul_form: Whether ``cost_matrix`` is a matmul.
    """

    name: ClassVar[str]
    has_matmul_form: ClassVar[bool] = True

    @keeps_bfloat16
    def __call__(
        self, y_true: ArrayLike, y_pred: ArrayLike, *, where: ArrayLike | None = None
    ) -> Array:
        """Cost of each prediction: ``[..., L] x [..., L] -> [...]``, over the known labels."""
        names = label_names(y_true, y_pred, where)
        (y_true, known), y_pred = checked_labels(y_true, where), predicted_labels(y_pred)
        chex.assert_equal_shape_suffix([y_true, y_pred], 1)
        return _cost_of_pairs(self.for_labels(y_true.shape[-1], names), y_true, y_pred, known)

    def for_labels(self, n_labels: int, names: Sequence[Any] | None = None) -> "Cost":
        """The cost as it stands now for these labels, to pass to a jitted function of your own.

        Prices by name are put in the labels' order. A function is traced, and the arrays that it
        reads become leaves. Everything in mlemb that takes a cost does this itself.
        """
        return self

    def to_dict(self) -> dict[str, Any]:
        """Describe the cost in plain values, which JSON and TOML can hold and ``get`` reads."""
        return {"name": self.name} | {
            key: value.to_dict() if isinstance(value, ByLabel) else np.asarray(value).tolist()
            for key, value in vars(self).items()
        }

    def __eq__(self, other: object) -> bool:
        mine, structure = jax.tree.flatten(self)
        theirs, other_structure = jax.tree.flatten(other)
        same_kind = type(self) is type(other) and bool(structure == other_structure)  # type: ignore[operator]
        return same_kind and all(map(np.array_equal, mine, theirs))

    def __hash__(self) -> int:
        return hash(self.name)

    @abc.abstractmethod
    def _paired(self, y_true: Array, y_pred: Array, known: Array) -> Array:
        """Costs of float labels of one shape, which are 0 where unknown."""

    @abc.abstractmethod
    def _matrix(self, y_true: Array, y_pred: Array, known: Array | None) -> Array:
        """Costs of all pairs of float labels; ``known`` is None if all are."""


class CountCost(Cost):
    """A cost that depends only on the sizes of both sets and of their overlap."""

    @abc.abstractmethod
    def from_counts(self, hits: Array, n_true: Array, n_pred: Array, n_labels: ArrayLike) -> Array:
        """The cost, given the number of true positives and the sizes, which broadcast."""

    def _paired(self, y_true: Array, y_pred: Array, known: Array) -> Array:
        hits = (y_true * y_pred).sum(-1)
        return self.from_counts(hits, y_true.sum(-1), y_pred.sum(-1), known.sum(-1))

    def _matrix(self, y_true: Array, y_pred: Array, known: Array | None) -> Array:
        # Products of zeros and ones are exact at any matmul precision.
        hits, n_true = y_true @ y_pred.T, y_true.sum(1, keepdims=True)
        if known is None:
            return self.from_counts(hits, n_true, y_pred.sum(1)[None], y_true.shape[1])
        return self.from_counts(hits, n_true, known @ y_pred.T, known.sum(1, keepdims=True))


@_pytree
class Hamming(CountCost):
    """The share of labels that are wrong."""

    name = "hamming"

    def from_counts(self, hits: Array, n_true: Array, n_pred: Array, n_labels: ArrayLike) -> Array:
        """Errors over labels."""
        return ratio(n_true + n_pred - 2 * hits, n_labels)


@_pytree
class FBeta(CountCost):
    """One minus the F-beta score of a row. ``beta`` above 1 favours recall."""

    beta: Any = 1.0
    name = "fbeta"

    def from_counts(self, hits: Array, n_true: Array, n_pred: Array, n_labels: ArrayLike) -> Array:
        """Weighted errors over weighted sizes."""
        weight = jnp.asarray(self.beta, float) ** 2
        return ratio(weight * (n_true - hits) + (n_pred - hits), weight * n_true + n_pred)


@_pytree
class Jaccard(CountCost):
    """One minus intersection over union, which the FaCLE paper calls accuracy loss."""

    name = "jaccard"

    def from_counts(self, hits: Array, n_true: Array, n_pred: Array, n_labels: ArrayLike) -> Array:
        """Errors over the union."""
        return ratio(n_true + n_pred - 2 * hits, n_true + n_pred - hits)


@_pytree
class Rank(CountCost):
    """The share of (positive, negative) label pairs in the wrong order, a tie counting half."""

    name = "rank"

    def from_counts(self, hits: Array, n_true: Array, n_pred: Array, n_labels: ArrayLike) -> Array:
        """The mean of the miss rate and the false-alarm rate."""
        n_false = n_labels - n_true
        return ratio((n_true - hits) * n_false + (n_pred - hits) * n_true, 2 * n_true * n_false)


@_pytree
class Subset(CountCost):
    """0 if every label is right, and otherwise 1."""

    name = "subset"

    def from_counts(self, hits: Array, n_true: Array, n_pred: Array, n_labels: ArrayLike) -> Array:
        """Whether there is any error."""
        return jnp.minimum(n_true + n_pred - 2 * hits, 1)


@_pytree
class Prices(Cost):
    """The sum of a price for each wrong label.

    Each is one number, a list in the order of the labels, or a dict or a Series by label name or
    index that covers every label.

    Attributes:
        false_positive: Price of predicting an absent label.
        false_negative: Price of missing a present label.

    Example:
        >>> float(Prices(1.0, [5.0, 9.0])(jnp.array([0, 1]), jnp.array([1, 0])))
        10.0
    """

    false_positive: Any
    false_negative: Any
    name = "prices"

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if isinstance(value, Mapping) or (hasattr(value, "items") and value.ndim == 1):
                value = ByLabel.create(value)
            elif isinstance(value, list | tuple) or hasattr(value, "to_numpy"):
                value = np.asarray(value, np.float32)
            object.__setattr__(self, key, without_overflow(value))

    def for_labels(self, n_labels: int, names: Sequence[Any] | None = None) -> "Prices":
        """The same prices, with those by name in the order of these labels."""
        by_label = {key: value for key, value in vars(self).items() if isinstance(value, ByLabel)}
        ordered = {key: value.in_order(n_labels, names, key) for key, value in by_label.items()}
        return dataclasses.replace(self, **ordered) if ordered else self

    def per_label(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Both prices, broadcast to labels of the given shape."""
        prices = vars(self.for_labels(shape[-1]))
        for key, value in prices.items():
            if np.shape(value) not in ((), shape[-1:]):
                raise ValueError(
                    f"{key} must be one price or {shape[-1]}, one a label, "
                    f"but it has shape {np.shape(value)}."
                )
        alarm, miss = (jnp.asarray(value, float) for value in prices.values())
        return jnp.broadcast_to(alarm, shape), jnp.broadcast_to(miss, shape)

    def _paired(self, y_true: Array, y_pred: Array, known: Array) -> Array:
        alarm, miss = self.per_label(y_true.shape)
        return (alarm * (1 - y_true) * y_pred + miss * y_true * (1 - y_pred)).sum(-1)

    def _matrix(self, y_true: Array, y_pred: Array, known: Array | None) -> Array:
        alarm, miss = self.per_label(y_true.shape)
        absent = (1 if known is None else known) - y_true
        at_stake = jnp.concatenate([alarm * absent, miss * y_true], 1)
        return exact_matmul(at_stake, jnp.concatenate([y_pred, 1 - y_pred], 1).T)


@_pytree
class Custom(Cost):
    """A user's function. It sees float vectors, with unknown labels switched off in both."""

    function: Callable[[Array, Array], ArrayLike]
    name = "custom"
    has_matmul_form = False

    def to_dict(self) -> dict[str, Any]:
        """Refuse: a function is not plain values."""
        raise ValueError("A cost given as a function cannot be written as plain values.")

    def for_labels(self, n_labels: int, names: Sequence[Any] | None = None) -> "Custom":
        """The function with the numbers that it reads at this moment."""
        return Custom(trace(self.function, ((n_labels,), (n_labels,))))

    def _one(self, y_true: Array, y_pred: Array) -> Array:
        value = jnp.asarray(self.function(y_true, y_pred), float)
        if value.shape != ():
            raise ValueError(
                "A cost function takes one true and one predicted label vector and returns one "
                f"number, but this one returned shape {value.shape}."
            )
        return value

    def _paired(self, y_true: Array, y_pred: Array, known: Array) -> Array:
        return jnp.vectorize(self._one, signature="(l),(l)->()")(y_true, y_pred)

    def _matrix(self, y_true: Array, y_pred: Array, known: Array | None) -> Array:
        def row(truth: Array, mask: Array | None) -> Array:
            visible = y_pred if mask is None else y_pred * mask[None]
            return jax.vmap(self._one, (None, 0))(truth, visible)

        size = rows_per_block(y_pred.size)
        return map_blocks(lambda block: jax.vmap(row)(*block), (y_true, known), size)


hamming = Hamming()
"""The share of labels that are wrong."""
f1 = FBeta(1.0)
"""One minus the F1 score of a row."""
jaccard = Jaccard()
"""One minus intersection over union."""
rank = Rank()
"""The share of (positive, negative) label pairs in the wrong order, a tie counting half."""
subset = Subset()
"""0 if every label is right, and otherwise 1."""

CostLike: TypeAlias = Cost | str | Mapping[str, Any] | Callable[[Array, Array], ArrayLike]

_KINDS: dict[str, type[Cost]] = {k.name: k for k in (Hamming, FBeta, Jaccard, Rank, Subset, Prices)}
POOLED = ("macro_f1", "micro_f1")
"""Measures of many rows, which ``MinCostClassifier`` takes in place of a cost."""
REGISTERED: dict[str, Cost] = {}
"""The user's costs by their lower-case names. ``mlemb.register`` fills it."""


def get(cost: CostLike) -> Cost:
    """Make a ``Cost`` of a name, a description from ``to_dict``, or a JAX function.

    Args:
        cost: ``"hamming"``, ``"f1"``, ``"jaccard"``, ``"rank"``, ``"subset"``; ``"f2"``,
            ``"f0.5"`` and the like; a mapping such as ``{"name": "fbeta", "beta": 2}``; or a
            function of one true and one predicted label vector.

    Example:
        >>> get("f2")
        FBeta(beta=2.0)
    """
    if isinstance(cost, Cost):
        return cost
    if callable(cost) and not isinstance(cost, type):
        return Custom(as_pytree(cost))
    numbers = dict(cost) if isinstance(cost, Mapping) else {"name": cost}
    name = str(numbers.pop("name", None)).strip().lower()
    if name in REGISTERED and not numbers:
        return REGISTERED[name]
    if name == "accuracy":
        raise ValueError(
            "The cost 'accuracy' is ambiguous: use 'jaccard' for the papers' accuracy loss, or "
            "'subset' for one minus scikit-learn's accuracy."
        )
    if name in POOLED:
        raise ValueError(
            f"{name!r} is a measure of many rows, not the cost of one. MinCostClassifier can "
            "predict for it, and decoding.prices_for_f1 makes a cost of it."
        )
    if re.fullmatch(r"f\d+(\.\d+)?", name) and not numbers:
        return FBeta(float(name[1:]))
    if name not in _KINDS:
        names = ["hamming", "f1", "jaccard", "rank", "subset", *REGISTERED, "f2"]
        raise ValueError(
            f"Unknown cost {cost!r}. Use {', '.join(map(repr, names))} or another F-beta, "
            "Prices(...), or a JAX function of two label vectors."
        )
    try:
        return _KINDS[name](**numbers)
    except TypeError as error:
        raise ValueError(f"The cost {name!r} has the wrong settings: {error}") from None


def pooled_name(cost: Any) -> str | None:
    """``"macro_f1"`` or ``"micro_f1"`` if a cost is one of those names, and otherwise None."""
    name = cost.strip().lower() if isinstance(cost, str) else None
    return name if name in POOLED and name not in REGISTERED else None


def name_of(cost: CostLike) -> str:
    """What to call a cost in a table."""
    resolved = get(cost)
    own = f"f{float(resolved.beta):g}" if isinstance(resolved, FBeta) else resolved.name
    registered = (name for name, known in REGISTERED.items() if known is resolved)
    return next(registered, getattr(cost, "__name__", own))


@on_any_mesh(rows="y_true")
@keeps_bfloat16
def cost_matrix(
    cost: CostLike, y_true: ArrayLike, y_pred: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    """Cost of every prediction under every truth: ``[n, L] x [m, L] -> [n, m]``.

    A built-in cost takes one matmul. A function is mapped over the pairs in blocks.

    Args:
        cost: A cost, its name or a function.
        y_true: True labels.
        y_pred: Predicted labels.
        where: Which true labels are known, shape ``[n, L]``.

    Example:
        >>> sets = jnp.array([[1, 0], [1, 1]])
        >>> cost_matrix("jaccard", sets, sets).tolist()
        [[0.0, 0.5], [0.5, 0.0]]
    """
    names, y_true = label_names(y_true, y_pred, where), dense(y_true)
    is_whole = where is None and not jnp.issubdtype(y_true.dtype, jnp.floating)
    (y_true, known), y_pred = checked_labels(y_true, where), predicted_labels(y_pred)
    chex.assert_rank([y_true, y_pred], 2)
    chex.assert_equal_shape_suffix([y_true, y_pred], 1)
    resolved = get(cost).for_labels(y_true.shape[1], names)
    return _cost_matrix(resolved, y_true, y_pred, None if is_whole else known)


@jax.jit
def _cost_of_pairs(cost: Cost, *arrays: Array) -> Array:
    y_true, y_pred, known = jnp.broadcast_arrays(*arrays)
    return cost._paired(y_true, y_pred * known, known)


@jax.jit
def _cost_matrix(cost: Cost, values: Array, y_pred: Array, known: Array | None) -> Array:
    if known is None:
        return cost._matrix(values, y_pred, None)
    # A mask takes a second matmul, which most inputs do not need.
    return jax.lax.cond(
        jnp.all(known > 0),
        lambda: cost._matrix(values, y_pred, None),
        lambda: cost._matrix(values, y_pred, known),
    )
