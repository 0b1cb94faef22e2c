"""Exports predict as their models do, from arrays and from raw rows."""

import csv
import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mlemb
from mlemb import cli, serving
from mlemb.exporting import operations

QUICK = {"n_steps": 30, "validation_fraction": 0.0, "verbose": False, "random_state": 0}
RELEASED = Path(__file__).parents[1] / "persistence" / "released" / "19c3088"
NAMES = ["red", "round", "ripe"]


@pytest.fixture(scope="module")
def arrays():
    """200 training rows with their labels, and 1,000 new ones."""
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(1200, 3))
    X = np.float32((np.tile(causes, 3) + rng.normal(size=(1200, 9)) + 5) * np.logspace(-2, 3, 9))
    return X[:200], pd.DataFrame(causes[:200] > 0, columns=NAMES), X[200:]


@pytest.fixture(scope="module")
def blend(arrays):
    return mlemb.MinCostClassifier(verbose=False, random_state=0).fit(*arrays[:2])


@pytest.fixture(scope="module")
def linear(arrays):
    return mlemb.PLST().fit(pd.DataFrame(arrays[0], columns=[*"abcdefghi"]), arrays[1])


@pytest.fixture(scope="module")
def table():
    """A column of each kind, as a European spreadsheet writes it."""
    rng, n = np.random.default_rng(0), 260
    red, round_, ripe = rng.random((3, n)) < 0.5
    filler = ["".join(letters) for letters in rng.choice([*"abcdefgh"], (300, 6))]

    def noisy(cause):
        return cause ^ (rng.random(n) < 0.2)

    notes = [" ".join(rng.choice(filler, size)) for size in rng.choice([3, 8, 200], n)]
    return pd.DataFrame(
        {
            "weight": [f"{w:.2f}".replace(".", ",") for w in 3 * red + rng.normal(9, 2, n)],
            "stamp": np.char.mod("%d", 1_700_000_000 + 20 * ripe + rng.integers(0, 30, n)),
            "picked": [f"{13 + d % 15}.{3 + d % 7}.2021" for d in rng.integers(0, 999, n)],
            "grade": np.where(noisy(round_), "1", "2"),
            "colour": np.where(noisy(red), "Crimson", rng.choice(["green", "blue"], n)),
            "sold in": np.where(noisy(ripe), "Oslo|Rome", rng.choice(["Rome", "Bern|Oslo", ""], n)),
            "spectrum": [str(v.round(2).tolist()) for v in rng.normal(size=(n, 3)) + red[:, None]],
            "note": np.char.add(np.where(noisy(round_), "Kugel 丸い ", "flat "), notes),
            "tags": [",".join(np.array(NAMES)[row]) for row in np.c_[red, round_, ripe]],
        }
    )


def assert_agree(found, expected):
    assert np.mean((found == expected).all(1)) >= 0.995
    assert len(np.unique(found, axis=0)) > 1


def run(path, X):
    return onnxruntime.InferenceSession(path).run(None, {"features": X})


@pytest.mark.parametrize("cost", ["f1", "jaccard"])
def test_a_blend_decides_for_the_chosen_cost_at_any_batch_size(blend, arrays, cost, tmp_path):
    path, X = tmp_path / "m.onnx", arrays[2]
    assert mlemb.export(blend, path, cost=cost) == [*tmp_path.iterdir()] == [path]
    labels, p = run(path, X)
    assert_agree(labels, blend.predict(X, cost))
    assert np.quantile(np.abs(p - blend.predict_proba(X)), 0.995) < 1e-4
    np.testing.assert_array_equal(run(path, X[7:8])[1], p[7:8])


def test_an_export_holds_nothing_that_the_model_file_lacks(blend, tmp_path):
    mlemb.save(blend, tmp_path / "m.mlemb")
    mlemb.export(blend, tmp_path / "fresh.onnx")
    mlemb.export(mlemb.load(tmp_path / "m.mlemb"), tmp_path / "loaded.onnx")
    assert (tmp_path / "fresh.onnx").read_bytes() == (tmp_path / "loaded.onnx").read_bytes()


@pytest.mark.parametrize(
    "model",
    [
        mlemb.FaCLE(hidden=(8,), feature_hidden=(8,), n_components=4, **QUICK),
        mlemb.TSLE(hidden=(8,), rules=mlemb.Rules(implies=[("ripe", "red")]), **QUICK),
    ],
    ids=["facle", "tsle with rules"],
)
@pytest.mark.filterwarnings("ignore:.* break a rule")
def test_an_embedding_method(model, arrays, tmp_path):
    mlemb.export(model.fit(*arrays[:2]), tmp_path / "m.onnx")
    labels, scores = run(tmp_path / "m.onnx", arrays[2])
    assert_agree(labels, model.predict(arrays[2]))
    np.testing.assert_allclose(scores, model.decision_function(arrays[2]), atol=1e-3)


