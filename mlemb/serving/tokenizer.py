"""Texts to the token ids of a pretrained model."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from .cells import whole_characters

_CHUNK = 4096


@dataclass(frozen=True)
class Tokenizer:
    """A model's own tokenizer.

    Attributes:
        definition: The text of a ``tokenizer.json`` that neither pads nor cuts.
        pad_id: The token that marks padding.
        max_tokens: The most tokens of a text, with the two that open and close it.
        prompt: What is put before each text.
    """

    definition: str = field(repr=False)
    pad_id: int
    max_tokens: int
    prompt: str = ""

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        """Padded ids, shape ``(n, length)``. Texts that are too long are cut, with a warning."""
        texts, rows, n_cut = [self.prompt + text for text in _checked(texts)], [], 0
        for start in range(0, len(texts), _CHUNK):
            for encoding in _compiled(self.definition).encode_batch(texts[start : start + _CHUNK]):
                ids = np.array(encoding.ids, np.int32)
                ids = ids[ids != self.pad_id]  # A text may spell out the padding token.
                n_cut += len(ids) > self.max_tokens
                rows.append(np.append(ids[:-1][: self.max_tokens - 1], ids[-1:]))
        if n_cut:
            warnings.warn(
                f"{n_cut} of {len(texts)} texts are longer than the {self.max_tokens} tokens that "
                "the text model reads, and were cut there.",
                stacklevel=4,
            )
        # Rounding up lets batches of similar texts share a compiled program.
        length = min(-(-max(map(len, rows), default=1) // 8) * 8, self.max_tokens)
        tokens = np.full((len(rows), length), self.pad_id, np.int32)
        for padded, row in zip(tokens, rows, strict=True):
            padded[: len(row)] = row
        return tokens


@lru_cache(maxsize=2)
def _compiled(definition: str) -> Any:
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_str(definition)
    # Before tokenizers 1.0, there is no such step.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _checked(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str | bytes) or getattr(texts, "ndim", 1) != 1:
        raise ValueError(f"Pass a list or one column of texts, not a {type(texts).__name__}.")
    texts = list(texts)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise ValueError(f"Each text must be a string, but row {row} holds {text!r:.60}.")
    return list(map(whole_characters, texts))
