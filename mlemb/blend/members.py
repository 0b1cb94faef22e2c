"""What a member of the blend does, and the dual encoder as one."""

from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from mlemb.functional import retrieval
from mlemb.methods import dual_encoder
from mlemb.training import Table, TrainingData, sharding
from mlemb.training.loop import Progress

_PROPOSED, _SOFTNESS = 96, 0.7


class Member(Protocol):
    """A pytree that proposes labels for rows, and gives the stack columns about any labels."""

    def read(self, rows: Any) -> Any:
        """Whatever the other two need of the rows."""

    def propose(self, read: Any) -> Array:
        """Some labels for each row, shape ``[n, k]``; -1 for none."""

    def columns(self, read: Any, labels: Array, is_valid: Array) -> Array:
        """Numbers about each row's candidates ``[n, K]``, shape ``[n, K, columns]``."""


class Dual(struct.PyTreeNode):
    """A dual encoder, without the parts that only training needs."""

    model: dual_encoder.Model

    @classmethod
    def fit(
        cls, key: Array, config: dual_encoder.Config, data: TrainingData, progress: Progress | None
    ) -> Self:
        """Train it. It never proposes a label that had no rows."""
        model = dual_encoder.fit(key, config, data, progress=progress)
        model = jax.device_get(
            sharding.local_copy(model) if config.training.data_parallel else model
        )
        biases = np.where(model.config.labels.frequencies > 0, model.head.biases, np.float32(-1e9))
        tokens = Table(model.tables["tokens"].vectors.astype(np.float16), None, None)
        config, head = config.replace(labels=None), model.head.replace(biases=biases)
        return cls(model.replace(config=config, tables={"tokens": tokens}, head=head, report=None))

    def read(self, rows: Any) -> Array:
        """The rows' vectors."""
        return dual_encoder.embed_features(self.model, rows)

    def propose(self, read: Array) -> Array:
        """The best scored labels."""
        head = self.model.head
        return retrieval.top_labels(read, head.vectors, k=_PROPOSED, bias=head.biases).indices

    def columns(self, read: Array, labels: Array, is_valid: Array) -> Array:
        """The cosine, the score, its share of a softmax, and the likeness to the likely labels."""
        head, sharpness = self.model.head, self.model.config.sharpness
        vectors = head.vectors[labels] / sharpness
        cosines = jnp.einsum("nd,nkd->nk", read, vectors, precision="highest")
        scores = sharpness * cosines + head.biases[labels] - (read @ head.cut)[:, None]
        shares = jax.nn.log_softmax(jnp.where(is_valid, _SOFTNESS * scores, -1e9))
        others = jnp.einsum("nk,nkd->nd", jnp.exp(shares), vectors)
        likeness = jnp.einsum("nd,nkd->nk", others, vectors) - jnp.exp(shares)
        return jnp.dstack([cosines, scores, shares, likeness])
