"""``mlemb compare``, as a user meets it."""

import io
import json
from functools import partial

import pandas as pd
import pytest

KNN = "sklearn.neighbors.KNeighborsClassifier"
TREE = "sklearn.tree.DecisionTreeClassifier"


@pytest.fixture
def compare(run):
    return partial(run, "compare --store store --splits 100-101")


def test_the_table_goes_to_stdout_and_progress_to_stderr(compare):
    status, table, progress = compare("digits", "--methods", f"plst,{KNN}")
    header, _, *rows = table.splitlines()
    assert (status, header.split()[:4]) == (0, ["dataset", "method", "hamming", "f1"])
    assert [row.split()[1] for row in rows] == ["plst", "KNeighborsClassifier"]
    assert "4/4" in progress
    assert compare("digits", "--methods", f"plst,{KNN}", "--quiet") == (0, table, "")


def test_json_csv_and_the_output_file_agree(compare):
    arguments = ["digits", "--methods", KNN, "--set", "n_neighbors=1", "--output", "runs.csv"]
    printed = json.loads(compare(*arguments, "--json")[1], parse_constant=pytest.fail)
    table = pd.read_csv(io.StringIO(compare(*arguments, "--format", "csv")[1]))
    means = pd.read_csv("runs.csv").groupby("metric", sort=False)["test"].mean()
    assert [cell["mean"] for cell in printed["summary"]] == pytest.approx(list(table["mean"]))
    assert list(means) == pytest.approx(list(table["mean"]), abs=1e-5)


def test_a_config_is_narrowed_and_ranked_and_its_text_stays_text(compare, tmp_path):
    (tmp_path / "e.toml").write_text(f"""
        datasets = ["digits", {{ source = "digits", name = "=few", top_labels = 3 }}, "absent.csv"]
        methods = [{{ estimator = "{KNN}", label = "a\\u001b[2J" }}, "{TREE}", "tsle"]
    """)
    kept = ["--datasets", "digits,=few", "--methods", "a\x1b[2J,decisiontreeclassifier"]
    status, table, progress = compare("e.toml", *kept, "--ranks", "--output", "runs.csv")
    assert (status, table.count("over 2 data sets")) == (0, 2)
    assert "\x1b[2J" not in table + progress
    assert set(pd.read_csv("runs.csv")["dataset"]) == {"digits", "'=few"}
    ranks = json.loads(compare("e.toml", *kept, "--ranks", "--json")[1])["ranks"]
    assert sum(ranks["f1"]["average_ranks"].values()) == 3


def test_a_failed_method_leaves_the_others_and_sets_the_status(compare):
    status, table, errors = compare("digits", "--quiet", "--methods", f"{KNN},sklearn.svm.SVC")
    assert (status, table.count("failed"), table.count("±")) == (1, 2, 2)
    assert errors.startswith("mlemb: SVC on digits: 2 failed.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("digts", "did you mean 'digits'"),
        ("absent.toml", "absent.toml"),
        ("digits e.toml", "A config names its own data"),
        ("digits --methods fable", "Unknown method"),
        ("digits --methods ,", "not empty"),
        ("digits --methods sklearn.svm.SVC", "Every run failed"),
        ("digits --costs f", "Unknown cost"),
        ("digits --splits 4-1", "such as 0-4"),
        ("digits --folds 1", "n_folds must be"),
        ("digits --protocol half", "protocol must be"),
        ("digits --set rate=1", "None of the methods has"),
        ("digits --set learning_rate=-1", "above 0"),
        ("digits --batch-size 0", "at least 1"),
        ("digits --ranks", "at least two"),
        ("digits --output absent/runs.csv", "no folder"),
    ],
)
def test_a_mistake_is_one_line(compare, arguments, message):
    status, output, errors = compare("--quiet", *arguments.split())
    assert status != 0
    assert output == ""
    assert len(errors.splitlines()) == 1
    assert message in errors


def test_the_output_is_never_an_input(compare, pets):
    assert "overwrite" in compare("pets.csv", "--output", "./pets.csv").error


def test_columns_can_be_left_out(compare, pets):
    def cost(*options):
        found = compare("pets.csv", "--labels", "tags", "--methods", TREE, "--json", *options)
        return found.json["summary"][0]["mean"]

    assert cost() == 0 < cost("--drop", "animal") == cost("--columns", "id,weight")
