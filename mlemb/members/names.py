"""The members that compare a text with the labels' names. They need no row of a label."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from scipy.special import logit

from mlemb.features.inputs import Inputs
from mlemb.features.tokens import TokenFeatures, embed_names
from mlemb.functional import retrieval
from mlemb.functional._arrays import ratio
from mlemb.functional.sparse import SparseRows
from mlemb.members.base import HostMember
from mlemb.members.label_vectors import appended
from mlemb.members.postings import Postings
from mlemb.members.rows import Sample

_DEPTH, _PROPOSED = 8, 32
_WHOLE = 0.98
# What the columns are taken to be worth before any row has shown it. The last is the cosine's.
_USUAL_WEIGHTS = (2.0, 2.0, 0.0, 0.0, 0.0, 0.0, 6.0)


class Names(struct.PyTreeNode):
    """How much of a name a text holds and, with a text model, how near their meanings are.

    Attributes:
        terms: The weighted terms of each of a label's names, as ``SparseRows [L, names, terms]``.
        postings: For each term, the labels of whose names it is the largest part.
        embedding: The names' pretrained embedding, shape ``[L, d]``, or None.
        centers: The mean embedding of the texts and that of the names, which say nothing.
    """

    terms: SparseRows
    postings: Postings
    embedding: Any
    centers: Any

    @classmethod
    def of(cls, features: TokenFeatures, texts: Sequence[Sequence[str]], X: Inputs) -> Self:
        """For the labels' texts, and the training rows."""
        embedding = centers = embed_names(features.model, texts)
        if embedding is not None:
            named, center = embedding[embedding.any(1)], X.arrays["embedding"].mean(0)
            centers = np.stack([center, named.mean(0) if len(named) > 1 else center])
        return cls.create(features.name_terms(texts), embedding, centers)

    @classmethod
    def create(cls, terms: SparseRows, embedding: Any, centers: Any) -> Self:
        """Index the names, on the host."""
        shares = terms.values / np.maximum(terms.values.sum(-1, keepdims=True), 1e-12)
        labels, found = np.nonzero(shares)[0], shares[shares > 0]
        entries = terms.indices[shares > 0], labels, found[:, None], found
        postings = Postings.keep_best(*entries, n_terms=terms.n_features, depth=_DEPTH)
        return cls(terms, postings, embedding, centers)

    def with_labels(self, features: TokenFeatures, texts: Sequence[Sequence[str]]) -> Self:
        """The same with further labels."""
        terms, embedding = features.name_terms(texts), embed_names(features.model, texts)
        sizes = self.terms.shape[0], terms.shape[0]
        both = appended(self.terms, terms, *sizes), appended(self.embedding, embedding, *sizes)
        return self.create(*both, self.centers)

    @property
    def usual_weights(self) -> np.ndarray:
        """Where a stack on the columns starts."""
        return np.array(_USUAL_WEIGHTS[: -1 if self.embedding is None else None], np.float32)

    def read(self, rows: Any) -> tuple[SparseRows, Any]:
        """The rows' terms, and their centred embeddings."""
        if self.embedding is None:
            return rows["terms"], None
        return rows["terms"], _unit(rows["embedding"] - self.centers[:1])

    def propose(self, read: tuple[SparseRows, Any]) -> Array:
        """The labels whose names are mentioned most fully, and those nearest in meaning."""
        terms, vectors = read
        present = replace(terms, values=terms.values > 0)
        found = self.postings.best(present, 0, self.terms.shape[0], _PROPOSED)
        if vectors is None:
            return found
        nearest = retrieval.top_labels(vectors, self._meanings(self.embedding), k=_PROPOSED)
        return jnp.hstack([found, nearest.indices])

    def columns(self, read: tuple[SparseRows, Any], labels: Array, is_valid: Array) -> Array:
        """Of the best matched name: its share, its prominence in the text, and how rare it is."""
        (terms, vectors), names = read, self.terms[labels]

        def weights_in(row: SparseRows, wanted: Array) -> Array:
            places = jnp.searchsorted(row.indices, wanted, method="scan_unrolled")
            return jnp.where(row.indices[places] == wanted, row.values[places], 0)

        found = jax.vmap(weights_in)(terms, names.indices) * (names.values > 0)
        matched, sizes = jnp.sum(names.values, -1, where=found > 0), names.values.sum(-1)
        lengths = jnp.linalg.norm(names.values, axis=-1)
        lengths *= jnp.linalg.norm(terms.values, axis=-1)[:, None, None]
        shares = ratio(matched, sizes)
        columns = [
            shares,
            shares > _WHOLE,
            jnp.sqrt(ratio(found.sum(-1), sizes)),
            jnp.sqrt(ratio(jnp.sum(found * names.values, -1), lengths)),
            jnp.log1p(matched),
            jnp.max(names.values * (found > 0), -1) / 4,
        ]
        best = jnp.argmax(shares, -1)[..., None, None]
        chosen = jnp.take_along_axis(jnp.stack(columns, -1), best, 2)[:, :, 0]
        if vectors is None:
            return chosen
        meanings = self._meanings(self.embedding[labels])
        return jnp.dstack([chosen, jnp.einsum("nd,nkd->nk", vectors, meanings)])

    def _meanings(self, embedding: Array) -> Array:
        is_named = embedding.any(-1, keepdims=True)
        return _unit(embedding - jnp.broadcast_to(self.centers[1], embedding.shape)) * is_named


class Match(HostMember):
    """One of the columns of ``Names`` for every label, as log odds. The stack finds their slope.

    Attributes:
        names: The labels' names.
        column: Which one: 0 is the share of a name that a text holds, and -1 their cosine.
        slope: What it is multiplied by.
        intercepts: What brings each label's mean to the log odds of its frequency.
    """

    on_host: ClassVar[bool] = False
    view: ClassVar[str] = "whole"
    takes_sparse_labels: ClassVar[bool] = True
    names: Names
    column: int = struct.field(pytree_node=False)
    slope: Any
    intercepts: Any = None

    def cross_fit(self, seed: int, sample: Sample) -> tuple[Self, np.ndarray]:
        """A mean cannot memorise a row, so the evidence needs no folds."""
        held_out, base = sample.fold >= 0, logit(sample.prior)
        lifts = self.replace(intercepts=0 * base).host_evidence(sample.X[held_out])
        # A label that only one fold has is on the list because a row of that fold has it.
        folds = range(sample.fold.max() + 1)
        others = ((sample.fold != k) & (sample.positions >= 0) for k in folds)
        is_known = np.array([rows @ (sample.labels == 1) for rows in others]) > 0
        evidence = base + (lifts - lifts.mean(0)) * is_known[sample.fold[held_out]]
        return self.replace(intercepts=base - lifts.mean(0)), evidence

    def evidence(self, rows: Any) -> Array:
        """Log odds, shape ``[n, L]``."""
        labels = jnp.tile(jnp.arange(len(self.intercepts)), (rows["terms"].shape[0], 1))
        match = self.names.columns(self.names.read(rows), labels, labels >= 0)[..., self.column]
        return self.slope * match + self.intercepts[None]


def _unit(vectors: Array) -> Array:
    return ratio(vectors, jnp.linalg.norm(vectors, axis=-1, keepdims=True))
