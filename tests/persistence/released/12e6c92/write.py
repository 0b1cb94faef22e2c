"""The script with which release 12e6c92 wrote ``models/``, and the outputs that it recorded.

Each file's metadata holds its test rows and those outputs. The files are a promise to the users of
that release: never write them again. ``outputs`` uses public names alone, so it replays them too.
"""

import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import scipy.sparse as sp
import sklearn
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import LinearSVC

import mlemb
from mlemb import methods
from mlemb.functional import costs

N_ROWS, N_TRAIN = 40, 32
NAMES = ["red", "grün", "=blue"]
SETS = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 1], [1, 1, 1]])
DATES = [
    *["2021-03-04", "2021/3/4 17:05", "2021-03-04T17:05:59.25+02:00", "2021-03-04 05:06:07Z"],
    *["4/3/2021", "04.03.21", "4-3-69", "4/3/68", "13/3/2021 5:06 PM", "4/3/2021 12:10am"],
    *[
        "4 March 2021",
        "4th Mar. 2021",
        "March 4, 2021",
        "Sept 4th, 2021",
        "4-Mar-21",
        "2021-Mar-04",
    ],
    *["Thu, 04 Mar 2021 17:05:00 GMT", "Thursday 4 March 2021, 17:05", "2021.03.04", "1/1/1900"],
    *["2021-03", "03/2021", "March 2021", "29/2/2020", "30/2/2021", "soon", "n/a", None],
]


def own_cost(y_true, y_pred):
    return jnp.sum(y_true * (1 - y_pred)) + 0.3 * jnp.sum(y_pred * (1 - y_true))


def own_delta(cost):
    return cost**0.7


FUNCTIONS = {"cost": own_cost, "delta": own_delta, "optimizer": optax.sgd(0.01)}
OTHER_COSTS = {
    "hamming": "hamming",
    "f2": "f2",
    "rank": "rank",
    "jaccard": "jaccard",
    "subset": "subset",
    "prices": costs.Prices(1.0, [2, 1, 3]),
    "own": own_cost,
}


