"""Descriptions, in TOML."""

import pytest

from mlemb import Rules
from mlemb.experiments import read_config
from mlemb.experiments.planning import plan

DATA = 'datasets = ["toy.npz"]\n'


@pytest.fixture
def planned(toy_file):
    def planned(text):
        toy_file.with_name("e.toml").write_text(text)
        return plan(read_config(toy_file.with_name("e.toml")))

    return planned


@pytest.mark.parametrize("rules", ['"rules.toml"', '{ implies = [["oven", "kitchen"]] }'])
def test_rules_by_name_follow_the_data_set_s_labels(planned, tmp_path, rules):
    (tmp_path / "rules.toml").write_text('implies = [["oven", "kitchen"]]')
    (tmp_path / "t.csv").write_text("x,sink,kitchen,oven\n" + "1,0,1,1\n2,1,1,0\n3,0,0,0\n" * 3)
    config = f"""
        datasets = [{{ source = "t.csv", options.labels = "last:3" }}]
        methods = [{{ estimator = "tsle", settings.rules = {rules} }}]
        """
    assert planned(config)[0][0].new_estimator().rules == Rules(implies=[(2, 1)])
    with pytest.raises(ValueError, match="'kitchen', which is no label"):
        planned(config.replace("last:3", "sink,oven"))


def test_nested_estimators_grids_and_sweeps(planned):
    (runs,) = planned(
        DATA
        + """
        costs = [{ name = "fbeta", beta = 2 }]
        splits = [100]
        [[methods]]
        estimator = "dcle"
        paper = true
        settings.regressor = { estimator = "sklearn.ensemble.RandomForestRegressor", n_jobs = 2 }
        grid.regressor__max_depth = [5, "None"]
        sweep.dropout = [0.0, 0.5]
        """
    )
    estimators = [run.new_estimator() for run in runs]
    assert [run.variant.label for run in runs[::2]] == ["dcle (dropout=0.0)", "dcle (dropout=0.5)"]
    assert [each.regressor.max_depth for each in estimators] == [5, None, 5, None]
    shared = {(e.alpha, e.hidden, e.regressor.n_jobs, e.cost.beta) for e in estimators}
    assert shared == {(0, "paper", 2, 2)}
    assert estimators[0].regressor.random_state is not None


def test_a_metric_s_file_is_beside_the_config(planned, toy_file):
    toy_file.with_name("mine.py").write_text("def gap(truth, scores): return 0.5")
    own = '["mine.py:gap", { function = "mine.py:gap", name = "b", lower_is_better = true }]'
    measures = planned(f'{DATA}methods = ["br"]\ncosts = []\nmetrics = {own}')[0][
        0
    ].variant.measures
    found = [(each.name, each.kind, each.lower_is_better) for each in measures]
    assert found == [("gap", "scores", False), ("b", "scores", True)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("methods = [", "e.toml: "),
        ("", "needs the key 'methods'"),
        ('method = ["br"]', "did you mean 'methods'"),
        ('methods = "br"', "methods must be a list"),
        ('methods = ["br", "br"]', "'br' appears twice"),
        ("methods = [3]", "not a scikit-learn estimator"),
        ('methods = ["fable"]', "Unknown method 'fable'"),
        ('methods = ["no.such.Thing"]', "Cannot import"),
        ('methods = ["collections.Counter"]', "not a scikit-learn estimator"),
        ('methods = ["sklearn.multiclass.OneVsRestClassifier"]', "Cannot create"),
        ('methods = [{ estimator = "plst", paper = true }]', "paper()"),
        ('methods = [{ estimator = "br", settings.droput = 0.1 }]', "did you mean 'dropout'"),
        ('methods = [{ estimator = "br", grid.dropout = [0.1, 2] }]', "dropout must be"),
        ('methods = [{ estimator = "br", grid.dropout = 0.1 }]', "must be a list"),
        ('methods = [{ estimator = "br", sweep.l2 = [1, 1] }]', "appears twice"),
        ('methods = [{ estimator = "br", hide_labels = 30 }]', "hide_labels must be"),
        ('methods = [{ estimator = "br", datasets = ["tyo"] }]', "not in datasets"),
        ('methods = ["br"]\ncosts = ["accuracy"]', "ambiguous"),
        ('methods = ["br"]\ncosts = []', "nothing to measure"),
        ('methods = ["br"]\nmetrics = ["precision@0"]', "Unknown metric"),
        ('methods = ["br"]\nmetrics = ["map@3"]', "Unknown metric"),
        ('methods = ["br"]\nmetrics = ["math.pi"]', "is no function"),
        ('methods = ["br"]\nmetrics = [{ function = "a.b", takes = "x" }]', "sets or scores"),
        ('methods = ["br"]\nsplits = 5', "splits must be None or a list"),
        ('methods = ["br"]\nseeds = [1, 1]', "appears twice"),
        ('methods = ["br"]\nprotocol = "given"', "needs a test file"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(planned, text, message):
    with pytest.raises(ValueError, match=message):
        planned(DATA + text)
