"""Micro- and macro-F1, which are measures of many rows, as prices for a single row.

With calibrated probabilities, the best threshold is half the best F1 (Lipton et al., 2014). Prices
of ``F / 2`` for a false alarm and ``1 - F / 2`` for a miss have that threshold. Divided by the mean
number of true labels, their mean over rows is ``1 - F``.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mlemb.functional import costs
from mlemb.functional._arrays import keeps_bfloat16, ratio
from mlemb.functional._labels import weighted_labels
from mlemb.functional._meshes import on_any_mesh


@on_any_mesh()
@keeps_bfloat16
def prices_for_f1(
    y_true: ArrayLike,
    probabilities: ArrayLike,
    *,
    average: str = "micro",
    shrinkage: ArrayLike = 30.0,
    where: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
) -> costs.Prices:
    """The prices at which ``best_for_prices`` has the best micro- or macro-F1 on new rows.

    Args:
        y_true: Labels of held-out rows, shape ``[n, L]``.
        probabilities: Their calibrated probabilities, shape ``[n, L]``.
        average: ``"micro"`` or ``"macro"``.
        shrinkage: The best F1 of a few positive examples is mostly luck. So the truth is mixed with
            the probabilities, in equal parts where there are this many positive examples.
        where: Which labels are known.
        sample_weight: Row weights, shape ``[n]``.

    Example:
        >>> truth, chances = jnp.array([[1, 0], [0, 1]]), jnp.array([[0.9, 0.2], [0.1, 0.6]])
        >>> float(prices_for_f1(truth, chances, shrinkage=0).false_positive)
        0.5
    """
    if average not in ("micro", "macro"):
        raise ValueError(f"average must be 'micro' or 'macro', but it is {average!r}.")
    y_true, p, known, weights = weighted_labels(y_true, probabilities, where, sample_weight)
    shares = ratio(known * weights[:, None], jnp.sum(known * weights[:, None], 0, keepdims=True))
    if average == "micro":
        cells = known * ratio(weights, weights.sum())[:, None]
        best, n_true = _best_f1(y_true.ravel(), p.ravel(), cells.ravel(), shrinkage)
    else:
        best, frequency = jax.vmap(_best_f1, (1, 1, 1, None))(y_true, p, shares, shrinkage)
        n_true = frequency * p.shape[1]
    return costs.Prices(ratio(best / 2, n_true, 1.0), ratio(1 - best / 2, n_true))


def _best_f1(y_true: Array, p: Array, weights: Array, shrinkage: ArrayLike) -> tuple[Array, Array]:
    """The best F1 of any threshold, and the weight of the true cells."""
    n_positive = jnp.sum(jnp.where(weights > 0, y_true, 0))
    trust = ratio(n_positive, n_positive + shrinkage, 1.0)
    p = jnp.where(weights > 0, p, 0)
    order = jnp.argsort(-p)
    hits = jnp.cumsum((weights * (trust * y_true + (1 - trust) * p))[order])
    f1 = ratio(2 * hits, jnp.cumsum(weights[order]) + hits[-1])
    is_cut = jnp.append(p[order][:-1] > p[order][1:], True)
    return jnp.max(f1, where=is_cut, initial=0), hits[-1]
