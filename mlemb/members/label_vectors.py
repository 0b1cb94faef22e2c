"""The host's part in a dual encoder: its sizes, what it is told of the labels, and new labels."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from mlemb.features.tokens import TokenFeatures
from mlemb.functional.sparse import SparseRows
from mlemb.members.rows import Sample
from mlemb.methods import dual_encoder
from mlemb.rules import Graph
from mlemb.training import Table
from mlemb.training.data import pad_rows

_PARENT_WEIGHT, _SHARPNESS = 0.5, (10, 20)
_LEAST_STEPS, _EPOCHS = 400, 4
_LEAST_POOL, _POOL_PER_ROW = 1024, 4


def default_config(
    sample: Sample,
    features: TokenFeatures,
    names: Sequence[Sequence[str]],
    graph: Graph | None,
    batch_size: int | None = None,
) -> dual_encoder.Config:
    """The batch grows with the rows up to 256, and then the number of steps does."""
    n, config = len(sample.weights), dual_encoder.Config(known_of(features, names, graph))
    batch_size = int(batch_size or np.clip(2 ** np.round(np.log2(n / 64)), 32, 256))
    steps = max(_LEAST_STEPS, 100 * round(_EPOCHS * n / batch_size / 100))
    # A pool has room for the batch's own labels, and for some others.
    wanted = batch_size * max(_POOL_PER_ROW, (sample.labels == 1).sum() / n)
    return config.replace(
        # A true label must outweigh all false ones together, so its lead must grow with their log.
        sharpness=float(np.clip(2 * np.log(sample.labels.shape[1]), *_SHARPNESS)),
        training=config.training.replace(n_steps=steps, batch_size=batch_size),
        n_components=config.n_components if features.model is None else features.model.width,
        pool_size=max(_LEAST_POOL, 2 ** int(np.ceil(np.log2(wanted)))),
    )


def for_pool(sample: Sample, config: dual_encoder.Config) -> Sample:
    """With sparse labels if they are more than a pool, and all known."""
    if sample.has_sparse_labels or sample.labels.shape[1] <= config.pool_size:
        return sample
    is_known = not np.isnan(sample.labels).any()
    return sample.replace(labels=sp.csr_array(sample.labels == 1)) if is_known else sample


def known_of(
    features: TokenFeatures, names: Sequence[Sequence[str]], graph: Graph | None, first: int = 0
) -> dual_encoder.Labels:
    """The names and parents of the labels from ``first`` on. A parent's names count for less."""
    children, parents = np.zeros((2, 0), int) if graph is None else graph.edges
    weights = _PARENT_WEIGHT / np.bincount(children)[children].astype(np.float32)
    above = sp.csr_array((weights, (children, parents)), (len(names),) * 2)[first:]
    mix = above + sp.eye_array(above.shape[0], len(names), k=first, dtype=np.float32)
    needed = np.unique(mix.indices)
    tokens, embedding = features.encode_names([names[i] for i in needed], mix[:, needed])
    own = SparseRows.from_scipy(above, multiple=1) if above.nnz else None
    return dual_encoder.Labels(tokens, embedding, own and _with_int32(own))


def with_labels(key: Any, model: dual_encoder.Model, new: dual_encoder.Labels) -> Any:
    """A model with further labels, each of which is its name and has the mean bias."""
    n_old, n_new, tables = len(model.head.biases), new.tokens.shape[0], dict(model.tables)
    old, new = model.config.labels, new.replace(frequencies=np.zeros(n_new, np.float32))
    fields = {
        name: appended(vars(old)[name], part, n_old, n_new) for name, part in vars(new).items()
    }
    biases = tables["biases"].vectors[1 : n_old + 1]
    added: dict[str, Any] = {
        "labels": dual_encoder.own_start(key, new, n_new, model.config.n_components),
        "biases": np.full((n_new, 1), biases.sum() / max(n_old, 1), np.float32),
    }
    for name, vectors in added.items():
        # A table that was split over devices may end in padding.
        table = tables[name]
        squares = pad_rows(table.squares[: n_old + 1], n_old + 1 + n_new)
        tables[name] = Table(np.vstack([table.vectors[: n_old + 1], vectors]), squares, table.rate)
    config = model.config.replace(labels=dual_encoder.Labels(**fields))
    return jax.device_get(dual_encoder.with_head(model.replace(config=config, tables=tables)))


def with_tokens(key: Any, model: dual_encoder.Model, old: TokenFeatures, new: TokenFeatures) -> Any:
    """A model with a random vector for each new token, about as long as the trained ones."""
    if not (count := new.n_used - old.n_used):
        return model
    table, rng = model.tables["tokens"], np.random.default_rng(np.asarray(jax.random.key_data(key)))
    some = table.vectors[: max(old.n_used, 1) : old.n_used // 4096 + 1]
    added = rng.normal(0, np.sqrt(np.median(np.mean(some**2, 1))), (count, some.shape[1]))
    vectors = np.concatenate([table.vectors[: old.n_used], np.float32(added)])
    vectors, squares = pad_rows((vectors, table.squares[: old.n_used]), new.n_tokens)
    return model.replace(tables=model.tables | {"tokens": Table(vectors, squares, table.rate)})


def appended(old: Any, new: Any, n_old: int, n_new: int) -> Any:
    """Arrays or ``SparseRows`` one below the other, padded to one width. None stands for zeros."""
    if not (given := [part for part in (old, new) if part is not None]):
        return None
    if isinstance(given[0], SparseRows):
        indices, values = (
            appended(getattr(old, name, None), getattr(new, name, None), n_old, n_new)
            for name in ("indices", "values")
        )
        return SparseRows(indices, values, max(part.n_features for part in given))
    both = np.zeros((n_old + n_new, *np.max([a.shape for a in given], 0)[1:]), given[0].dtype)
    for start, part in ((0, old), (n_old, new)):
        if part is not None:
            both[slice(start, start + len(part)), *map(slice, part.shape[1:])] = part
    return both


def _with_int32(rows: SparseRows) -> SparseRows:
    return SparseRows(rows.indices.astype(np.int32), rows.values, rows.n_features)
