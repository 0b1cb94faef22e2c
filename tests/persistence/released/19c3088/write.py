"""The script with which release 19c3088 wrote ``models/``, ``tiny-bert/`` and ``types.txt``.

Each model's metadata holds its test rows and the outputs that the release recorded. The files are a
promise to its users: never write them again. ``register`` and ``outputs`` use public names alone,
so they replay the files too. All else needs that release.
"""

import runpy
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse as sp
import sklearn
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.svm import LinearSVC

import mlemb
from mlemb.functional import costs
from mlemb.functional.neighbors import squared_distances
from mlemb.functional.sparse import to_dense

N_ROWS, N_TRAIN, MANY_LABELS = 130, 120, 300
# The release keeps the rows of the wider bag sparse.
N_WORDS = {"bag": 300, "wide-bag": 700}
NAMES = ["cat", "dog", "red", "blue"]
# The release takes these paths on other data. Other limits reach them with a small file.
PATCHES = {
    "all-kept": {"mlemb.methods.mincost.combining._doubtful": lambda *_: []},
    "few-columns": {"mlemb.members.low_rank._MOST_COLUMNS": 64},
    "independent": {"mlemb.methods.mincost.joint._SLACK": 0.0},
    "sparse-labels": {"mlemb.estimators.label_checks._are_very_many": lambda shape: True},
}


def register():
    """Give names to a host member and a JAX member, as a user's plugin would."""

    @mlemb.register("correlations")
    class Correlations(mlemb.members.HostMember):
        slopes: np.ndarray | None = None

        def fit(self, seed, sample):
            shares = sample.weights[:, None] / sample.weights.sum()
            return self.replace(slopes=sample.X.T @ (shares * (sample.targets - sample.prior)))

        def evidence(self, X):
            return X @ self.slopes

    @mlemb.register("neighbours")
    class SoftNeighbours(mlemb.members.Member):
        sharpness: float = 5.0
        data: mlemb.training.TrainingData | None = None

        def fit(self, key, data):
            return self.replace(data=data.replace(features=to_dense(data.features)))

        def evidence(self, x):
            rows = self.data
            distances = squared_distances(to_dense(x), rows.features) / x.shape[1]
            votes = jax.nn.softmax(jnp.log(rows.weights)[None] - self.sharpness * distances)
            return jnp.log(votes @ rows.labels + 0.01) - jnp.log(votes @ ~rows.labels + 0.01)


def features(form, rows):
    """What a model takes, from rows of JSON values."""
    if form in N_WORDS:
        # With equal values many rows would be equally near, and rounding would choose among them.
        words = np.array(rows)
        values = 1 + words[:, -1:] * np.sqrt([[2, 3, 5, 7]]) % 1
        return sp.csr_array((values[..., None] * np.eye(N_WORDS[form])[words]).sum(1))
    return {"texts": list, "table": pd.DataFrame}.get(form, np.array)(rows)


def outputs(model, form, rows):
    """What a user reads from a fitted model, as JSON values."""
    X, last = features(form, rows), model[-1] if isinstance(model, Pipeline) else model
    calls = [n for n in ("predict", "predict_proba", "decision_function") if hasattr(model, n)]
    found = {name: getattr(model, name)(X) for name in calls}
    if isinstance(last, mlemb.MinCostClassifier):
        X = X if last is model else model[:-1].transform(X)
        for cost in ("f1", "hamming"):
            found[f"predict {cost}"] = last.predict(X, cost)
            found[f"expected_cost {cost}"] = last.expected_cost(X, cost)
        if last.estimator == "jax":
            predict, x = jax.jit(mlemb.methods.mincost.predict), last.scaler_.transform(X)
            found["mincost.predict"] = predict(last.model_, x, costs.hamming)
    return {name: _plain(value) for name, value in found.items()}


def _plain(value):
    value = np.asarray(value)
    if value.dtype.kind == "f":
        # Seven digits are all that float32 has. JSON has no NaN, so it becomes null.
        short = [float(f"{v:.7g}") if np.isfinite(v) else None for v in value.ravel()]
        value = np.array(short, object).reshape(value.shape)
    return value.tolist()


