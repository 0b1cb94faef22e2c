"""all-MiniLM-L6-v2 fine-tuned on GoEmotions in PyTorch, by our recipe and on one thread.

    python -m benchmarks.text.twin --checkpoint twin.pt

It trains on 90% of the train file, and chooses its thresholds on the rest. Run it again to resume.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from benchmarks.text import corpora
from benchmarks.text.thresholds import best_threshold
from benchmarks.text.torch_model import Twin, batches_by_length, tokenize

EPOCHS = 3


def fit(texts: list[list[int]], Y: np.ndarray, checkpoint: Path) -> tuple[Twin, float]:
    """The trained model, and the CPU seconds of all its steps."""
    rng = np.random.default_rng(0)
    batches = [rows for _ in range(EPOCHS) for rows in batches_by_length(texts, rng)]
    twin, done, spent = Twin(Y, len(batches)), 0, 0.0
    parts = twin, twin.optimizer, twin.schedule
    if checkpoint.exists():
        done, spent, *states = torch.load(checkpoint)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    start = time.process_time() - spent
    for step, rows in enumerate(tqdm(batches[done:], mininterval=30), done + 1):
        torch.manual_seed(step)
        twin.step([texts[i] for i in rows], Y[rows])
        if step % 250 == 0 or step == len(batches):
            states = [part.state_dict() for part in parts]
            torch.save([step, time.process_time() - start, *states], checkpoint)
    return twin, time.process_time() - start


def main() -> None:
    """Train, choose one threshold for micro-F1 and one a label for macro-F1, and test."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--checkpoint", type=Path, required=True)
    checkpoint = parser.parse_args().checkpoint
    torch.set_num_threads(1)
    corpus = corpora.goemotions()
    texts, Y = tokenize(corpus.texts), corpus.Y
    held, train = np.split(np.random.default_rng(0).permutation(len(Y)), [len(Y) // 10])
    twin, seconds = fit([texts[i] for i in train], Y[train], checkpoint)
    seen = twin.probabilities([texts[i] for i in held])
    scores = twin.probabilities(tokenize(corpus.test_texts))
    predictions = {
        "micro_f1": scores >= best_threshold(Y[held].ravel(), seen.ravel()),
        "macro_f1": scores >= list(map(best_threshold, Y[held].T, seen.T)),
    }
    corpora.record("goemotions", "pytorch_twin", corpus.Y_test, scores, predictions, seconds)


if __name__ == "__main__":
    main()
