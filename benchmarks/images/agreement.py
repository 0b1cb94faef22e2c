"""The largest difference of our embeddings from their own libraries', preprocessing included.

    python -m benchmarks.images.agreement

It needs torch, transformers and sentence-transformers. It also writes what ``transformers`` gives
for one photograph, for the tests to compare with.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sentence_transformers import SentenceTransformer
from sklearn.datasets import load_sample_image

import mlemb
from benchmarks.figures import FOLDER
from benchmarks.images import photos
from benchmarks.text.hidden_states import LONG_TEXT, STORED, TEXTS

TEXT_MODELS = ["sentence-transformers/all-mpnet-base-v2", "distilbert/distilbert-base-uncased"]


def of_images(name: str, paths: list[Path]) -> tuple[str, str | None, float]:
    """An image model's name, revision and error."""
    model = mlemb.ImageModel.load(name)
    return name, model.revision, np.abs(model.embed(paths) - photos.reference(name)(paths, 4)).max()


def of_texts(name: str, folder: Path | None = None) -> tuple[str, str | None, float]:
    """The same for a text model. In a folder it is first saved with a prompt and a truncation."""
    theirs, texts = SentenceTransformer(name), [*TEXTS, 2 * LONG_TEXT]
    if folder is not None:
        theirs.prompts, theirs.default_prompt_name = {"query": "Find this: "}, "query"
        theirs.truncate_dim, name = 100, f"{name}, with an unpooled prompt and truncate_dim"
        theirs.set_pooling_include_prompt(False)
        theirs.save(str(folder), create_model_card=False)
    model = mlemb.TextModel.load(folder or name)
    return name, model.revision, np.abs(model.embed(texts) - theirs.encode(texts)).max()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        rows = [of_images(name, photos.write(folder, 4)) for name in photos.MODELS]
        rows += map(of_texts, TEXT_MODELS)
        rows.append(of_texts("sentence-transformers/all-MiniLM-L6-v2", folder / "prompted"))
        Image.fromarray(load_sample_image("china.jpg")).save(folder / "china.png")
        vectors = photos.reference(photos.MODELS[0])([folder / "china.png"], 1)
        np.save(STORED.with_name("dinov2.npy"), vectors)
    table = pd.DataFrame(rows, columns=["model", "revision", "error"])
    table.to_csv(FOLDER / "results" / "pretrained_agreement.csv", index=False, float_format="%.2g")
    print(table)
