"""The encoders of BERT (Devlin et al., 2019) and ViT (Dosovitskiy et al., 2021), and their kin."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mlemb.networks import bfloat16
from mlemb.networks.dropout import dropout

POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens")


class Layers(nn.Module, kw_only=True):
    """What the transformers of texts and of images share.

    Attributes:
        n_layers: The number of layers.
        n_heads: Attention heads in each.
        width: The size of a hidden state.
        inner_width: The width of the feed-forward networks.
        epsilon: What layer normalisation adds to the variance.
        dropout: The dropout rate of hidden states.
        attention_dropout: The dropout rate of attention weights.
        dtype: What the dense layers multiply in, ``"float32"`` or ``"bfloat16"``. None is the
            latter on an accelerator, and in training on a CPU with AVX-512 BF16. All else, the
            weights included, is in float32.
    """

    n_layers: int
    n_heads: int
    width: int
    inner_width: int
    epsilon: float = 1e-12
    dropout: float = 0.1
    attention_dropout: float = 0.1
    dtype: str | None = None

    @nn.nowrap
    def _attention(self, x: Array, i: int, key: Any, bias: Any = 0, n_asking: Any = None) -> Array:
        """Layer ``i``'s change to states ``[batch, length, width]``, or to the first few."""
        qkv = self._dense(x, 3 * self.width, f"qkv_{i}", key)
        qkv = qkv.reshape(*x.shape[:2], 3 * self.n_heads, -1)
        query, keys, values = (part.swapaxes(1, 2) for part in jnp.split(qkv, 3, 2))
        scores = query[:, :, :n_asking] @ keys.mT * query.shape[-1] ** -0.5 + bias
        weights: Any = jax.nn.softmax(scores)
        weights = dropout(key, weights, self.attention_dropout, stream=3 * i + 1)
        attended = (weights @ values).swapaxes(1, 2).reshape(len(x), -1, self.width)
        change = self._dense(attended, self.width, f"attention_{i}", key)
        return self._drop(change, key, 3 * i + 2)

    @nn.nowrap
    def _feed_forward(self, x: Array, i: int, key: Any) -> Array:
        inner = _gelu(self._dense(x, self.inner_width, f"inner_{i}", key))
        return self._drop(self._dense(inner, self.width, f"output_{i}", key), key, 3 * i + 3)

    @nn.nowrap
    def _dense(self, x: Array, width: int, name: str, key: Any) -> Array:
        narrow = self.dtype == "bfloat16" if self.dtype else bfloat16.is_preferred(key is not None)
        product = (lambda x, kernel, *_, **__: bfloat16.matmul(x, kernel)) if narrow else None
        # One row a token, so that this is a plain matmul.
        rows = nn.Dense(width, dot_general=product, name=name)(x.reshape(-1, x.shape[-1]))
        return rows.reshape(*x.shape[:-1], width)

    @nn.nowrap
    def _norm(self, x: Array, name: str) -> Array:
        return nn.LayerNorm(self.epsilon, name=name)(x)

    @nn.nowrap
    def _drop(self, x: Array, key: Any, stream: int) -> Array:
        return jnp.asarray(dropout(key, x, self.dropout, stream=stream))