def test_the_top_k_of_a_dual_encoder_on_raw_text(table, tmp_path):
    texts, tags = (
        table["note"].tolist(),
        [cell.split(",") if cell else [] for cell in table["tags"]],
    )
    model = mlemb.DualEncoder(n_components=8, **QUICK).fit(texts[:200], tags[:200])
    mlemb.export(model, tmp_path / "m.onnx", top_k=2)
    served, (indices, scores) = serving.Model(tmp_path / "m.onnx"), model.top_k(texts, 2)
    found = served.outputs(texts)
    np.testing.assert_array_equal(found["indices"], indices)
    np.testing.assert_allclose([*found.values()][1], scores, atol=1e-4)
    for own, names, best in zip(
        served.predict(texts), model.predict(texts, as_names=True), indices, strict=True
    ):
        assert own == [name for name in model.label_names_[best] if name in names]


@pytest.mark.filterwarnings("ignore:.* were cut there")
@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_pretrained_text_model(table, tiny_bert, fine_tune, tmp_path):
    texts, Y = table["note"].tolist(), table["tags"].str.get_dummies(",")
    members = None if fine_tune else ["linear"]
    model = mlemb.MinCostClassifier(
        "hamming", members=members, text_model=tiny_bert, fine_tune=fine_tune, verbose=False
    )
    mlemb.export(model.set_params(random_state=0).fit(texts[:200], Y[:200]), tmp_path / "m.onnx")
    served, new = serving.Model(tmp_path / "m.onnx"), [*texts[200:], "flat"]
    assert "token_ids" in served.encode(new)
    found = served.outputs(new)["probabilities"]
    np.testing.assert_allclose(found, model.predict_proba(new), atol=1e-4)


@pytest.fixture(scope="module")
def exported_table(table, tmp_path_factory):
    """The folder of a blend that the commands fitted and exported, and of rows with blanks."""
    folder, new = tmp_path_factory.mktemp("table"), table[200:].copy()
    new.iloc[:5, 0], new.iloc[3:8, 4], new.iloc[9, 7] = "n/a", "", ""
    table[:200].to_csv(folder / "old.csv", sep=";", index=False)
    new.iloc[:, ::-1].to_csv(folder / "new.csv", sep=";", index=False)
    kinds = {"grade": "category", "stamp": "number", "note": "text"}
    mlemb.workflows.fit(folder / "old.csv", folder / "m.mlemb", labels="tags", kinds=kinds)
    (folder / "m.mlemb").chmod(0o600)
    files = [str(folder / "m.mlemb"), "-o", str(folder / "m.onnx")]
    assert cli.main(["export", *files, "--cost", "hamming"]) == 0
    return folder


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter=";"))


SERVICE = """
import csv, json, sys
sys.modules.update(dict.fromkeys("mlemb jax sklearn scipy pandas lightgbm dateutil onnx".split()))
sys.path.insert(0, sys.argv[1])
from mlemb_serving import Model
rows = list(csv.DictReader(open(sys.argv[1] + "/new.csv", encoding="utf-8"), delimiter=";"))
model = Model(sys.argv[1] + "/m.onnx")
print(json.dumps([model.predict(rows), model.outputs(rows)["probabilities"].tolist()]))
"""


def test_a_service_without_mlemb_goes_from_raw_cells_to_names(exported_table, table, start):
    """One test, since each worker that took a part of it would fit and export again."""
    output, errors = start("-c", SERVICE, exported_table).communicate()
    assert not errors
    names, p = json.loads(output)
    model = mlemb.load(exported_table / "m.mlemb")
    layout = mlemb.persistence.read_metadata(exported_table / "m.mlemb")["layout"]
    X = model[0].transform(mlemb.data.load(exported_table / "new.csv", like=layout).X)
    assert {column.kind for column in model[0].columns_} == {
        *("number", "date", "category", "list", "vector", "text")
    }
    np.testing.assert_allclose(p, model[-1].predict_proba(X), atol=1e-3)
    labels = np.array(layout["label_names"])
    assert names == [labels[row == 1].tolist() for row in model[-1].predict(X, "hamming")]

    served, row = serving.Model(exported_table / "m.onnx"), read(exported_table / "new.csv")[20]
    assert_names_are_found_as_the_reader_finds_them(served, row)
    assert_bad_rows_are_refused(served, row)
    assert_it_is_as_private_as_the_model(exported_table, table)


def assert_names_are_found_as_the_reader_finds_them(model, row):
    rows = [row, {"id": 1, "data": row}, {f"{name.upper()} ": cell for name, cell in row.items()}]
    first, *others = model.outputs(iter(rows))["probabilities"]
    np.testing.assert_array_equal(others, [first] * 2)


