"""Fits tiny models on generated data and saves them, each with its predictions as metadata.

    python tests/persistence/make_fixtures.py [FOLDER]

Only files that are missing get written. Those of a release are a promise to its users: never
replace them.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.pipeline import make_pipeline

import mlemb
from mlemb.estimators import registry
from mlemb.functional import costs
from mlemb.persistence.archive import VERSION

N_ROWS, N_TRAIN = 40, 32
TINY = {
    "hidden": (4,),
    "feature_hidden": (4,),
    "decoder_hidden": (),
    "n_components": 2,
    "n_factors": 4,
    "n_starts": 1,
    "n_steps": 50,
    "batch_size": 16,
    "learning_rate": 0.02,
    "validation_fraction": 0.0,
    "verbose": False,
    "random_state": 0,
}


def tiny(name, **settings):
    estimator = registry.create(name)
    shrunk = {key: TINY[key] for key in estimator.get_params(deep=False) if key in TINY}
    return estimator.set_params(**shrunk | settings)


def generate():
    """Labels, and three forms of features that predict them, as JSON values."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 4)).round(2)
    Y = (X[:, :3] > 0).astype(int)
    # So wide that the estimators keep the rows sparse.
    bag = [[int(i + 3 * y) for i, y in enumerate(row)] + [int(rng.integers(6, 300))] for row in Y]
    table = {
        "id": list(range(N_ROWS)),
        "size": [None if i % 7 == 0 else x for i, x in enumerate(X[:, 0].tolist())],
        "city": [["Oslo", " ZÜRICH", "zürich"][a + a * b] for a, b, _ in Y],
        "cast": [f"{['Ann', 'Bo'][b]}; {['Cy', 'Di'][c]}" for _, b, c in Y],
        "day": [f"{i % 28 + 1}/{i % 12 + 1}/2020 {i % 24}:30" for i in range(N_ROWS)],
        "review": [f"A {['poor', 'fine'][y]}, {y}0% 好电影 no. {i}" for i, y in enumerate(Y[:, 2])],
    }
    return Y, {"array": X.tolist(), "bag": bag, "table": pd.DataFrame(table, dtype=object)}


def features(form, rows):
    if form == "bag":
        # With equal values many rows would be equally near, and rounding would choose among them.
        words = np.array(rows)
        values = 1 + words[:, -1:] * np.sqrt([[2, 3, 5, 7]]) % 1
        return sp.csr_array((values[..., None] * np.eye(300)[words]).sum(1))
    return np.array(rows) if form == "array" else pd.DataFrame(rows)


def cases():
    """By file name, an estimator and the form of its features."""
    trees = ExtraTreesRegressor(n_estimators=2, max_depth=3)
    return {name: (tiny(name), "array") for name in registry.METHODS} | {
        "forest": (tiny("clems", regressor=trees, cost=costs.Prices(1.0, [2, 1, 3])), "array"),
        "search": (tiny("clems", decoder="search"), "array"),
        "sparse": (tiny("mlknn"), "bag"),
        "table": (make_pipeline(mlemb.TableEncoder(), tiny("plst")), "table"),
    }


def write(folder):
    Y, forms = generate()
    forms["table"] = forms["table"].to_dict("records")
    folder.mkdir(exist_ok=True)
    for name, (model, form) in cases().items():
        if (path := folder / f"{name}.mlemb").exists():
            continue
        rows = forms[form][N_TRAIN:]
        model.fit(features(form, forms[form][:N_TRAIN]), Y[:N_TRAIN])
        expected = outputs(model, form, rows)
        mlemb.save(model, path, metadata={"form": form, "rows": rows, "expected": expected})


def outputs(model, form, rows):
    methods = [m for m in ("predict", "decision_function", "predict_proba") if hasattr(model, m)]
    return {method: getattr(model, method)(features(form, rows)).tolist() for method in methods}


def replay(path):
    """What a file's model predicts now, and what it did before it was saved."""
    saved = mlemb.persistence.read_metadata(path)
    return outputs(mlemb.load(path), saved["form"], saved["rows"]), saved["expected"]


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name(f"version{VERSION}"))
