"""What the labels' names are worth on GoEmotions with eight rows a label.

    python -m benchmarks.text.label_names

For each seed, eight training rows are drawn among those of each label. MinCostClassifier with
frozen MiniLM is fitted on them with and without the names, and predicts for macro-F1.
"""

import argparse
import itertools
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

import mlemb
from benchmarks.text import corpora

_ROWS_PER_LABEL = 8
_EMBEDDED: dict[tuple[str, ...], np.ndarray] = {}


class Remembering(mlemb.TextModel):
    """Embeds the test texts once for all fits."""

    def embed(self, texts: Iterable[str], **options: Any) -> np.ndarray:
        """As ``TextModel.embed``."""
        if (key := tuple(texts)) not in _EMBEDDED:
            _EMBEDDED[key] = super().embed(key, **options)
        return _EMBEDDED[key]


def main() -> None:
    """Measure what the results lack."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--develop", action="store_true", help="print figures of the dev file")
    develop = parser.parse_args().develop
    corpus, text_model = corpora.goemotions(develop=develop), Remembering.load(corpora.MINILM)
    for seed, is_named in itertools.product([100] if develop else range(3), (False, True)):
        method = f"few rows, {'with' if is_named else 'without'} names"
        if corpora.RESULTS.holds("goemotions", method, seed):
            continue
        rng, start = np.random.default_rng(seed), time.process_time()
        rows = np.unique([rng.permutation(y.nonzero()[0])[:_ROWS_PER_LABEL] for y in corpus.Y.T])
        Y = pd.DataFrame(corpus.Y[rows], columns=corpus.label_names if is_named else None)
        model = mlemb.MinCostClassifier("macro_f1", text_model=text_model, random_state=seed)
        model.fit([corpus.texts[row] for row in rows], Y)
        seconds, scores = time.process_time() - start, model.predict_proba(corpus.test_texts)
        labels = {"macro_f1": model.predict(corpus.test_texts)}
        print(method, corpora.measure(corpus.Y_test, scores, labels), model.members_, flush=True)
        if not develop:
            corpora.record("goemotions", method, corpus.Y_test, scores, labels, seconds, seed)


if __name__ == "__main__":
    main()
