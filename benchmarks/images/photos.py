"""Photographs that need no download, and their embeddings by ``transformers``."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

MODELS = ["facebook/dinov2-small", "google/vit-base-patch16-224"]


def write(folder: Path, count: int) -> list[Path]:
    """JPEG files of random parts of scikit-learn's two photographs, in many shapes."""
    rng, photos = np.random.default_rng(0), load_sample_images().images
    paths = [folder / f"{i}.jpg" for i in range(count)]
    for i, path in enumerate(paths):
        top, left = rng.integers(0, [200, 400])
        Image.fromarray(photos[i % 2][top:, left:]).save(path)
    return paths


def reference(name: str) -> Callable[[list[Path], int], np.ndarray]:
    """From files and a batch size to the last state of the class token, in PyTorch."""
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name)

    @torch.inference_mode()
    def embed(paths: list[Path], size: int) -> np.ndarray:
        batches = ([*map(Image.open, paths[i : i + size])] for i in range(0, len(paths), size))
        outputs = (model(**processor(batch, return_tensors="pt")) for batch in batches)
        return np.vstack([output.last_hidden_state[:, 0].numpy() for output in outputs])

    return embed
