"""A fit's features in JAX, for one row of what ``mlemb.serving.Encoder`` gives."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mlemb.exporting.pretrained import embed
from mlemb.features.pure_scaling import unit
from mlemb.features.scaling import Scaler
from mlemb.features.tokens import TokenFeatures
from mlemb.features.views import Views
from mlemb.functional.sparse import SparseRows, dense_floats


def transform(features: Any, row: dict[str, Array]) -> Any:
    """What ``features.transform`` gives for a batch of this one row."""
    numbers = row.get("features", jnp.zeros(0))[None]
    remainders = row["remainders"][None] if "remainders" in row else None
    if not isinstance(features, TokenFeatures):
        return _scaled(features, numbers, remainders)
    table = _scaled(features.scaler, numbers, remainders) if features.n_columns else numbers
    has_sparse_table = len(features.weights) > features.n_buckets
    if not (features.n_texts or has_sparse_table):
        return table
    found = _terms_and_tokens(features, row, table[0] if has_sparse_table else None)
    found |= {"dense": table} if features.n_columns and not has_sparse_table else {}
    if features.model is not None:
        module, params, *_ = features.model._contents
        found["embedding"] = unit(embed(module, params, row["token_ids"]))
    elif "token_ids" in row:
        found["texts"] = row["token_ids"]
    if isinstance(features, Views) and features.matrix_scaler is not None:
        text = found["embedding"] if features.model else _common(found["terms"], features.common)
        if remainders is not None:
            remainders = jnp.pad(remainders, [(0, 0), (0, text.shape[1])])
        found["matrix"] = _scaled(features.matrix_scaler, jnp.hstack([numbers, text]), remainders)
    return found["tokens"] if len(found) == 1 else found


def scalers(features: Any) -> list[Scaler]:
    """Those that see the table's numbers, which are their first columns."""
    parts = features, getattr(features, "scaler", None), getattr(features, "matrix_scaler", None)
    return [part for part in parts if isinstance(part, Scaler)]


def _scaled(scaler: Any, numbers: Array, remainders: Array | None) -> Any:
    """Columns such as epoch seconds are moved to 0 first, where float32 resolves them."""
    if not isinstance(scaler, Scaler) or scaler.as_function().suits_float32:
        return scaler.as_function()(numbers)
    origin, mean, ranks = scaler.mean.astype(np.float32), scaler.mean.copy(), {}
    for column, (values, scores) in (scaler.ranks or {}).items():
        origin[column] = values[len(values) // 2]
        ranks[column] = np.array([values - origin[column], scores])
        mean[column] += origin[column]
    numbers = numbers - origin[None]
    if remainders is not None:
        # XLA would otherwise be free to add the two small numbers to the large one first.
        numbers = jax.lax.optimization_barrier(numbers) + remainders
    return replace(scaler, mean=mean - origin, ranks=ranks).as_function()(numbers)


def _common(terms: SparseRows, common: np.ndarray) -> Array:
    """Only these terms, as a dense row of length 1."""
    places = np.full(terms.n_features, len(common), np.int16)
    places[common] = np.arange(len(common))
    kept = SparseRows(jnp.asarray(places)[terms.indices], terms.values, len(common) + 1)
    return unit(dense_floats(kept)[:, :-1]) if len(common) else jnp.zeros((1, 0))


def _terms_and_tokens(features: TokenFeatures, row: dict[str, Array], table: Any) -> dict[str, Any]:
    """The heaviest of each, from one block of terms after another."""
    sizes = {"tokens": features.n_tokens, "terms": len(features.weights)}
    widths = {"tokens": features.token_width, "terms": features.term_width}

    def add(kept: dict[str, Any], block: tuple[Array, Array]) -> tuple[dict[str, Any], None]:
        terms, counts = block
        values = counts * jnp.asarray(features.weights)[terms].astype(float)
        tokens = jnp.asarray(features.tokens)[terms]
        new = {"terms": (terms, values), "tokens": (tokens, values * (tokens >= 0))}
        return {name: _heaviest(kept[name], new[name]) for name in kept}, None

    kept = {name: (jnp.zeros(n, int), jnp.zeros(n)) for name, n in widths.items() if n}
    if table is not None:
        kept = add(kept, (features.n_buckets + jnp.arange(len(table)), table))[0]
    if features.n_texts:
        kept = jax.lax.scan(add, kept, (row["terms"], row["counts"]))[0]
    found = {}
    for name, (indices, values) in kept.items():
        indices = jnp.where(values == 0, sizes[name] - 1, indices)
        indices, values = (each[None] for each in jax.lax.sort((indices, values), num_keys=1))
        found[name] = SparseRows(indices, unit(values) if name == "tokens" else values, sizes[name])
    return found


def _heaviest(kept: tuple[Array, Array], new: tuple[Array, Array]) -> tuple[Array, Array]:
    """As many of both as were kept. Of equal ones, the lower index is the heavier."""
    indices, values = map(jnp.append, kept, new)
    _, indices, values = jax.lax.sort((-jnp.abs(values), indices, values), num_keys=2)
    return indices[: len(kept[0])], values[: len(kept[0])]
