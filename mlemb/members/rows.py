"""Rows on the host, and handing them to compiled programs in shapes that compile once."""

import weakref
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import islice
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse as sp
from flax import struct
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from mlemb.features.inputs import Inputs
from mlemb.features.tokens import heaviest, to_scipy
from mlemb.functional.sparse import Features, SparseRows
from mlemb.training.compiling import quick_options
from mlemb.training.data import TrainingData, bucket, pad_rows

_CHUNK, _CHUNKS_AT_ONCE = 256, 32
# Up to this many rows take less time one by one than in a padded chunk.
_FEW_ROWS = 24
# Fewer rows than this take no time beside compiling, so all such fits have one shape.
_LEAST_PADDED = 256
_DENSE_ELEMENTS, _LONGEST = 2**24, 16
_ON_DEVICE: dict[int, Any] = {}


class Sample(struct.PyTreeNode):
    """The checked rows of a fit, on the host.

    Attributes:
        X: Features: an array, a CSR matrix, or ``Inputs``.
        labels: 0, 1, or NaN for unknown, shape ``(n, L)``. A CSR matrix of 0 and 1, if they are
            very many and every member ``takes_sparse_labels``.
        weights: Positive row weights.
        positions: Where each row stood in the user's ``X``, or -1 for a label's name as a row.
        groups: For rows that must stay in one fold, a number that they share; or None.
        fold: In a blend, the fold of each row, or -1 for one that is never held out.
    """

    X: Any
    labels: Any
    weights: np.ndarray
    positions: np.ndarray
    groups: Any = None
    fold: Any = None

    @property
    def has_sparse_labels(self) -> bool:
        """Whether ``labels`` is a CSR matrix."""
        return bool(sp.issparse(self.labels))

    @property
    def prior(self) -> np.ndarray:
        """Each label's smoothed frequency."""
        weights = (self.weights / self.weights.mean()).astype(np.float32)
        counted = weights.sum() if self.has_sparse_labels else weights @ ~np.isnan(self.labels)
        return (weights @ (self.labels == 1) + 0.5) / (counted + 1)

    @property
    def targets(self) -> Any:
        """The labels for a regression, with each unknown one at its frequency."""
        if self.has_sparse_labels:
            return self.labels.astype(np.float32)
        return np.where(np.isnan(self.labels), self.prior, self.labels == 1)

    @property
    def effective_weights(self) -> np.ndarray:
        """The weights, scaled so that their sum is the effective number of rows, (Σw)²/Σw²."""
        return (self.weights * self.weights.sum() / (self.weights @ self.weights)).astype("f")

    def take(self, which: np.ndarray | slice) -> Self:
        """Select rows."""
        return jax.tree.map(lambda part: part[which], self)

    def to_data(self) -> TrainingData:
        """The rows as a pytree, padded so that folds of similar size share a program."""
        return self.to_batch().padded(max(bucket(len(self.weights)), _LEAST_PADDED))

    def to_batch(self) -> TrainingData:
        """Exactly these rows as a pytree."""
        raw = isinstance(self.X, Inputs)
        X = self.X.arrays if raw else as_rows(self.X)
        Y = (
            SparseRows.from_scipy(self.labels, multiple=8)
            if self.has_sparse_labels
            else self.labels
        )
        return TrainingData.create(X, Y, self.weights, raw=raw, soft=True)


def evidence(member: Any, X: Any) -> Any:
    """A fitted member's evidence for host rows, wherever it runs."""
    if member.on_host:
        return np.asarray(member.evidence(host_view(X, getattr(member, "view", None))))
    X = Inputs(view(X.arrays, member)) if isinstance(X, Inputs) else X
    return apply(type(member).evidence, on_device(member), X)


def on_device(model: Any) -> Any:
    """A frozen pytree, or what its ``as_function`` gives, on the device while the model lives.

    The copy is not stored in the model, so pickles and files hold none.
    """
    if id(model) not in _ON_DEVICE:
        weakref.finalize(model, _ON_DEVICE.pop, id(model), None)
        arrays = model.as_function() if hasattr(model, "as_function") else model
        # Inside the user's jit, the copy would be a tracer.
        with jax.ensure_compile_time_eval():
            _ON_DEVICE[id(model)] = jax.device_put(arrays)
    return _ON_DEVICE[id(model)]


def view(x: Any, member: Any) -> Any:
    """What a member in JAX takes of the arrays of raw text. Other rows have only one form."""
    if not (isinstance(x, dict) and hasattr(member, "view")):
        return x
    return x.get(member.view, {k: v for k, v in x.items() if k not in ("texts", "images")})


def host_view(X: Any, name: str | None) -> Any:
    """The same as an array or a CSR matrix, by the view's name. ``"whole"`` is all of them."""
    if not isinstance(X, Inputs) or name in (None, "whole"):
        return X
    found = X.arrays[name] if isinstance(X.arrays, dict) else X.arrays
    return to_scipy(found) if isinstance(found, SparseRows) else found


