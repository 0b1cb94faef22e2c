"""What pretrained models of texts and of images share."""

import abc
import os
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from mlemb.networks import Encoder
from mlemb.pretrained import architectures, repository


class Contents(NamedTuple):
    """A network, its weights, what turns the user's rows into its inputs, and their checksum."""

    module: Any
    params: Any
    reader: Any
    checksum: str


@dataclass(frozen=True)
class Pretrained(abc.ABC):
    """A model file or a pickle holds just the attributes. The weights are read again on first use.

    Attributes:
        name: Its name on Hugging Face, or its folder's absolute path.
        revision: The commit, or None for a folder.
        checksum: The SHA-256 of its weights and its settings.
    """

    name: str
    revision: str | None
    checksum: str

    # What it reads, the extra that it needs, its architectures, and the files of its settings.
    _reads: ClassVar[str]
    _extra: ClassVar[str]
    _architectures: ClassVar[dict[str, str]]
    _settings: ClassVar[list[str]]

    @classmethod
    def load(cls, name_or_folder: str | os.PathLike[str], revision: str | None = None) -> Self:
        """Read a model from a folder, or from Hugging Face through its cache. No code of it runs.

        Args:
            name_or_folder: A folder, or a name like ``"sentence-transformers/all-MiniLM-L6-v2"``
                or ``"facebook/dinov2-small"``.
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
        else:
            revision = repository.fetch(name, revision, cls._settings, cls._extra).name
        model = cls(name, revision, "")._as_published()
        contents = model._read()
        model = replace(model, checksum=contents.checksum)
        vars(model)["_contents"] = contents
        return model

    @property
    def width(self) -> int:
        """The size of an embedding."""
        return int(self._contents.module.size)

    @property
    def encoder(self) -> Encoder:
        """The network and its weights, as the ``encoder`` of an estimator that trains it."""
        module, params, *_ = self._contents
        return Encoder(module, {"params": params}, learning_rate=self._learning_rate)

    @property
    @abc.abstractmethod
    def _learning_rate(self) -> float:
        """What suits fine-tuning."""

    @abc.abstractmethod
    def _describe(self, folder: Path, config: Any, layers: dict[str, Any]) -> tuple[Any, Any]:
        """The module and the reader."""

    @abc.abstractmethod
    def _outer_params(self, module: Any, reader: Any, tensors: dict[str, Any]) -> dict[str, Any]:
        """The parameters beside those of the layers."""

    def _as_published(self) -> Self:
        """With those of its authors' settings that are attributes."""
        return self

    def _fetch(self, patterns: list[str]) -> Path:
        if not (
            folder := repository.fetch(self.name, self.revision, patterns, self._extra)
        ).is_dir():
            raise FileNotFoundError(
                f"There is no folder {self.name}. If it held a saved model's {self._reads} model, "
                f"load that with mlemb.load(path, {self._reads}_model=NEW_FOLDER) or "
                f"--{self._reads}-model."
            )
        return folder

    def _read(self) -> Contents:
        folder = self._fetch(self._settings)
        try:
            # The settings come first, so that a model is refused before its weights are fetched.
            config = repository.settings(folder / "config.json")
            layers = architectures.layer_settings(config, self._architectures)
            (module, reader), kind = self._describe(folder, config, layers), config["model_type"]
            prefix = f"{kind.removeprefix('xlm-')}."
            tensors = repository.tensors(self._fetch(repository.WEIGHTS), prefix, self._extra)
            params = architectures.layer_params(kind, module.n_layers, tensors)
            params |= self._outer_params(module, reader, tensors)
        except (ValueError, KeyError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"Cannot use the {self._reads} model {self.name}: {reason}."
            ) from error
        return Contents(module, params, reader, repository.checksum(folder, self._settings))

    @cached_property
    def _contents(self) -> Contents:
        if (contents := self._read()).checksum != self.checksum:
            raise ValueError(
                f"The {self._reads} model {self.name} has changed since this model was fitted: its "
                f"checksum is {contents.checksum[:12]} and was {self.checksum[:12]}. Restore its "
                "files, or fit again."
            )
        return contents

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), astuple(self)

    def __deepcopy__(self, memo: Any) -> Self:
        return self