def generate(text_model):
    """Labels that obey two rules, and forms of features that predict them, as JSON values."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 6))
    a, b, c = (X[:, :3] + 0.4 * rng.normal(size=(N_ROWS, 3))).T
    Y = np.column_stack([a > 0.3, (a <= 0.3) & (b * c > 0), b > -0.3, b > 0.4]).astype(int)
    # Epoch seconds, and a heavy tail.
    X[:, 0], X[:, 1] = 1.7e9 + 100 * X[:, 0], np.exp(3 * X[:, 1])
    X = X.round(3)
    said = Y ^ (rng.random(Y.shape) < 0.1)
    fillers = "the a and of is very green bird".split()  # noqa: SIM905
    texts = [
        " ".join(rng.permutation([*np.compress(row, NAMES), *rng.choice(fillers, 5)])).capitalize()
        for row in said
    ]
    table = {
        "size": [None if i % 7 == 0 else x for i, x in enumerate(X[:, 2].tolist())],
        "cast": [f"{['Ann', 'Bo'][row[0]]}; {['Cy', 'Di'][row[1]]}" for row in said],
        "day": [f"{i % 28 + 1}/{i % 12 + 1}/2020 {i % 24}:30" for i in range(N_ROWS)],
        "vector": X[:, 3:].tolist(),
        "note": texts,
    }
    bag = np.c_[2 * np.arange(3) + said[:, :3], rng.integers(6, N_WORDS["bag"], N_ROWS)]
    return Y, {
        "array": X.tolist(),
        "plain": np.c_[a, b, c].round(3).tolist(),
        **dict.fromkeys(N_WORDS, bag.tolist()),
        "texts": texts,
        "tokens": text_model.tokenize(texts).tolist(),
        "table": pd.DataFrame(table, dtype=object).to_dict("records"),
    }


def tiny(cls, **settings):
    small = {"hidden": (4,), "feature_hidden": (4,), "n_components": 2, "n_starts": 1}
    small |= {"n_steps": 50, "batch_size": 16, "learning_rate": 0.02, "validation_fraction": 0.0}
    small |= {"verbose": False, "random_state": 0}
    known = cls().get_params(deep=False)
    return cls(**{key: value for key, value in small.items() if key in known} | settings)


def blends(bert):
    """By file name: a blend, the form of its features, and what is special in its fit."""

    def blend(*members, **settings):
        return tiny(mlemb.MinCostClassifier, **{"members": list(members) or None} | settings)

    of = mlemb.members
    landmarks = mlemb.methods.kernel_ridge.Config(max_exact=8, n_landmarks=16)
    named = ["kernel", "network", "forest", "boosting", "linear", "shortlist", "low_rank"]
    narrow = [of.Network(width=8) if name == "network" else name for name in named]
    rules = mlemb.Rules(implies=[("blue", "red")], excludes=[("cat", "dog")])
    prices = costs.Prices({"cat": 1, "dog": 2, "red": 1, "blue": 3}, 1.5)
    theirs = [LogisticRegression(), LinearSVC(), Ridge(), RandomForestClassifier(2, max_depth=2)]
    stored_as_arrays = [RandomForestRegressor(2, max_depth=3), tiny(mlemb.PLST)]
    table = mlemb.TableEncoder({"note": "text", "vector": "vector"}, keep_text=True)
    many = [of.Shortlist(length=8), of.LowRank(rank=8)]
    of_text, described = ["ngrams", "keywords", "mentions"], {"dog": "a dog is very green"}
    return {name: (blend(name), "array", "") for name in named} | {
        "default": (blend(), "array", ""),
        "jax": (blend(estimator="jax"), "array", ""),
        "nystrom": (blend(of.Kernel(config=landmarks)), "array", ""),
        "all-members": (blend(*narrow), "array", "all-kept"),
        "unknown-labels": (blend("linear", cost="macro_f1"), "array", "unknown weights"),
        "unscaled": (blend("linear", cost=costs.hamming, scale=False), "plain", ""),
        "limits": (blend("linear", cost=prices, min_labels=1, max_labels=2), "array", ""),
        "rules": (blend("linear", rules=rules), "array", ""),
        "duplicates": (blend("kernel"), "array", "copies"),
        "near-duplicates": (blend("linear"), "plain", "copies noisy"),
        "sparse-features": (blend(*narrow), "bag", "all-kept few-columns"),
        "sparse-points": (blend("kernel"), "wide-bag", ""),
        "independent": (blend("linear"), "array", "independent"),
        "sparse-labels": (blend(), "array", "sparse-labels all-kept"),
        "many-labels": (blend(*many), "bag", "many sparse-labels all-kept"),
        "text": (blend(*of_text, descriptions=described), "texts", "all-kept"),
        "text-duplicates": (blend("ngrams"), "texts", "copies"),
        "text-sparse-labels": (blend(), "texts", "sparse-labels all-kept"),
        "text-table": (make_pipeline(table, blend("linear", "ngrams")), "table", "all-kept"),
        "text-frozen": (blend("linear", "meanings", text_model=bert), "texts", "all-kept"),
        "text-fine-tuned": (blend("transformer", text_model=bert, fine_tune=True), "texts", ""),
        "sklearn": (blend(estimator=LogisticRegression()), "array", ""),
        "sklearn-members": (blend(*theirs), "array", "all-kept"),
        "estimator-members": (blend(*stored_as_arrays), "array", "all-kept"),
        "own-host-member": (blend("correlations"), "array", ""),
        "own-jax-member": (blend("neighbours"), "array", ""),
    }


def cases(bert):
    """The blends, and a model for each type that they and the tickets' models lack."""
    trees = ExtraTreesRegressor(2, max_depth=3)
    search = tiny(mlemb.CLEMS, regressor=trees, decoder="search", cost=costs.jaccard)
    facle = tiny(mlemb.FaCLE, regressor="network", cost=costs.rank, delta="identity")
    frozen = FrozenEstimator(tiny(mlemb.MinCostClassifier, members=["linear"]))
    return {f"mincost-{name}": case for name, case in blends(bert).items()} | {
        "br-encoder": (tiny(mlemb.BinaryRelevance, encoder=bert.encoder), "tokens", ""),
        "c2ae": (tiny(mlemb.C2AE), "array", ""),
        "clems-search": (search, "array", ""),
        "clems-sklearn": (tiny(mlemb.CLEMS, regressor=Ridge(), cost=costs.subset), "array", ""),
        "cplst": (tiny(mlemb.CPLST), "array", ""),
        "facle-network": (facle, "array", ""),
        "lmknn": (tiny(mlemb.LMkNN), "array", ""),
        "mlknn": (mlemb.MLkNN(n_neighbors=3), "array", "weights"),
        "triage-frozen": (mlemb.Triage(frozen, precision=0.7, recall=0.7), "array", "frozen"),
    }


