"""Our tokens and hidden states beside those of ``transformers``, on a padded batch.

    python -m benchmarks.text.hidden_states

It also writes what ``transformers`` gives for the smallest model, for the tests to compare with.
"""

import jax
import numpy as np
import pandas as pd
import torch
import transformers

import mlemb
from benchmarks.figures import FOLDER

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
]
TEXTS = [
    "My oven won't heat up, and the repair costs $120!",
    "",
    "Crème brûlée ohne Zucker? 😀",
    "电池充不进电",
]
LONG_TEXT = "Knead the dough, let it rest, and fold it twice. " * 7
STORED = FOLDER.parent / "tests" / "pretrained" / "minilm.npz"


def reference(name: str, texts: list[str]) -> dict[str, np.ndarray]:
    """The padded ids, their mask, and the states of the real tokens, from ``transformers``."""
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, pad_to_multiple_of=8, return_tensors="pt"
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(name)(**batch).last_hidden_state.numpy()
    mask = batch["attention_mask"].numpy() == 1
    return {"tokens": batch["input_ids"].numpy(), "mask": mask, "states": states[mask]}


def compare(name: str) -> dict[str, object]:
    """Whether the tokens are the same, and the largest difference of a hidden state."""
    texts = [*TEXTS, LONG_TEXT]
    model, theirs = mlemb.TextModel.load(name), reference(name, texts)
    tokens, encoder = model.tokenize(texts), model.encoder
    mask = tokens != encoder.module.pad_id
    apply = jax.jit(encoder.module.apply, static_argnames="method")
    states = np.asarray(apply(encoder.variables, tokens, mask, method="hidden_states"))[mask]
    return {
        "model": name,
        "revision": model.revision,
        "same_tokens": np.array_equal(tokens, theirs["tokens"]),
        "error": np.abs(states - theirs["states"]).max(),
    }


if __name__ == "__main__":
    np.savez_compressed(STORED, texts=TEXTS, **reference(MODELS[0], TEXTS))
    table = pd.DataFrame(map(compare, MODELS))
    table.to_csv(FOLDER / "results" / "text_hidden_states.csv", index=False, float_format="%.2g")
    print(table)
