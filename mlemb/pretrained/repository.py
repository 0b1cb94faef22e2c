"""Reading a model in Hugging Face's layout. Only JSON and safetensors are read, and never code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mlemb._extras import require

WEIGHTS = ["model.safetensors", "model-*-of-*.safetensors"]


def fetch(name: str, revision: str | None, patterns: list[str], extra: str) -> Path:
    """The folder at an absolute path, or else one in the Hub's cache, named after the commit."""
    if Path(name).is_absolute():
        return Path(name)
    hub = require("huggingface_hub", extra)
    try:
        return Path(
            hub.snapshot_download(
                name, revision=revision, allow_patterns=patterns, tqdm_class=_LateBar
            )
        )
    except Exception as error:  # Its own errors and its HTTP library's have no common base.
        raise OSError(
            f"{name!r} is no folder here, and cannot be fetched from Hugging Face. Check the name, "
            "which has the form OWNER/MODEL, and the revision. Without a network, run "
            "`hf download NAME` elsewhere and copy its cache here, or pass the model's folder. "
            f"The Hub's client says: {' '.join(str(error).split())}"
        ) from error


def settings(path: Path, default: Any = None) -> Any:
    """A JSON file's content. Without a default, the file must exist."""
    if path.exists():
        return json.loads(path.read_bytes())
    if default is None:
        raise ValueError(f"it has no {path.name}, which save_pretrained of transformers writes")
    return default


def tensors(folder: Path, prefix: str, extra: str) -> dict[str, np.ndarray]:
    """The weights, without a task's prefix and under their present names."""
    safetensors = require("safetensors", extra)
    found: dict[str, np.ndarray] = {}
    if not (files := _files(folder, WEIGHTS)):
        raise ValueError(
            "it has no model.safetensors, and other formats can run code. Load it with "
            "transformers, call save_pretrained on it and on its tokenizer or image processor, "
            "and pass that folder"
        )
    for file in files:
        try:
            found |= require("safetensors.numpy", extra).load_file(file)
        except safetensors.SafetensorError as error:
            raise ValueError(f"{file} is damaged ({error}). Fetch it again") from error

    def renamed(name: str) -> str:
        return name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias")

    return {renamed(name): np.asarray(tensor, np.float32) for name, tensor in found.items()}


def checksum(folder: Path, patterns: list[str]) -> str:
    """The SHA-256 of these files and the weights."""
    total = hashlib.sha256()
    for path in _files(folder, patterns + WEIGHTS):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


class _LateBar(tqdm):
    """Shows a download, but not a look into the cache."""

    def __init__(self, *arguments: Any, name: Any = None, **settings: Any) -> None:
        super().__init__(*arguments, **settings | {"delay": 2, "leave": False})

    def display(self, *arguments: Any, **settings: Any) -> Any:
        """The Hub's client renames its bars, which draws them despite the delay."""
        return self.format_dict["elapsed"] > self.delay and super().display(*arguments, **settings)


def _files(folder: Path, patterns: list[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]