class Transformer(Layers, kw_only=True):
    """Maps token ids ``[batch, length]``, padded with ``pad_id``, to one vector a text.

    Attributes:
        n_tokens: The size of the vocabulary.
        n_positions: The longest text, in tokens.
        pad_id: The token that marks padding.
        pooling: Which of ``POOLINGS`` are joined into a text's vector.
        normalize: Whether that vector has unit length.
        is_relative: Whether attention has a bias for the distance of two tokens, as in MPNet.
        n_unpooled: How many of a text's first tokens the pooling leaves out, such as a prompt.
        truncate_dim: How many numbers of the vector are kept, after all that. None is all.
    """

    n_tokens: int
    n_positions: int
    pad_id: int = 0
    pooling: tuple[str, ...] = ("mean",)
    normalize: bool = False
    is_relative: bool = False
    n_unpooled: int = 0
    truncate_dim: int | None = None

    @property
    def size(self) -> int:
        """The size of a text's vector."""
        whole = self.width * len(self.pooling)
        return min(whole, self.truncate_dim or whole)

    def __call__(self, tokens: Array, train: bool = False) -> Array:
        """The vectors of texts that have a row each, shape ``[batch, size]``."""
        return self.packed(tokens, (tokens != self.pad_id).astype(int), 1, train)[:, 0]

    def packed(self, tokens: Array, segments: Array, n_slots: int, train: bool = False) -> Array:
        """The vectors of texts that share rows, shape ``[batch, n_slots, size]``.

        Args:
            tokens: Ids, shape ``[batch, length]``.
            segments: Which of its row's texts each token is in, from 1. Padding is 0.
            n_slots: The most texts in a row.
            train: Whether to apply dropout.
        """
        states = self.hidden_states(tokens, segments, train)
        inside = segments[:, None, :] == jnp.arange(1, n_slots + 1)[None, :, None]
        inside &= inside.cumsum(-1) > self.n_unpooled
        vectors = jnp.concatenate([_pool(states, inside, mode) for mode in self.pooling], -1)
        if self.normalize:
            vectors *= jax.lax.rsqrt(jnp.sum(vectors**2, -1, keepdims=True) + 1e-24)
        return vectors[..., : self.size]

    @nn.compact
    def hidden_states(self, tokens: Array, segments: Array, train: bool = False) -> Array:
        """The last layer's state of each token, shape ``[batch, length, width]``."""
        if not jnp.issubdtype(tokens.dtype, jnp.integer) or tokens.shape[1] > self.n_positions:
            raise ValueError(
                f"The transformer takes rows of up to {self.n_positions} token ids, as tokenize "
                f"gives them, but got {tokens.dtype} of shape {tokens.shape}."
            )
        key = self.make_rng("dropout") if train else None
        same_text = segments[:, :, None] == segments[:, None, :]
        bias = jnp.where(same_text[:, None], 0, -1e9)
        if self.is_relative:
            by_distance = nn.Embed(32, self.n_heads, name="distances")
            bias += by_distance(_distance_buckets(tokens.shape[1])).transpose(2, 0, 1)[None]
        x = nn.Embed(self.n_tokens, self.width, name="tokens")(tokens)
        positions = jnp.tril(same_text, -1).sum(-1)
        x += nn.Embed(self.n_positions, self.width, name="positions")(positions)
        x = self._drop(self._norm(x, "norm"), key, 0)
        for i in range(self.n_layers):
            x = self._norm(x + self._attention(x, i, key, bias), f"attention_norm_{i}")
            x = self._norm(x + self._feed_forward(x, i, key), f"output_norm_{i}")
        return x


class VisionTransformer(Layers, kw_only=True):
    """Maps RGB bytes ``[batch, height, width, 3]`` to the last state of each image's class token.

    Attributes:
        patch_size: The side of a patch, in pixels.
        mean: What is subtracted from the bytes of each colour,
        deviation: and what they are then divided by.
    """

    patch_size: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @property
    def size(self) -> int:
        """The size of an image's vector."""
        return self.width

    @nn.compact
    def __call__(self, pixels: Array, train: bool = False) -> Array:
        """The images' vectors, shape ``[batch, size]``."""
        key, side = self.make_rng("dropout") if train else None, self.patch_size
        n, rows, columns = len(pixels), pixels.shape[1] // side, pixels.shape[2] // side
        x = pixels[:, : rows * side, : columns * side].reshape(n, rows, side, columns, side, 3)
        x = x.swapaxes(2, 3).reshape(-1, 3).astype(float)
        x = (x - jnp.array([self.mean])) / jnp.array([self.deviation])
        x = self._dense(x.reshape(n, rows * columns, -1), self.width, "patches", key)
        # The class token's own vector is part of the first position's.
        x = jnp.pad(x, [(0, 0), (1, 0), (0, 0)])
        x = self._drop(x + self.param("positions", nn.initializers.zeros, x[:1].shape), key, 0)
        for i in range(self.n_layers):
            gains = self.param(f"gains_{i}", nn.initializers.ones, (2, 1, 1, self.width))
            # Only the class token's state is read after the last layer.
            kept = 1 if i == self.n_layers - 1 else None
            change = self._attention(self._norm(x, f"attention_norm_{i}"), i, key, n_asking=kept)
            x = x[:, :kept] + gains[0] * change
            x += gains[1] * self._feed_forward(self._norm(x, f"output_norm_{i}"), i, key)
        return self._norm(x[:, 0], "norm")

    def packed(self, pixels: Array, segments: None, n_slots: int, train: bool = False) -> Array:
        """The same in the form of packed texts, with one image a row."""
        return self(pixels, train)[:, None]


def _distance_buckets(length: int) -> np.ndarray:
    """For each pair of tokens, one of 16 buckets a direction. From 8 on, two span each doubling."""
    ahead = np.arange(length)[None] - np.arange(length)[:, None]
    far = np.log2(np.maximum(ahead**2, 1)).astype(int) + 2
    return np.where(abs(ahead) < 8, abs(ahead), np.minimum(far, 15)) + 16 * (ahead > 0)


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