def assert_bad_rows_are_refused(model, row):
    assert model.predict([]) == []
    for rows, message in [
        ([row | {"weight": "heavy"}], "'heavy' in column 'weight' is not a number"),
        ([{"weight": "1"}], "lacks columns .*'colour'"),
        (["a title"], "must be a dict"),
        (row, "a list of rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(rows)


def assert_it_is_as_private_as_the_model(folder, table):
    content = (folder / "m.onnx").read_bytes()
    assert not [word for word in " ".join(table["note"]).split()[:50] if word.encode() in content]
    assert str(folder).encode() not in content
    if os.name == "posix":
        assert (folder / "m.onnx").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("separator", "plain", "unclear"), [(";", "3,250", "3.250"), (",", "3.250", "3,250")]
)
def test_a_decimal_mark_that_training_never_showed(tmp_path, separator, plain, unclear):
    table = pd.DataFrame({"kg": np.arange(60) % 9, "heavy": np.arange(60) % 9 > 4})
    table.to_csv(tmp_path / "old.csv", sep=separator, index=False)
    mlemb.workflows.fit(tmp_path / "old.csv", tmp_path / "m", labels="heavy", method="plst")
    mlemb.workflows.export(tmp_path / "m", tmp_path / "m.onnx")
    model = serving.Model(tmp_path / "m.onnx")
    assert model.predict([{"kg": kg} for kg in (plain, "7,5", "7.5")]) == [[], *[["heavy"]] * 2]
    with pytest.raises(ValueError, match="decimal mark or thousands"):
        model.predict([{"kg": unclear}])


def test_an_arff_file_keeps_its_column_names(tmp_path):
    rows = "".join(f"{i % 9},{int(i % 9 > 4)}\n" for i in range(60))
    (tmp_path / "a.arff").write_text(
        f"@relation r\n@attribute kg real\n@attribute y {{0,1}}\n@data\n{rows}"
    )
    mlemb.workflows.fit(tmp_path / "a.arff", tmp_path / "m", labels="y", method="plst")
    mlemb.workflows.export(tmp_path / "m", tmp_path / "m.onnx")
    assert serving.Model(tmp_path / "m.onnx").predict([{"kg": 8}, [1]]) == [["y"], []]


def test_words_of_a_table_and_stablehlo(table, tmp_path):
    X, tags = table[["colour", "note"]], [cell.split(",") if cell else [] for cell in table["tags"]]
    model = make_pipeline(mlemb.TableEncoder({"note": "text"}), mlemb.PLST()).fit(X, tags)
    mlemb.export(model, tmp_path / "m.stablehlo")
    exported = jax.export.deserialize(bytearray((tmp_path / "m.stablehlo").read_bytes()))
    assert exported.platforms == ("cpu", "cuda", "tpu")
    about = json.loads(
        bytes(exported.call(np.zeros((1, *exported.in_avals[0].shape[1:]), "f"))[-1])
    )
    assert (about["label_names"], about["column_names"]) == (sorted(NAMES), ["colour", "note"])
    labels = exported.call(*serving.Encoder(about)(X.to_dict("records")).values())[0]
    assert_agree(np.asarray(labels), model.predict(X))


def test_a_model_of_arrays_has_one_input_and_its_names(linear, arrays, tmp_path):
    mlemb.export(linear, tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    served = serving.Model(tmp_path / "m.onnx")
    (taken,) = served.session.get_inputs()
    assert (taken.type, taken.shape, served.labels) == ("tensor(float)", ["batch", 9], NAMES)
    new = pd.DataFrame(arrays[2], columns=[*"abcdefghi"])
    assert served.predict(arrays[2]) == linear.predict(new, as_names=True)
    assert served.predict(new.iloc[:, ::-1].to_dict("records")) == served.predict(arrays[2])
    with pytest.raises(ValueError, match="missing"):
        served.predict(arrays[2] * np.nan)


def test_a_wrong_translation_is_caught_and_the_old_file_stays(linear, tmp_path, monkeypatch):
    (path := tmp_path / "m.onnx").write_bytes(b"old")
    monkeypatch.setitem(operations.RULES, "sub", operations.RULES["add"])
    with pytest.raises(ValueError, match=r"PLST: the export differs from it on \d+ of 100"):
        mlemb.export(linear, path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_what_cannot_be_exported_is_named(linear, blend, arrays, tmp_path):
    def cost(truth, predicted):
        return jnp.arctan(jnp.sum(truth != predicted) * 1.0)

    own = mlemb.MinCostClassifier(members={"mine": Ridge()}, verbose=False).fit(*arrays[:2])
    for model, name, options, message in [
        (own, "m.onnx", {}, "the member 'mine'"),
        (make_pipeline(StandardScaler(), linear), "m.onnx", {}, "StandardScaler"),
        (mlemb.Triage(linear), "m.onnx", {}, "Triage"),
        (mlemb.load(RELEASED / "tickets-mincost.mlemb"), "m.onnx", {}, "Fit it again"),
        (mlemb.PLST(), "m.onnx", {}, "not fitted"),
        (blend, "m.onnx", {"cost": cost}, "operation 'atan'"),
        (mlemb.PLST().fit(arrays[0] + [1.7e9] * 9, arrays[1]), "m.onnx", {}, "float32"),
        (linear, "m.onnx", {"cost": "f1"}, "cannot weigh costs"),
        (linear, "m.onnx", {"top_k": 0}, "top_k"),
        (linear, "m.mlemb", {}, r"ends in \.onnx"),
    ]:
        with pytest.raises(ValueError, match=message):
            mlemb.export(model, tmp_path / name, **options)
    assert not [*tmp_path.iterdir()]
