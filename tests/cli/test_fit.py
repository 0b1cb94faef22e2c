"""``mlemb fit``."""

import os
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline

import mlemb
from mlemb.estimators import registry
from mlemb.workflows.fitting import new_classifier

ARFF = "@relation 'r: -C 2'\n@attribute a {0,1}\n@attribute b {0,1}\n"
ARFF += "@attribute x numeric\n@attribute y numeric\n@data\n"


def test_the_file_opens_in_python(fitted, pets):
    assert fitted["labels"] == mlemb.persistence.read_metadata("m.mlemb")["labels"]
    truth, model = pets["tags"].str.get_dummies(), mlemb.load("m.mlemb")
    assert fitted["labels"] == list(truth) == list(model.label_names_)
    np.testing.assert_array_equal(model.predict(pets), truth)
    np.testing.assert_array_equal(model[-1].predict(model[:-1].transform(pets)), truth)
    np.testing.assert_array_equal(model.as_function()(model.to_arrays(pets)), truth)
    best = model.top_k(X=pets, k=1)[0][:, 0]
    np.testing.assert_array_equal(best, model.decision_function(pets).argmax(1))
    assert "top_k" in dir(model)
    assert not any(hasattr(model, name) for name in ("expected_cost", "predict_proba"))
    assert not hasattr(model[:-1], "predict")
    for twin in (pickle.loads(pickle.dumps(model)), clone(model).fit(pets.iloc[:, :3], truth)):
        assert twin.predict(pets, as_names=True) == model.predict(pets, as_names=True)


def test_a_model_that_python_saved_opens_in_the_command(run, fitted, pets):
    expected = run("predict m.mlemb pets.csv").out
    mlemb.save(mlemb.load("m.mlemb"), "again.mlemb")
    assert run("predict again.mlemb pets.csv").out == expected
    table = pets[["weight", "animal"]].replace({"cat": "007", "dog": "08"})
    model = make_pipeline(mlemb.TableEncoder(), mlemb.PLST())
    mlemb.save(model.fit(table, pets["tags"].str.get_dummies()), "own.mlemb")
    table.assign(tags=pets["tags"]).to_csv("new.csv", index=False)
    assert run("evaluate own.mlemb new.csv --labels tags --json").json["costs"]["subset"] == 0


def customers(n, rows_each, seed):
    """Rows that tell their customer, and of the customer's labels only the first."""
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(n, 8)), rng.random((n, 3)) < [0.5, 0.4, 0.3]
    X[:, 0] += 2 * Y[:, 0]
    table = pd.DataFrame(X).add_prefix("x").join(pd.DataFrame(Y * 1).add_prefix("y"))
    return table.assign(who=range(n)).iloc[np.repeat(range(n), rows_each)]


@pytest.mark.parametrize("options", ["--groups who", "--drop who"])
def test_the_held_out_figures_hold_for_new_customers(run, options):
    customers(150, 12, 0).to_csv("train.csv", index=False)
    customers(1000, 1, 1).to_csv("new.csv", index=False)
    fitted = run(f"fit train.csv --labels y* --method mlknn -o m --json {options}").json
    held, new = fitted["held_out"], run("evaluate m new.csv --json").json
    assert (held["rows"], fitted["giveaways"]) == (360, {})
    assert held["f1"] == pytest.approx(1 - held["cost"])
    # A model that had seen these customers would be right every time.
    assert held["cost"] == pytest.approx(new["costs"]["f1"], abs=0.15)
    assert held["baseline_cost"] == pytest.approx(new["baseline"]["costs"]["f1"], abs=0.15)


def test_fit_prints_the_figures_or_says_that_it_has_none(run, pets):
    fit = "fit pets.csv --labels tags --method plst -o m"
    lines = [line.split() for line in run(fit).out.splitlines()]
    assert ["expected", "cost", "(f1", "loss)", "0.000"] in [line[:5] for line in lines]
    assert "Not measured" in run(f"{fit} --holdout 0").out
    assert run(f"{fit} --holdout 0.1 --json").json["held_out"] is None
    assert "--holdout must be" in run(f"{fit} --holdout 20").error


@pytest.mark.filterwarnings("default:.*gives away")
def test_the_advice_on_a_giveaway_works(run, pets):
    fit = "fit pets.csv --labels tags --method plst --holdout 0 -o m --json"
    done = run(f"{fit} --columns weight,id")
    assert done.json["giveaways"] == {"weight": ["big"]}
    assert done.err.endswith("leave it out with --drop weight\n")
    found = run(f"{fit} --drop weight").json
    assert found["giveaways"] == {}
    assert {c["column"]: c["features"] for c in found["columns"]} == {
        "id": 0,
        "animal": 2,
        "weight": 0,
    }
    assert run("predict m pets.csv --id weight").out.startswith("weight,tags\n")
    assert "weight" not in run("reasons m pets.csv --row 1").out


