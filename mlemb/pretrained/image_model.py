"""A pretrained image model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from mlemb.networks.transformer import VisionTransformer
from mlemb.pretrained import architectures, packing
from mlemb.pretrained.model import Pretrained
from mlemb.pretrained.pixels import Preprocessor, checked
from mlemb.pretrained.repository import settings


@dataclass(frozen=True)
class ImageModel(Pretrained):
    """A pretrained ViT or DINOv2, with its own preprocessing. Make one with ``load``.

    An image is the path of a file, a Pillow image, or an array of bytes ``(height, width, 3)``.
    """

    _reads, _extra = "image", "images"
    _architectures = architectures.IMAGE
    _settings: ClassVar[list[str]] = ["config.json", "preprocessor_config.json"]

    def preprocess(self, images: Iterable[Any]) -> np.ndarray:
        """Resized and cropped RGB bytes for ``encoder``, shape ``(n, height, width, 3)``."""
        return self._contents.reader.pixels(checked(images)[0])

    def embed(self, images: Iterable[Any], *, verbose: bool | str = "auto") -> np.ndarray:
        """The last state of each image's class token, shape ``(n, width)``.

        Args:
            images: They are all checked first, and then decoded a few at a time, in parallel.
            verbose: Show a progress bar: always, never, or for ``"auto"`` on long runs.

        Raises:
            ValueError: If an image is missing, damaged or too large. It names the row and the file.
        """
        return packing.embed(*self._contents[:3], checked(images, verbose)[0], verbose)

    @property
    def _learning_rate(self) -> float:
        return 1e-5

    def _describe(self, folder: Path, config: Any, layers: dict[str, Any]) -> tuple[Any, Any]:
        own = {"rescale_factor": 1 / 255, "resample": 2} | settings(folder / self._settings[1])
        if not all(own.get(f"do_{step}", True) for step in ("resize", "rescale", "normalize")):
            raise ValueError("its images are not resized, rescaled and normalised, as in mlemb")
        mean, deviation = (
            tuple(np.divide(own[name], own["rescale_factor"]).tolist())
            for name in ("image_mean", "image_std")
        )
        edge = own["size"].get("shortest_edge") if isinstance(own["size"], dict) else None
        size = None if edge else _sides(own["size"])
        crop = (
            _sides(own["crop_size"]) if edge or own.get("do_center_crop") else _sides(own["size"])
        )
        module = VisionTransformer(
            **layers, patch_size=config["patch_size"], mean=mean, deviation=deviation
        )
        return module, Preprocessor(size or edge, crop, own["resample"])

    def _outer_params(self, module: Any, reader: Any, tensors: dict[str, Any]) -> dict[str, Any]:
        table = tensors["embeddings.position_embeddings"][0]
        side = round((len(table) - 1) ** 0.5)
        across, down = (_bicubic(side, pixels // module.patch_size) for pixels in reader.crop)
        grid = across @ np.tensordot(down, table[1:].reshape(side, side, -1), 1)
        positions = np.vstack([table[:1] + tensors["embeddings.cls_token"][0], *grid])
        patches = architectures.affine(tensors, "embeddings.patch_embeddings.projection")
        patches["kernel"] = patches["kernel"].swapaxes(0, 1).reshape(-1, module.width)
        params = {"patches": patches, "positions": positions[None].astype(np.float32)}
        for i in range(module.n_layers):
            names = [f"encoder.layer.{i}.layer_scale{branch}.lambda1" for branch in (1, 2)]
            gains = [tensors.get(name, np.ones(module.width, np.float32)) for name in names]
            params[f"gains_{i}"] = np.stack(gains)[:, None, None]
        return params | {"norm": architectures.affine(tensors, "layernorm")}


def _sides(size: Any) -> tuple[int, int]:
    return (size["width"], size["height"]) if isinstance(size, dict) else (size, size)


def _bicubic(old: int, new: int) -> np.ndarray:
    """The matrix ``(new, old)`` that resamples as PyTorch does: Keys's kernel with a = -3/4."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(taps - centres)
    weights = np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)])
