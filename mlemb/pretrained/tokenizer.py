"""Texts to token ids."""

from collections.abc import Iterable

import numpy as np

from mlemb._extras import require
from mlemb.serving import tokenizer


class Tokenizer(tokenizer.Tokenizer):
    """A model's own tokenizer, which names the extra that it needs."""

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        """Padded ids, shape ``(n, length)``."""
        require("tokenizers", "text")
        return super().__call__(texts)