def fit(model, form, special, rows, labels):
    """Fit on the training rows, and return the test rows."""
    rng, chosen, test = np.random.default_rng(1), np.arange(N_TRAIN), rows[N_TRAIN:]
    if "copies" in special:
        chosen, test = chosen % 40, rows[:5] + test[:5]
    X, Y = features(form, [rows[i] for i in chosen]), pd.DataFrame(labels[chosen], columns=NAMES)
    if "noisy" in special:
        X = X + 1e-3 * rng.normal(size=X.shape)
    if "unknown" in special:
        Y = Y.mask(rng.random(Y.shape) < 0.15)
    if "many" in special:
        Y = sp.csr_array(np.c_[Y, rng.random((N_TRAIN, MANY_LABELS - len(NAMES))) < 0.01])
        test = test[:4]
    with ExitStack() as stack:
        for word in special:
            for target, value in PATCHES.get(word, {}).items():
                stack.enter_context(patch(target, value))
        if "independent" in special:
            # That limit is a constant of a compiled program.
            jax.clear_caches()
            stack.callback(jax.clear_caches)
        if "frozen" in special:
            model.estimator.estimator.fit(X, Y)
        model.fit(X, Y, **{"sample_weight": 0.5 + chosen % 3} if "weights" in special else {})
    return test


def write_bert(folder):
    """A text model whose files name it without the folder that it was written in."""
    folder.mkdir(exist_ok=True)
    runpy.run_path(Path(mlemb.__file__).parents[1] / "tests/pretrained/tiny.py")["write"](folder)
    bert = mlemb.TextModel.load(folder)
    vars(bert)["name"] = folder.name
    return bert


def write(folder):
    from mlemb.persistence import schema

    tags = [*schema.ESTIMATORS, *schema.RECORDS, *schema.FORESTS, *schema.FUNCTIONS]
    listed = sorted(tag for tag in tags if not tag.startswith("optax."))
    (folder / "types.txt").write_text("\n".join(listed) + "\n")
    register()
    bert = write_bert(folder / "tiny-bert")
    labels, forms = generate(bert)
    (folder / "models").mkdir(exist_ok=True)
    for name, (model, form, special) in cases(bert).items():
        if not (path := folder / "models" / f"{name}.mlemb").exists():
            call = {"form": form, "rows": fit(model, form, special.split(), forms[form], labels)}
            notes = {"call": call, "functions": [], "scikit-learn": sklearn.__version__}
            mlemb.save(model, path, metadata=notes | {"expected": outputs(model, **call)})
            print(name, path.stat().st_size, flush=True)


if __name__ == "__main__":
    print(mlemb.__file__)
    write(Path(sys.argv[1]))