def as_rows(X: Any) -> Features:
    """Features for a fit. Sparse ones are made dense only if they are small and that is faster.

    All rows are padded to the longest, so one that is very long keeps only its heaviest entries.
    """
    if not sp.issparse(X):
        return np.asarray(X, np.float32)
    longest = int(np.diff(X.indptr).max(initial=1))
    small = X.shape[0] * X.shape[1] <= _DENSE_ELEMENTS
    if small and longest * 64 > X.shape[1]:
        return np.asarray(X.toarray(), np.float32)
    if longest > (most := max(_LONGEST * X.nnz, _DENSE_ELEMENTS // 4) // X.shape[0] + 1):
        return heaviest(sp.csr_array(X), 2 ** (most.bit_length() - 1))
    return SparseRows.from_scipy(X, multiple=max(16, 2 ** (longest.bit_length() - 2)))


def as_matrix(X: Any) -> Any:
    """The same as an array or a CSR matrix."""
    return to_scipy(x) if isinstance(x := as_rows(X), SparseRows) else x


def apply(
    function: Callable[..., Any],
    model: Any,
    X: Any,
    *,
    few: int = _FEW_ROWS,
    then: tuple[Callable[..., Any], Any] | None = None,
    **static: Any,
) -> Any:
    """Run ``function(model, rows, **static)`` in chunks, or a ``few`` rows one by one.

    ``then`` is another function and its model, which take each result while it is on the device.
    Each chunk is split over this host's devices, unless ``jax.default_device`` names one.
    """
    n, results = X.shape[0], []
    is_alone = n <= few or jax.config.values["jax_default_device"] is not None
    mesh = None if is_alone or jax.local_device_count() == 1 else _local_mesh()
    size = 1 if n <= few else _CHUNK * (mesh.size if mesh else 1)
    programs, models = [_compiled(function, mesh, **static)], [model]
    if then is not None:
        programs, models = [*programs, _compiled(then[0], mesh)], [model, then[1]]
    if n > size or mesh:
        models = jax.device_put(models, mesh and NamedSharding(mesh, P()))

    def output(chunk: Any) -> Any:
        for program, own in zip(programs, models, strict=True):
            chunk = program(own, chunk)
        return chunk

    # Many chunks go over at once and come back at once, so that no device waits for the host.
    parts = iter(_parts(X, size))
    while chunks := [pad_rows(_chunk(part), size) for part in islice(parts, _CHUNKS_AT_ONCE)]:
        if n > size or mesh:
            chunks = jax.device_put(chunks, mesh and NamedSharding(mesh, P("rows")))
        results += jax.device_get(list(map(output, chunks)))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:n], *results)


@cache
def _local_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("rows",))


def in_parts(function: Callable[[Any], Any], X: Any, width: int) -> Any:
    """Run a host function that holds ``width`` numbers a row, on few enough rows at a time."""
    size = max(_DENSE_ELEMENTS // width // _CHUNK, 1) * _CHUNK
    return jax.tree.map(_concatenated, *map(function, _parts(X, size)))


def _parts(X: Any, size: int) -> Iterable[Any]:
    return [X] if X.shape[0] <= size else (X[i : i + size] for i in range(0, X.shape[0], size))


def _concatenated(*parts: Any) -> Any:
    return sp.vstack(parts, "csr") if sp.issparse(parts[0]) else np.concatenate(parts)


def for_sklearn(estimator: Any, X: Any) -> Any:
    """Features in a form that a scikit-learn estimator takes. Scaling may have made them sparse."""
    if not sp.issparse(X) or not isinstance(estimator, BaseEstimator):
        return X
    if not get_tags(estimator).input_tags.sparse:
        return X.toarray()
    # A csr_matrix narrows its indices to the 32 bits that many estimators insist on.
    X = X.tocsr()
    return sp.csr_matrix((X.data, X.indices, X.indptr), X.shape).sorted_indices()


def _chunk(X: Any) -> Any:
    if isinstance(X, Inputs):
        return jax.tree.map(lambda leaf: _chunk(leaf) if sp.issparse(leaf) else leaf, X.arrays)
    if not sp.issparse(X):
        return np.asarray(X, np.float32)
    if _CHUNK * X.shape[1] <= _DENSE_ELEMENTS // 8:
        return np.asarray(X.toarray(), np.float32)
    longest = int(np.diff(X.indptr).max(initial=1))
    return SparseRows.from_scipy(X, multiple=max(128, 2 ** longest.bit_length()))


@cache
def _compiled(function: Callable[..., Any], mesh: Mesh | None, **static: Any) -> Any:
    bound = partial(function, **static) if static else function
    if mesh:
        specs: Any = {"in_specs": (P(), P("rows")), "out_specs": P("rows")}
        bound = jax.shard_map(bound, mesh=mesh, check_vma=False, **specs)
    return jax.jit(bound, compiler_options=quick_options(is_fit=False))
