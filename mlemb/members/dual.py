"""A dual encoder as a member that proposes candidates."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from flax import struct
from jax import Array

from mlemb.functional import retrieval
from mlemb.members.postings import Postings
from mlemb.methods import dual_encoder
from mlemb.training import Table

_PROPOSED, _SOFTNESS = 96, 0.7
_COMPANIONS = 32


class Dual(struct.PyTreeNode):
    """A dual encoder, without the parts that only training needs.

    Attributes:
        model: The encoder.
        companions: For each label, the share of its rows that have each of some other labels.
    """

    model: dual_encoder.Model
    companions: Postings

    @classmethod
    def of(cls, model: dual_encoder.Model, labels: sp.csr_array) -> Self:
        """From a model and the labels of its rows. It never proposes a label that had none."""
        config, model = model.config, jax.device_get(model)
        biases = np.where(model.config.labels.frequencies > 0, model.head.biases, np.float32(-1e9))
        tokens = Table(model.tables["tokens"].vectors.astype(np.float16), None, None)
        config, head = config.replace(labels=None), model.head.replace(biases=biases)
        model = model.replace(config=config, tables={"tokens": tokens}, head=head, report=None)
        return cls(model, _companions(labels))

    def read(self, rows: Any) -> Array:
        """The rows' vectors."""
        return dual_encoder.embed_features(self.model, rows)

    def propose(self, read: Array) -> Array:
        """The best scored labels."""
        head = self.model.head
        return retrieval.top_labels(read, head.vectors, k=_PROPOSED, bias=head.biases).indices

    def columns(self, read: Array, labels: Array, is_valid: Array) -> Array:
        """The cosine, the score, its share of a softmax, and how it goes with likely labels."""
        head, sharpness = self.model.head, self.model.config.sharpness
        vectors = head.vectors[labels] / sharpness
        cosines = jnp.einsum("nd,nkd->nk", read, vectors, precision="highest")
        scores = sharpness * cosines + head.biases[labels] - (read @ head.cut)[:, None]
        shares = jax.nn.log_softmax(jnp.where(is_valid, _SOFTNESS * scores, -1e4))
        others = jnp.einsum("nk,nkd->nd", jnp.exp(shares), vectors)
        likeness = jnp.einsum("nd,nkd->nk", others, vectors) - jnp.exp(shares)
        n_labels = len(head.biases)

        def votes(labels: Array, shares: Array) -> Array:
            voters = jnp.minimum(labels, n_labels - 1)
            return self.companions.votes(
                voters, lambda a: a[..., 0] * shares[:, None], labels, n_labels
            )

        company = jax.vmap(votes)(jnp.where(is_valid, labels, n_labels), jnp.exp(shares))
        return jnp.dstack([cosines, scores, shares, likeness, jnp.log(company + 1e-3)])


def _companions(labels: sp.csr_array) -> Postings:
    labels = labels.astype(np.float32)
    pairs = (labels.T @ labels).tocsr().tocoo()
    first, second, both = (a[pairs.row != pairs.col] for a in (pairs.row, pairs.col, pairs.data))
    shares = both / (labels.sum(0)[first] + 2)
    return Postings.keep_best(
        first, second, shares[:, None], both, n_terms=labels.shape[1], depth=_COMPANIONS
    )
