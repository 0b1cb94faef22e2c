"""A pretrained text model."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from mlemb.networks import Encoder
from mlemb.pretrained import packing, repository


@dataclass(frozen=True)
class TextModel:
    """A pretrained BERT, MiniLM, RoBERTa or XLM-R, with its tokenizer. Make one with ``load``.

    A model file or a pickle holds just these attributes. The weights are read again on first use.

    Attributes:
        name: Its name on Hugging Face, or its folder's absolute path.
        revision: The commit, or None for a folder.
        checksum: The SHA-256 of its weights, its tokenizer and its settings.
    """

    name: str
    revision: str | None
    checksum: str

    @classmethod
    def load(cls, name_or_folder: str | os.PathLike[str], revision: str | None = None) -> Self:
        """Read a model from a folder, or from Hugging Face through its cache. No code of it runs.

        Args:
            name_or_folder: A folder, or a name like ``"sentence-transformers/all-MiniLM-L6-v2"``.
            revision: For a name, its branch, tag or commit. None is the main branch.

        Raises:
            OSError: If the model cannot be found or fetched.
            ValueError: If it has another architecture, or no safetensors weights.
        """
        name, path = os.fspath(name_or_folder), Path(name_or_folder).expanduser()
        if path.is_dir() or path.is_absolute() or not isinstance(name_or_folder, str):
            if revision is not None:
                raise ValueError(f"A folder has no revision, but {name} came with {revision!r}.")
            name = str(path.absolute())
        contents = repository.read(name, revision)
        model = cls(name, contents.revision, contents.checksum)
        vars(model)["_contents"] = contents
        return model

    @property
    def width(self) -> int:
        """The size of an embedding."""
        return self._contents.module.width * len(self._contents.module.pooling)

    @property
    def max_tokens(self) -> int:
        """The most tokens of a text that the model reads."""
        return self._contents.tokenizer.max_tokens

    @property
    def encoder(self) -> Encoder:
        """The network and its weights, as the ``encoder`` of an estimator that fits on tokens."""
        module, params = self._contents.module, self._contents.params
        # Wider models need lower rates: this is 1e-4 for MiniLM, and 2.5e-5 for a base model.
        rate = 1e-4 * min((384 / module.width) ** 2, 3)
        return Encoder(module, {"params": params}, learning_rate=rate)

    def tokenize(self, texts: Iterable[str], *, max_tokens: int | None = None) -> np.ndarray:
        """Token ids, padded to the longest text, shape ``(n, length)``.

        Args:
            texts: Strings. Those that are too long are cut, with a warning.
            max_tokens: A lower limit than the model's own, which makes ``encoder`` faster.
        """
        limit = self.max_tokens if max_tokens is None else max_tokens
        if limit not in range(3, self.max_tokens + 1):
            raise ValueError(f"max_tokens must be from 3 to {self.max_tokens}, not {limit!r}.")
        return replace(self._contents.tokenizer, max_tokens=int(limit))(texts)

    def embed(self, texts: Iterable[str], *, verbose: bool | str = "auto") -> np.ndarray:
        """One vector a text, shape ``(n, width)``, by the model's own pooling or else the mean.

        Args:
            texts: Strings. They are cut at ``max_tokens``, with a warning.
            verbose: Show a progress bar: always, never, or for ``"auto"`` on long runs.
        """
        module, params, tokenizer, *_ = self._contents
        return packing.embed(module, params, tokenizer(texts), verbose)

    @cached_property
    def _contents(self) -> repository.Contents:
        contents = repository.read(self.name, self.revision)
        if contents.checksum != self.checksum:
            raise ValueError(
                f"The text model {self.name} has changed since this model was fitted: its checksum "
                f"is {contents.checksum[:12]} and was {self.checksum[:12]}. Restore its files, or "
                "fit again."
            )
        return contents

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name, self.revision, self.checksum)

    def __deepcopy__(self, memo: Any) -> Self:
        return self