def generate():
    """Labels, and forms of features that predict them, as JSON values."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 4)).round(2)
    Y = (X[:, :3] + 0.3 * rng.normal(size=(N_ROWS, 3)) > 0).astype(int)
    bag = [[int(i + 3 * y) for i, y in enumerate(row)] + [int(rng.integers(6, 300))] for row in Y]
    table = {
        "id": list(range(N_ROWS)),
        "same": ["x"] * N_ROWS,
        "secret": X[:, 3].tolist(),
        "size": [None if i % 7 == 0 else x for i, x in enumerate(X[:, 0].tolist())],
        "city": [["Oslo", " ZÜRICH", "zürich", None][a + 2 * b] for a, b, _ in Y],
        "shop": [f"s{i if i % 4 else 0}" for i in range(N_ROWS)],
        "cast": [f"{['Ann', 'Bo'][b]}; {['Cy', 'Di'][c]}" for _, b, c in Y],
        "path": [f"{['a', 'b'][a]}/{['c', 'd'][c]}" for a, _, c in Y],
        "items": [[["p"], ["p", "Q"]][b] for b in Y[:, 1]],
        "day": [f"{i % 28 + 1}/{i % 12 + 1}/2020 {i % 24}:30" for i in range(N_ROWS)],
        "us_day": [f"{i % 12 + 1}/{i % 28 + 1}/2020 {i % 24}:30" for i in range(N_ROWS)],
        "review": [f"A {['poor', 'fine'][y]}, {y}0% 好电影 no. {i}" for i, y in enumerate(Y[:, 2])],
    }
    records = pd.DataFrame(table, dtype=object).to_dict("records")
    return Y, {"array": X.tolist(), "frame": X.tolist(), "bag": bag, "table": records}


def features(form, rows):
    if form == "bag":
        # With equal values many rows would be equally near, and rounding would choose among them.
        words = np.array(rows)
        values = 1 + words[:, -1:] * np.sqrt([[2, 3, 5, 7]]) % 1
        return sp.csr_array((values[..., None] * np.eye(300)[words]).sum(1))
    if form == "array":
        return np.array(rows)
    return pd.DataFrame(rows, columns=[*"abcd"] if form == "frame" else None)


def tiny(cls, **settings):
    small = {"hidden": (4,), "feature_hidden": (4,), "decoder_hidden": (), "n_components": 2}
    small |= {"n_factors": 4, "n_starts": 1, "n_steps": 50, "batch_size": 16, "learning_rate": 0.02}
    small |= {"validation_fraction": 0.0, "verbose": False, "random_state": 0}
    known = cls().get_params(deep=False)
    return cls(**{key: value for key, value in small.items() if key in known} | settings)


def cases():
    """By file name: an estimator, the form of its features, and what is special in its labels."""

    def mincost(**settings):
        return tiny(mlemb.MinCostClassifier, **settings)

    def facle(**settings):
        return tiny(mlemb.FaCLE, **settings)

    def clems(**settings):
        return tiny(mlemb.CLEMS, **settings)

    def small(model, **config):
        """Narrow networks keep the file small. The release chose these by the number of rows."""
        model._config = lambda sample: methods.mincost.Config(width=8, **config)
        return model

    def table(last, **settings):
        kinds = {"secret": "skip", "path": "list:/", "shop": "category", 10: "date:mdy"}
        return make_pipeline(mlemb.TableEncoder(kinds, **settings), last)

    landmarks = methods.kernel_ridge.Config(max_exact=8, n_landmarks=16)
    one_kernel = small(mincost(estimator="jax"), gammas=(landmarks.gammas,), kernel=landmarks)
    plst, prices = tiny(mlemb.PLST), costs.Prices([1, 2, 1], 1.5)
    forest = RandomForestRegressor(2, max_depth=3)
    each_label = MultiOutputClassifier(LogisticRegression())
    return {
        "mincost-blend": (mincost(min_labels=1, max_labels=2), "frame", "named unknown weights"),
        "mincost-jax": (mincost(estimator="jax", cost=prices, scale=False), "array", ""),
        "mincost-sparse": (small(mincost(estimator="jax", cost="hamming")), "bag", ""),
        "mincost-one-kernel": (one_kernel, "array", ""),
        "mincost-per-label": (mincost(estimator=LogisticRegression()), "array", "unknown weights"),
        "mincost-margins": (mincost(estimator=LinearSVC()), "bag", "constant"),
        "mincost-regressor": (mincost(estimator=Ridge(), cost=own_cost), "array", ""),
        "mincost-forest": (mincost(estimator=forest, cost="jaccard"), "array", ""),
        "mincost-multi-output": (mincost(estimator=each_label), "array", ""),
        "mincost-ours": (mincost(estimator=plst), "array", ""),
        "br-linear": (tiny(mlemb.BinaryRelevance, estimator="linear"), "array", "unknown weights"),
        "br-per-label": (mlemb.BinaryRelevance(LogisticRegression()), "bag", "constant"),
        "br-margins": (mlemb.BinaryRelevance(LinearSVC(), random_state=0), "array", ""),
        "facle-kernel": (facle(cost="f2", optimizer="adamw"), "frame", "named weights"),
        "facle-network": (facle(regressor="network", cost="rank", candidates=SETS), "array", ""),
        "facle-forest": (facle(regressor=forest, decoder="search", cost=prices), "array", ""),
        "facle-sklearn": (facle(regressor=Ridge(), cost={"name": "fbeta", "beta": 2}), "array", ""),
        "facle-own": (facle(regressor="network", decoder="search", **FUNCTIONS), "array", ""),
        "facle-sparse": (facle(alpha=0.0, optimizer=optax.sgd, delta="identity"), "bag", ""),
        "facle-paper": (
            mlemb.FaCLE.paper(regressor="network", n_steps=50, verbose=False, random_state=0),
            "array",
            "",
        ),
        "clems-kernel": (clems(cost=costs.subset, scale=False), "array", ""),
        "clems-forest": (clems(regressor="forest", cost=costs.hamming), "array", ""),
        "clems-trees": (
            clems(regressor=ExtraTreesRegressor(2), decoder="search", cost=costs.jaccard),
            "bag",
            "",
        ),
        "clems-sklearn": (clems(regressor=Ridge(), cost=own_cost, delta=own_delta), "array", ""),
        "tsle": (tiny(mlemb.TSLE, validation_fraction=0.25), "frame", "named unknown"),
        "tsle-linear": (tiny(mlemb.TSLE, linear=True, threshold=0.5, anchored=False), "bag", ""),
        "c2ae": (tiny(mlemb.C2AE, random_state=np.random.RandomState(3)), "array", "unknown"),
        "lmknn": (tiny(mlemb.LMkNN), "array", ""),
        "mlknn": (mlemb.MLkNN(n_neighbors=3), "array", "weights"),
        "cplst": (tiny(mlemb.CPLST, n_components=0.6), "bag", ""),
        "table": (table(clone(plst)).set_output(transform="pandas"), "table", "named"),
        "table-sparse": (table(clone(plst), sparse_output=True, min_count=1), "table", ""),
        "pipeline": (make_pipeline(MinMaxScaler(), clone(plst)), "array", ""),
    }


def outputs(model, form, rows, other_costs=False):
    """All that a user of the release could read from a fitted model, as JSON values."""
    X, found = features(form, rows), {}
    truth = np.resize(SETS, (len(rows), 3))
    for name in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, name):
            found[name] = getattr(model, name)(X)
    found["dtype"], found["score"] = found["predict"].dtype.name, model.score(X, truth)
    if isinstance(model, Pipeline):
        if isinstance(model[0], mlemb.TableEncoder):
            found["features"] = model[0].get_feature_names_out()
            found["kinds"] = [column.kind for column in model[0].columns_]
        X, model = model[:-1].transform(X), model[-1]
        found["transform"] = X
    found |= _calls(model, X) | _attributes(model, X)
    for name, cost in OTHER_COSTS.items() if other_costs else ():
        found[f"predict {name}"] = model.predict(X, cost)
        found[f"expected_cost {name}"] = model.expected_cost(X, cost)
    return {name: _plain(value) for name, value in found.items()}


def _calls(model, X):
    found = {}
    for name in ("expected_cost", "embed_features"):
        if hasattr(model, name):
            found[name] = getattr(model, name)(X)
    if hasattr(model, "embed_labels"):
        found["embed_labels"] = model.embed_labels(_seen(model))
    if isinstance(model, mlemb.FaCLE | mlemb.CLEMS):
        found["embed_labels prediction"] = model.embed_labels(_seen(model), role="prediction")
    if hasattr(model, "explain"):
        table = model.explain(X)
        found["explain labels"] = ["|".join(labels) for labels in table["labels"]]
        found["explain values"] = table[table.columns[1]]
    if isinstance(model, mlemb.TSLE):
        found["label_pairs"] = model.label_pairs()["strength"]
        found["feature_pairs"] = model.feature_pairs()["strength"]
    return found


def _attributes(model, X):
    names = ["n_labels_", "n_features_in_", "classes_", "label_names_", "feature_names_in_"]
    names += ["seed_", "candidates_", "embedding_", "best_step_"]
    found = {name: getattr(model, name) for name in names if hasattr(model, name)}
    found |= {f"history_ {name}": v for name, v in getattr(model, "history_", {}).items()}
    X = X if sp.issparse(X) else np.asarray(X, float)
    if model.scaler_ is not None:
        X = found["scaler_"] = model.scaler_.transform(X)
    x = (X.toarray() if sp.issparse(X) else X).astype(np.float32)
    if getattr(model, "regressor_", None) is not None:
        found["regressor_"] = model.regressor_.predict(x)
    return found | _pure(model, x)


def _pure(model, x):
    """What the pure functions make of ``model_``, on scaled rows."""
    pure = model.model_
    if isinstance(model, mlemb.MinCostClassifier):
        # The release had the kernels' and the networks' evidence as one array, and the rest apart.
        evidence, mincost = model.fit_.evidence(x), methods.mincost
        found = {
            "probabilities": jax.jit(mincost.probabilities)(pure.replace(members={}), evidence)
        }
        if in_jax := [evidence.pop(name) for name in ("kernel", "network") if name in evidence]:
            found["evidence"] = np.dstack(in_jax)
        for each in evidence.values():
            found["member_"] = each[..., None]
        if model.estimator == "jax":
            found["mincost.predict"] = jax.jit(mincost.predict)(pure, x, costs.hamming)
        return found
    if isinstance(model, mlemb.FaCLE):
        found = {"facle.embed_labels": jax.jit(methods.facle.embed_labels)(pure, SETS)}
        if model.alpha:
            found["facle.embed_features"] = jax.jit(methods.facle.embed_features)(pure, x)
        return found
    if isinstance(model, mlemb.CLEMS):
        return {"clems.scores": jax.jit(methods.clems.scores)(pure, model.regressor_.predict(x))}
    if not isinstance(getattr(model, "estimator", ""), str):
        return {"model_.scores": pure.scores(x)}
    renamed = {"BinaryRelevance": "binary_relevance", "CPLST": "plst"}
    method = getattr(methods, renamed.get(name := type(model).__name__, name.lower()))
    return {"scores": jax.jit(method.scores)(pure, x)}


def _seen(model):
    return model.candidates_[:4] if isinstance(model, mlemb.CLEMS) else SETS


def _plain(value):
    if sp.issparse(value):
        value = value.toarray()
    value = np.asarray(value)
    if value.dtype.kind == "f":
        # Seven digits are all that float32 has. JSON has no NaN, so it becomes null.
        short = [float(f"{v:.7g}") if np.isfinite(v) else None for v in value.ravel()]
        value = np.array(short, object).reshape(value.shape)
    return value.tolist()


def write(folder):
    labels, forms = generate()
    folder.mkdir(exist_ok=True)
    for name, (model, form, special) in cases().items():
        if (path := folder / f"{name}.mlemb").exists():
            continue
        Y, fit = labels[:N_TRAIN].copy(), {}
        if "constant" in special:
            Y[:, 1] = 0
        if "unknown" in special:
            Y = np.where(np.arange(Y.size).reshape(Y.shape) % 7 == 0, np.nan, Y)
        if "named" in special:
            Y = pd.DataFrame(Y if "unknown" in special else Y > 0, columns=NAMES)
        if "weights" in special:
            fit = {"sample_weight": 0.5 + np.arange(N_TRAIN) % 3}
        model.fit(features(form, forms[form][:N_TRAIN]), Y, **fit)
        rows = forms[form][N_TRAIN:]
        if name == "table":
            rows = [rows[i % 8] | {"day": date, "us_day": date} for i, date in enumerate(DATES)]
        call = {"form": form, "rows": rows, "other_costs": name == "mincost-blend"}
        settings = model.get_params(deep=False)
        own = [key for key, function in FUNCTIONS.items() if settings.get(key) is function]
        notes = {"call": call, "functions": own, "scikit-learn": sklearn.__version__}
        mlemb.save(model, path, metadata=notes | {"expected": outputs(model, **call)})
        print(name, path.stat().st_size, flush=True)


if __name__ == "__main__":
    print(mlemb.__file__)
    warnings.filterwarnings("ignore", "Column .* is taken for a date")
    write(Path(sys.argv[1]))
