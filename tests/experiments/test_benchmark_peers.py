"""The generated problems' known costs, and the stronger peers, against independent references."""

import importlib
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

ROOT = Path(__file__).parents[2]
SETS = np.array(list(itertools.product([0, 1], repeat=8)))


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda name: importlib.import_module(f"benchmarks.{name}")


def hamming(truth, labels):
    return (truth != labels).mean(-1)


def f1(truth, labels):
    return (truth != labels).sum(-1) / np.maximum((truth + labels).sum(-1), 1)


@pytest.mark.parametrize("name", ["rare_labels", "correlated_labels", "exclusive_labels"])
@pytest.mark.parametrize("cost", [hamming, f1])
def test_the_best_possible_cost_is_the_least_and_is_realised(module, name, cost):
    problem = module("generated.problems").generate(name, 100)
    best = problem.best_labels(cost.__name__)
    for chances, labels in zip(problem.probabilities[:5], best, strict=False):
        least = min(chances @ cost(SETS, other) for other in SETS)
        assert chances @ cost(SETS, labels) == pytest.approx(least, abs=1e-6)
    counts = np.random.default_rng(0).multinomial(100, problem.probabilities)
    simulated = np.sum(counts * cost(SETS[None], best[:, None])) / counts.sum()
    assert problem.cost(best, cost.__name__) == pytest.approx(simulated, rel=0.02)


def test_drawn_labels_follow_the_known_distribution(module):
    problem = module("generated.problems").generate("heavy_tails", 100)
    marginals = problem.probabilities @ SETS
    log_odds = np.log(marginals / (1 - marginals))
    truth = np.linalg.lstsq(np.c_[np.log(problem.X_test), np.ones(len(log_odds))], log_odds)[0]
    for X, Y in ((problem.X, problem.Y), (problem.X_validation, problem.Y_validation)):
        best = np.c_[np.log(X), np.ones(len(X))] @ truth > 0
        known = problem.cost(problem.best_labels("hamming"), "hamming")
        assert hamming(Y, best).mean() == pytest.approx(known, abs=0.015)


def test_every_problem_follows_its_seed(module):
    problems = module("generated.problems")
    for name in problems.PROBLEMS:
        first, again, other = (problems.generate(name, seed) for seed in (100, 100, 101))
        np.testing.assert_equal(vars(first), vars(again))
        assert not np.array_equal(first.Y, other.Y)


# The recorded peer is liblinear's logistic regression, which scikit-learn 1.10 deprecates.
@pytest.mark.filterwarnings("ignore::FutureWarning:sklearn.linear_model._logistic")
def test_the_suite_resumes_and_keeps_other_rows(module, tmp_path):
    main, path = module("generated.__main__").main, tmp_path / "dev.csv"
    options = ["--seeds", "100", "--problems", "fifty_rows", "--output", str(path), "--methods"]
    main([*options, "best_possible"])
    measured = pd.read_csv(path)
    measured.assign(test=9).to_csv(path, index=False)
    main([*options, "best_possible,logistic"])
    resumed = pd.read_csv(path)
    assert list(resumed["test"][:2]) == [9, 9]
    assert (resumed["test"][2:].to_numpy() > measured["test"]).all()
    main([*options, "best_possible", "--fresh"])
    assert list(pd.read_csv(path)["test"]) == [*measured["test"], *resumed["test"][2:]]
    with pytest.raises(SystemExit):
        main(["--seeds", "100"])


def test_the_shared_kernel_gives_scikit_learns_svm(module):
    rng = np.random.default_rng(0)
    X, new, weights = 5 * rng.normal(size=(60, 3)), rng.normal(size=(9, 3)), rng.random(60)
    Y = np.c_[X[:, 0] * X[:, 1] > 0, np.zeros(60)].astype(int)
    margins = module("peers").svm_margins(X, Y, new, weights)["gamma=2, C=8"]
    X, new = map(StandardScaler().fit(X).transform, (X, new))
    svm = SVC(C=8, gamma=2 / cdist(X, X, "sqeuclidean").mean()).fit(X, Y[:, 0], weights)
    np.testing.assert_allclose(margins, np.c_[svm.decision_function(new), -np.ones(9)], atol=1e-2)


def test_platt_scaling_recovers_each_labels_sigmoid(module):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(21_000, 3))
    truth = expit(scores * [1, 2, 3] + [0, -2, 1])
    validation = module("tuning").Validation(1 * (rng.random(truth.shape) < truth)[:20_000])
    np.testing.assert_allclose(validation.platt(scores), truth, atol=0.025)
