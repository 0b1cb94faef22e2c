"""Labels with no rows or few: cooking's withheld tags, ESCO's skills and NLU++'s intents.

    python -m benchmarks.label_vectors.new_labels [--develop] [--only cooking,esco,nlupp]

ESCO's sentences are by Decorte et al. (2022), and NLU++ is by Casanueva et al. (2022). Runs that
the result file already has are not made again.
"""

import argparse
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer, normalize

import mlemb
from benchmarks.figures import FOLDER
from benchmarks.result_file import ResultFile
from benchmarks.text import corpora
from benchmarks.text.corpora import MINILM

RESULTS = ResultFile(
    FOLDER / "results" / "label_vectors_new_labels.csv", ("dataset", "method", "seed")
)


def cooking(seed: int, develop: bool) -> dict[str, float]:
    """Withhold a tenth of the training tags, and add them by name after the fit."""
    corpus = corpora.cooking(develop=develop)
    Y, truth = (pd.DataFrame(y, columns=corpus.label_names) for y in (corpus.Y, corpus.Y_test))
    tags = Y.columns[Y.any()].tolist()
    new = np.random.default_rng(seed).choice(tags, len(tags) // 10, replace=False).tolist()
    kept = [tag for tag in tags if tag not in new]

    def fit(names: list[str]) -> mlemb.MinCostClassifier:
        return mlemb.MinCostClassifier("micro_f1", random_state=0).fit(corpus.texts, Y[names])

    def predict(model: mlemb.MinCostClassifier) -> pd.DataFrame:
        return pd.DataFrame(model.predict(corpus.test_texts), columns=model.label_names_)

    before = predict(model := fit(kept))
    after = predict(model := model.add_labels(new))
    chances = pd.DataFrame(model.predict_proba(corpus.test_texts), columns=model.label_names_)
    by_rule = np.transpose([mentions(tag, corpus.test_texts) for tag in new])
    return {
        "new_micro_f1": micro_f1(truth[new], after[new]),
        "rule_micro_f1": micro_f1(truth[new], by_rule),
        "new_sum_over_count": chances[new].to_numpy().sum() / truth[new].to_numpy().sum(),
        "kept_micro_f1_before": micro_f1(truth[kept], before[kept]),
        "kept_micro_f1_after": micro_f1(truth[kept], after[kept]),
        "kept_micro_f1_all_fitted": micro_f1(truth[kept], predict(fit(tags))[kept]),
    }


def esco(seed: int, develop: bool) -> dict[str, float]:
    """Rank the skills with no fit, for the sentences that have a listed one."""
    skills = _path("esco", "skills_en_label.txt").read_text("utf-8").splitlines()
    table = pd.read_csv(
        _path("esco", f"tech_{'validation' if develop else 'test'}_annotations.csv")
    )
    truth = table[table["label"].isin(skills)].groupby("sentence")["label"].agg(set)
    sentences = truth.index.tolist()

    def rp_at_5(indices: np.ndarray) -> float:
        rows = zip(np.array(skills)[indices], truth, strict=True)
        return np.mean([len(true.intersection(best)) / min(5, len(true)) for best, true in rows])

    model = mlemb.DualEncoder(text_model=MINILM, random_state=seed).add_labels(skills)
    embed = mlemb.TextModel.load(MINILM).embed
    cosines = normalize(embed(sentences)) @ normalize(embed(skills)).T
    return {
        "rp_at_5": rp_at_5(model.top_k(sentences, k=5)[0]),
        "cosine_rp_at_5": rp_at_5(np.argsort(-cosines)[:, :5]),
    }


def nlupp(fold: int, develop: bool) -> dict[str, float]:
    """Train on one fold and test on the other 19.

    An intent that the fold lacks counts as missed in ``micro_f1``. In ``micro_f1_with_new`` the
    model may find it by its description.
    """
    table = pd.read_json(_path("nlupp", "banking.jsonl"), lines=True)
    descriptions = dict(pd.read_csv(_path("nlupp", "descriptions.csv")).to_numpy())
    train, test = table[table["fold"] == fold], table[table["fold"] != fold]
    model = mlemb.MinCostClassifier(
        "micro_f1", text_model=MINILM, descriptions=descriptions, random_state=0
    ).fit(train["text"].tolist(), train["intents"].tolist())
    matrix = MultiLabelBinarizer(classes=list(descriptions)).fit_transform
    truth = matrix(test["intents"])
    predicted = matrix(model.predict(test["text"].tolist(), as_names=True))
    return {
        "micro_f1": micro_f1(truth, predicted * matrix(train["intents"]).any(0)),
        "micro_f1_with_new": micro_f1(truth, predicted),
    }


def mentions(tag: str, titles: list[str]) -> list[bool]:
    """Whether the tag starts a word of each title, in any case and with spaces for hyphens."""
    pattern = re.compile(r"(?<!\w)" + "[- ]".join(map(re.escape, tag.split("-"))), re.IGNORECASE)
    return [bool(pattern.search(title)) for title in titles]


def micro_f1(truth: np.ndarray | pd.DataFrame, predicted: np.ndarray | pd.DataFrame) -> float:
    """The F1 of all cells pooled."""
    return f1_score(np.ravel(truth) > 0, np.ravel(predicted) > 0, zero_division=0)


def _path(*parts: str) -> Path:
    return Path(os.environ["MLEMB_DATA"], "text", *parts)


# Each set's benchmark, its method, and its seeds or folds to record and to develop on.
RUNS = {
    "cooking": (cooking, "mincost", [0], [100]),
    "esco": (esco, "dual", [0], [100]),
    "nlupp": (nlupp, "mincost", range(3), range(10, 15)),
}


def main() -> None:
    """Measure what the result file lacks."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--develop", action="store_true", help="print figures of other splits")
    parser.add_argument("--only", type=lambda text: text.split(","), default=list(RUNS))
    arguments = parser.parse_args()
    if set(arguments.only) - set(RUNS):
        parser.error(f"--only takes {', '.join(RUNS)}")
    for dataset in arguments.only:
        measure, method, seeds, develop_seeds = RUNS[dataset]
        for seed in develop_seeds if arguments.develop else seeds:
            if not arguments.develop and RESULTS.holds(dataset, method, seed):
                continue
            run = {"dataset": dataset, "method": method, "seed": seed}
            rows = pd.DataFrame([run | measure(seed, arguments.develop)])
            print(rows.round(4).to_string(index=False), flush=True)
            if not arguments.develop:
                RESULTS.record(rows)


if __name__ == "__main__":
    main()