def test_of_many_columns_each_kind_gets_a_line(run):
    pd.DataFrame(np.eye(30) * 0.5).add_prefix("x").assign(a=1, tags=["a", "b|a"] * 15).to_csv(
        "t.csv"
    )
    out = run("fit t.csv --labels tags --method plst --holdout 0 -o m").out
    assert "'x0', 'x1', 'x2' and 27 more" in out
    assert "the same in every row" in out


def test_settings_and_kinds_reach_the_model(run, pets):
    options = "--method PLST --set n_components=2 --kind animal=skip --quiet"
    done = run(f"fit pets.csv --labels tags -o m.mlemb {options}")
    assert (done.status, done.err) == (0, "")
    assert "left out on request" in done.out
    model = mlemb.load("m.mlemb")
    assert (model[-1].n_components, model[-1].n_features_in_) == (2, 1)


def test_the_cost_and_the_seed_have_defaults():
    usual, other = new_classifier("facle", {}, 0), new_classifier("clems", {}, 7, cost="rank")
    assert (usual.cost, usual.random_state, other.cost, other.random_state) == ("f1", 0, "rank", 7)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--method plst --cost f1", "--cost is for mincost, facle, dcle, clems, not plst"),
        ("--method plst --time-limit 30", "not plst"),
        ("--cost acuracy", "Unknown cost"),
        ("--set cost=[1]", "Unknown cost"),
        ("--cost f1 --set cost=rank", "once"),
        ("--method plst --set n_component=2", "did you mean 'n_components'"),
        ("--method forest", "must be one of mincost"),
        ("--labels tgs", "did you mean 'tags'"),
        ("--kind weight", "COLUMN=KIND"),
        ("--kind weight=heavy", "must be one of"),
        ("-o missing/m.mlemb", "no folder"),
        ("-o .", "is a folder"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(run, pets, options, cause):
    assert cause in run(f"fit pets.csv --labels tags -o m.mlemb {options}").error
    assert [path.name for path in Path().iterdir()] == ["pets.csv"]


def test_only_a_model_is_replaced(run, pets):
    before = Path("pets.csv").read_bytes()
    os.link("pets.csv", "link.mlemb")
    Path("other.csv").write_bytes(before)
    fit = "fit pets.csv --labels tags --method plst --holdout 0 -o"
    assert "overwrite the input" in run(fit, "pets.csv").error
    assert "overwrite the input" in run(fit, "link.mlemb").error
    assert "not a model" in run(fit, "other.csv").error
    assert Path("pets.csv").read_bytes() == Path("other.csv").read_bytes() == before
    assert [run(fit, "model").status for _ in range(2)] == [0, 0]


@pytest.mark.filterwarnings("default:.*missing feature value")
@pytest.mark.parametrize("gaps_in", ["train.arff", "test.arff"])
@pytest.mark.parametrize(
    ("rows", "gap"),
    [("1,0,5,0\n0,1,0,5\n", "1,0,5,?\n"), ("{0 1,2 5}\n{1 1,3 5}\n", "{0 1,2 5,3 ?}\n")],
)
def test_a_matrix_may_have_missing_values(run, rows, gap, gaps_in):
    for name in ("train.arff", "test.arff"):
        Path(name).write_text(ARFF + rows * 10 + gap * (name == gaps_in))
    assert run("fit train.arff --method plst --holdout 0 -o m.mlemb").status == 0
    predicted = [row["labels"] for row in run("predict m.mlemb test.arff --json").json["rows"]]
    assert predicted[:20] == [["a"], ["b"]] * 10
    assert len(predicted) == 20 + (gaps_in == "test.arff")


def test_a_model_of_a_matrix_takes_a_table(run):
    Path("train.arff").write_text(ARFF + "1,0,5,0\n0,1,0,5\n" * 10)
    assert run("fit train.arff --method plst --holdout 0 -o m.mlemb").status == 0
    Path("new.csv").write_text("name,y,x\nfirst,5,0\nsecond,0,5\n")
    assert run("predict m.mlemb new.csv --id name").out == "name,a,b\nfirst,0,1\nsecond,1,0\n"
    Path("new.csv").write_text("name,y\nfirst,5\nsecond,0\n")
    assert "lacks these columns of numbers: 'x'" in run("predict m.mlemb new.csv").error


def test_movies_beat_the_best_constant_prediction(run, shared_data):
    movies = pd.read_csv(shared_data / "formats" / "movies.csv", dtype=str, keep_default_na=False)
    movies = movies.sample(frac=1, random_state=0)
    movies[:750].to_csv("train.csv", index=False)
    movies[750:].to_csv("test.csv", index=False)
    assert run("fit train.csv --labels Genre --method plst --holdout 0 -o m.mlemb").status == 0
    loss = run("evaluate m.mlemb test.csv --json").json["costs"]["f1"]
    # Among sets of k labels, F1 is a sum over labels. So this is the best set for the test rows.
    truth = movies["Genre"][750:].str.get_dummies(",").to_numpy()
    sizes = truth.sum(1, keepdims=True)
    best = max(
        np.sort((2 * truth / (sizes + k)).mean(0))[-k:].sum() for k in range(1, truth.shape[1] + 1)
    )
    assert loss < 1 - best


def test_a_file_without_known_labels_can_only_be_predicted(run, shared_data):
    music, unknown = (shared_data / "formats" / f"Music{s}.arff" for s in ("", "_missing_classes"))
    assert "No label is known" in run("fit -o m.mlemb", unknown).error
    assert run("fit --method plst -o m.mlemb", music).status == 0
    assert len(run("predict m.mlemb --json", unknown).json["rows"]) == len(
        mlemb.data.load(unknown).Y
    )
    assert "No label is known" in run("evaluate m.mlemb", unknown).error


@pytest.mark.parametrize("command", ["fit a.csv -o m", "predict m a", "evaluate m a", "compare a"])
def test_a_missing_or_broken_plugin_is_one_line(run, tmp_path, command):
    (tmp_path / "broken.py").write_text("1 / 0")
    (tmp_path / "fine.py").write_text("")
    broken = run(f"{command} --plugin fine.py --plugin broken.py")
    assert "plug-in broken.py: ZeroDivisionError" in broken.error
    assert "plug-in absent.py: FileNotFoundError" in run(f"{command} --plugin absent.py").error
    assert "No module named 'absent'" in run(f"{command} --plugin absent").error


def test_unlabelled_rows_are_passed_over(run, pets):
    labels = pets["tags"].str.get_dummies().astype(float)
    labels[:10] = np.nan
    pets[["weight", "animal"]].join(labels).to_csv("some.csv", index=False)
    fit = "fit some.csv --labels last:3 --blank unknown --method plst --holdout 0 -o m --json"
    found = run(fit).json
    assert (found["n_rows"], found["n_unlabelled"]) == (50, 10)


def test_the_column_of_groups_is_not_needed_to_predict(run, pets):
    assert run("fit pets.csv --labels tags --method plst --groups animal -o m.mlemb").status == 0
    pets[["weight"]].to_csv("new.csv", index=False)
    rows = run("predict m.mlemb new.csv --json").json["rows"]
    assert ["big" in row["labels"] for row in rows] == pets["tags"].str.contains("big").tolist()


def test_the_time_limit_reaches_a_method_that_has_one(run, pets, monkeypatch):
    @dataclass
    class Hurried(BaseEstimator):
        time_limit: float | None = None

        def fit(self, X, y):
            raise ValueError(f"I have {self.time_limit} s.")

    monkeypatch.setitem(registry.METHODS, "hurried", registry.Entry("", "Hurried", cls=Hurried))
    fit = "fit pets.csv --labels tags -o m.mlemb --method"
    assert "I have 1.5 s." in run(fit, "hurried", "--time-limit", 1.5).error
    assert "I have None s." in run(fit, "hurried").error
    error = run(fit, "tsle", "--time-limit", 30).error
    assert error.startswith("mlemb: error: --time-limit is for ")
    assert error.endswith("hurried, not tsle.")


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
@pytest.mark.parametrize("old", [None, 0o666])
@pytest.mark.parametrize(("data", "widest"), [(0o600, 0o600), (0o440, 0o640), (0o666, 0o666)])
def test_a_model_is_no_more_open_than_its_training_file(run, pets, data, widest, old):
    usual, model = Path("pets.csv").stat().st_mode, Path("m.mlemb")
    Path("pets.csv").chmod(data)
    if old:
        model.touch()
        model.chmod(old)
    assert run("fit pets.csv --labels tags --method plst --holdout 0 -o m.mlemb").status == 0
    assert model.stat().st_mode & 0o777 == (old or usual) & widest


def test_a_model_of_an_export_predicts_the_tools_new_tasks(run):
    cases = Path(__file__).parents[1] / "data" / "cases"
    found = run("fit --method plst -o m --json", cases / "label_studio_min_fit.json").json
    used = {each["column"]: each["features"] > 0 for each in found["columns"]}
    assert (used.pop("text"), "lead_time" in used, any(used.values())) == (True, True, False)
    assert found["held_out"]["f1"] > found["held_out"]["baseline_f1"]
    path, model = cases / "label_studio_new_tasks.json", mlemb.load("m")
    rows = run("predict m --id id --json", path).json["rows"]
    assert [row["id"] for row in rows] == [{"id": "0"}, {"id": "1"}]
    assert "billing" in rows[0]["labels"]
    tasks = mlemb.data.load(path, like=model.layout_)
    assert model.predict(tasks.X, as_names=True) == [row["labels"] for row in rows]


def test_a_repeated_flag_adds_its_columns(run, pets):
    done = run("fit pets.csv --labels tags --method plst --drop id --drop weight -o m --json")
    assert [each["column"] for each in done.json["columns"] if each["features"]] == ["animal"]
