"""A default file gives no training row and no rare cell away."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline

import mlemb
from mlemb.features.scaling import Scaler
from mlemb.members import Sample
from mlemb.members.landmarks import basis_of
from mlemb.persistence import arrays
from mlemb.training.data import as_labels

N, rng = 201, np.random.default_rng(0)
NUMBERS = np.column_stack([rng.normal(50, 9, (N, 7)), rng.lognormal(8, 2, N)])
SECRETS = [f"zq{number}x" for number in rng.integers(10**11, 10**12, 67)]
TABLE = (
    pd.DataFrame(NUMBERS)
    .add_prefix("n")
    .assign(
        card=np.repeat(SECRETS, 3),
        city=["atlantis", *["oslo", "rome"] * 100],
        notes=[f"call {SECRETS[i % 67]} about order {i % 5}" for i in range(N)],
    )
)
Y = NUMBERS[:, :3] > 50
SETTINGS = {"random_state": 0, "verbose": False}
MODELS = {
    "mincost": mlemb.MinCostClassifier(**SETTINGS),
    "facle": mlemb.FaCLE(n_steps=20, **SETTINGS),
    "tsle": mlemb.TSLE(n_steps=20, **SETTINGS),
    "dual": mlemb.DualEncoder(n_steps=20, **SETTINGS),
}


def contents(model, path):
    """A file's text, and its arrays of floats."""
    mlemb.save(model, path)
    with zipfile.ZipFile(path) as file:
        found = [arrays.from_bytes(file.read(n)) for n in file.namelist() if n.endswith(".npy")]
        return file.read("model.json").decode(), [a for a in found if a.dtype.kind == "f"]


def rows_rebuilt(stored, rows):
    """How many rows some stored vector is far nearer to than any other row is."""
    vectors = [a.reshape(-1, rows.shape[1]) for a in stored if a.shape[-1:] == rows.shape[1:]]
    nearest = cdist(rows, np.vstack(vectors)).min(1)
    return np.sum(nearest < 0.2 * np.sort(cdist(rows, rows), 1)[:, 1])


@pytest.mark.parametrize("name", MODELS)
def test_no_row_and_no_rare_cell_can_be_read(name, tmp_path):
    model = make_pipeline(mlemb.TableEncoder(), MODELS[name]).fit(TABLE, Y)
    text, stored = contents(model, tmp_path / "m")
    assert [word for word in [*SECRETS, "atlantis", "oslo"] if word in text] == ["oslo"]
    assert not any(repr(float(cell))[:9] in text for cell in NUMBERS.flat)
    exact = np.concatenate([a.ravel() for a in stored if a.dtype == float])
    assert not np.isin(NUMBERS, exact).any()
    X = model[0].transform(TABLE)
    scaled = Scaler.fit(X, np.ones(N)).transform(X)
    assert rows_rebuilt(stored, scaled.toarray() if sp.issparse(scaled) else scaled) == 0
    loaded = mlemb.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict(TABLE), model.predict(TABLE))
    assert "city=atlantis" in model[0].get_feature_names_out()


def test_keeping_rows_is_a_choice(tmp_path):
    for keep, rebuilt in ((False, 0), (True, N)):
        model = mlemb.MinCostClassifier(members=["kernel"], keep_rows=keep, **SETTINGS)
        stored = contents(model.fit(NUMBERS, Y), tmp_path / str(keep))[1]
        assert rows_rebuilt(stored, model.scaler_.transform(NUMBERS)) == rebuilt
    clems = mlemb.CLEMS(regressor="kernel_ridge_on_rows", random_state=0).fit(NUMBERS, Y)
    assert rows_rebuilt(contents(clems, tmp_path / "c")[1], clems.scaler_.transform(NUMBERS)) == N
    pd.testing.assert_frame_equal(
        mlemb.load(tmp_path / "True").label_issues(), model.label_issues()
    )
    with pytest.raises(ValueError, match="keep_rows=True"):
        mlemb.load(tmp_path / "False").label_issues()


def landmarks(X):
    return as_labels(basis_of(Sample(X, None, np.ones(X.shape[0]), None), False).points)


def test_landmarks_mix_three_distinct_rows_and_lack_rare_columns():
    words = np.hstack([np.repeat(np.eye(9), 12, 0), np.eye(108)])
    points = landmarks(sp.csr_array(words))
    assert not points[:, 9:].any()
    np.testing.assert_allclose(points[:, :9].sum(0), 12 / 3, atol=0.2)
    repeated = np.tile(NUMBERS[:30], (3, 1))
    points = landmarks(repeated)
    assert rows_rebuilt([points], NUMBERS[:30]) <= 1


def test_the_few_odd_cells_of_a_column_cannot_be_worked_out(tmp_path):
    odd = np.arange(N) == 7
    table = TABLE[["n0"]].assign(debt=48213.77 * odd, dose=np.where(odd, "12.5 methadone", None))
    encoder = mlemb.TableEncoder().fit(table)
    assert encoder.report()["kind"].tolist() == ["number", "category", "category"]
    assert "methadone" not in contents(encoder, tmp_path / "m")[0]
    scaler = Scaler.fit(48213.77 * odd[:, None], np.ones(N))
    assert (scaler.mean[0], np.log2(scaler.factor[0]) % 1) == (0, 0)
