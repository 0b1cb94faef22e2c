"""FaCLE, TSLE and a linear head on all-MiniLM-L6-v2, each trained end to end for equal steps.

    python -m benchmarks.text.heads

They learn from the first 3,200 texts of GoEmotions, cut at 32 tokens. Recorded runs are skipped.
"""

import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from transformers import AutoTokenizer

import mlemb
from benchmarks.figures import FOLDER
from benchmarks.result_file import ResultFile
from benchmarks.text import corpora
from benchmarks.text.thresholds import best_threshold
from mlemb.pretrained.fine_tuning import fine_tune

RESULTS = ResultFile(FOLDER / "results" / "text_heads.csv", ("dataset", "method", "seed"))
N_TEXTS, MAX_TOKENS, N_STEPS, BATCH_SIZE = 3200, 32, 300, 32


def linear_head(model: mlemb.TextModel, X: Any, Y: Any, X_test: Any) -> tuple[Any, Any]:
    """Test scores and labels. Like TSLE, it chooses its threshold on a tenth of the rows."""
    held = len(Y) // 10
    # It takes texts, so the cut ones are spelled out again.
    decode = partial(
        AutoTokenizer.from_pretrained(model.name).batch_decode, skip_special_tokens=True
    )
    X, X_test, epochs = decode(X), decode(X_test), N_STEPS * BATCH_SIZE / len(Y[held:])
    tuned = fine_tune(model, X[held:], Y[held:], seed=0, epochs=epochs, batch_size=BATCH_SIZE)
    scores = tuned.logits(X_test)
    threshold = best_threshold(Y[:held].ravel(), tuned.logits(X[:held]).ravel())
    return scores, scores >= np.minimum(threshold, scores.max(1, keepdims=True))


def embedding(cls: Any, model: mlemb.TextModel, X: Any, Y: Any, X_test: Any) -> tuple[Any, Any]:
    """Test scores and labels of one of the papers' methods."""
    estimator = cls(encoder=model.encoder, n_steps=N_STEPS, batch_size=BATCH_SIZE, random_state=0)
    estimator.fit(X, Y)
    scores = estimator.decision_function(X_test)
    return scores, scores > 0


METHODS = {
    "FaCLE": partial(embedding, mlemb.FaCLE),
    "TSLE": partial(embedding, mlemb.TSLE),
    "linear head": linear_head,
}

if __name__ == "__main__":
    corpus = corpora.goemotions()
    model = mlemb.TextModel.load("sentence-transformers/all-MiniLM-L6-v2")
    X = model.tokenize(corpus.texts[:N_TEXTS], max_tokens=MAX_TOKENS)
    X_test = model.tokenize(corpus.test_texts, max_tokens=MAX_TOKENS)
    for name, method in METHODS.items():
        if not RESULTS.holds("goemotions", name, 0):
            start = time.process_time()
            scores, labels = method(model, X, corpus.Y[:N_TEXTS], X_test)
            run = {"dataset": "goemotions", "method": name, "seed": 0}
            run["cpu_seconds"] = round(time.process_time() - start)
            found = corpora.measure(corpus.Y_test, scores, dict.fromkeys(corpora.AVERAGES, labels))
            RESULTS.record(pd.DataFrame([run | found]))
