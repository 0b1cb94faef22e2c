"""The encoder of BERT (Devlin et al., 2019), which MiniLM, RoBERTa and XLM-R share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from mlemb.networks import bfloat16
from mlemb.networks.dropout import dropout

POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens")


class Transformer(nn.Module):
    """Maps token ids ``[batch, length]``, padded with ``pad_id``, to one vector a text.

    Attributes:
        n_tokens: The size of the vocabulary.
        n_positions: The longest text, in tokens.
        n_layers: The number of layers.
        n_heads: Attention heads in each.
        width: The size of a hidden state.
        inner_width: The width of the feed-forward networks.
        pad_id: The token that marks padding.
        epsilon: What layer normalisation adds to the variance.
        dropout: The dropout rate of hidden states.
        attention_dropout: The dropout rate of attention weights.
        pooling: Which of ``POOLINGS`` are joined into a text's vector.
        normalize: Whether that vector has unit length.
        dtype: What the dense layers multiply in, ``"float32"`` or ``"bfloat16"``. None is the
            latter on an accelerator, and in training on a CPU with AVX-512 BF16. All else, the
            weights included, is in float32.
    """

    n_tokens: int
    n_positions: int
    n_layers: int
    n_heads: int
    width: int
    inner_width: int
    pad_id: int = 0
    epsilon: float = 1e-12
    dropout: float = 0.1
    attention_dropout: float = 0.1
    pooling: tuple[str, ...] = ("mean",)
    normalize: bool = False
    dtype: str | None = None

    def __call__(self, tokens: Array, train: bool = False) -> Array:
        """The vectors of texts that have a row each, shape ``[batch, d]``."""
        return self.packed(tokens, (tokens != self.pad_id).astype(int), 1, train)[:, 0]

    def packed(self, tokens: Array, segments: Array, n_slots: int, train: bool = False) -> Array:
        """The vectors of texts that share rows, shape ``[batch, n_slots, d]``.

        Args:
            tokens: Ids, shape ``[batch, length]``.
            segments: Which of its row's texts each token is in, from 1. Padding is 0.
            n_slots: The most texts in a row.
            train: Whether to apply dropout.
        """
        states = self.hidden_states(tokens, segments, train)
        inside = segments[:, None, :] == jnp.arange(1, n_slots + 1)[None, :, None]
        vectors = jnp.concatenate([_pool(states, inside, mode) for mode in self.pooling], -1)
        if self.normalize:
            return vectors * jax.lax.rsqrt(jnp.sum(vectors**2, -1, keepdims=True) + 1e-24)
        return vectors

    @nn.compact
    def hidden_states(self, tokens: Array, segments: Array, train: bool = False) -> Array:
        """The last layer's state of each token, shape ``[batch, length, width]``."""
        if not jnp.issubdtype(tokens.dtype, jnp.integer) or tokens.shape[1] > self.n_positions:
            raise ValueError(
                f"The transformer takes rows of up to {self.n_positions} token ids, as tokenize "
                f"gives them, but got {tokens.dtype} of shape {tokens.shape}."
            )
        narrow = self.dtype == "bfloat16" if self.dtype else bfloat16.is_preferred(train)
        product = (lambda x, kernel, *_, **__: bfloat16.matmul(x, kernel)) if narrow else None
        key = self.make_rng("dropout") if train else None
        same_text = segments[:, :, None] == segments[:, None, :]
        positions = jnp.tril(same_text, -1).sum(-1)

        def drop(x: Array, rate: float, stream: int) -> Array:
            return jnp.asarray(dropout(key, x, rate, stream=stream))

        def dense(x: Array, width: int, name: str) -> Array:
            return nn.Dense(width, dot_general=product, name=name)(x)

        def norm(x: Array, name: str) -> Array:
            return nn.LayerNorm(self.epsilon, name=name)(x)

        # One row a token, so that each layer is a plain matmul.
        x = nn.Embed(self.n_tokens, self.width, name="tokens")(tokens.ravel())
        x += nn.Embed(self.n_positions, self.width, name="positions")(positions.ravel())
        x = drop(norm(x, "norm"), self.dropout, 0)
        for i in range(self.n_layers):
            qkv = dense(x, 3 * self.width, f"qkv_{i}").reshape(*tokens.shape, 3 * self.n_heads, -1)
            query, keys, values = (part.swapaxes(1, 2) for part in jnp.split(qkv, 3, 2))
            scores = query @ keys.mT * query.shape[-1] ** -0.5
            weights = jax.nn.softmax(jnp.where(same_text[:, None], scores, -1e9))
            weights = drop(weights, self.attention_dropout, 3 * i + 1)
            attended = (weights @ values).swapaxes(1, 2).reshape(x.shape)
            change = dense(attended, self.width, f"attention_{i}")
            x = norm(x + drop(change, self.dropout, 3 * i + 2), f"attention_norm_{i}")

            inner = _gelu(dense(x, self.inner_width, f"inner_{i}"))
            change = dense(inner, self.width, f"output_{i}")
            x = norm(x + drop(change, self.dropout, 3 * i + 3), f"output_norm_{i}")
        return x.reshape(*tokens.shape, -1)


def _gelu(x: Array) -> Array:
    """The exact GELU. That of ``jax.nn`` goes through erfc, which is slower on a CPU."""
    return x * (1 + jax.lax.erf(x * 0.5**0.5)) / 2


def _pool(states: Array, inside: Array, mode: str) -> Array:
    """Reduce states over each text, whose tokens are marked in ``[batch, slots, length]``."""
    if mode == "max":
        largest = jnp.where(inside[..., None], states[:, None], -jnp.inf).max(2)
        return jnp.where(inside.any(-1, keepdims=True), largest, 0)
    if mode == "cls":
        inside &= inside.cumsum(-1) == 1
    count = jnp.maximum(inside.sum(-1, keepdims=True), 1)
    return inside.astype(float) @ states / (count if mode == "mean" else jnp.sqrt(count))
