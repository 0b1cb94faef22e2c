"""Thousands of labels, which stay sparse from the fit to the score."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.metrics import f1_score

import mlemb
from mlemb.blend import plan
from mlemb.estimators import label_checks


def tagged(n, n_used, n_labels, seed):
    """Each label that occurs has three columns of its own, and a row has two labels."""
    rng = np.random.default_rng(seed)
    Y = sp.lil_array((n, n_labels), dtype=np.int8)
    Y[np.arange(n)[:, None], rng.integers(n_used, size=(n, 2))] = 1
    X = np.repeat(Y[:, :n_used].toarray(), 3, 1) * (rng.random((n, 3 * n_used)) < 0.9)
    return sp.csr_array(X + (rng.random(X.shape) < 0.01), dtype=float), Y.tocsr()


def fit(X, y, sample_weight=None, **settings):
    return mlemb.MinCostClassifier(random_state=0, **settings).fit(X, y, sample_weight)


@pytest.mark.parametrize(
    ("shape", "is_sparse"),
    [((2049, 16_384), True), ((2048, 16_384), False), ((40_000, 1024), False)],
)
def test_from_which_size_the_labels_stay_sparse(shape, is_sparse):
    labels = label_checks.check_labels(sp.eye_array(*shape, dtype=bool), sparse=True)
    assert sp.issparse(labels) == is_sparse


def test_other_methods_refuse_labels_that_would_not_fit():
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="100,000 rows of 30,000 labels"):
            mlemb.TSLE().fit(np.ones((100_000, 1)), sp.eye_array(100_000, 30_000))
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


class TestWithALowerLimit:
    """Here 30 labels count as very many, which keeps the fits short."""

    X, Y = tagged(400, 24, 30, 0)
    X_new, Y_new = tagged(20, 24, 30, 1)

    @pytest.fixture(autouse=True)
    def _limit(self, monkeypatch):
        monkeypatch.setattr(plan, "MANY_LABELS", 16)
        monkeypatch.setattr(plan, "MANY_CELLS", 0)

    def test_a_sparse_matrix_from_the_fit_to_the_file(self, tmp_path):
        model = fit(self.X, self.Y)
        assert list(model.members_.index) == ["dual", "index"]
        predicted = model.predict(self.X_new, as_sparse=True)
        assert f1_score(self.Y_new, predicted, average="samples") > 0.95
        np.testing.assert_array_equal(predicted.toarray(), model.predict(self.X_new))
        mlemb.save(model, tmp_path / "model")
        both = model, mlemb.load(tmp_path / "model")
        np.testing.assert_array_equal(*(each.predict_proba(self.X_new) for each in both))

    def test_the_form_of_the_labels_does_not_matter(self):
        table = pd.DataFrame.sparse.from_spmatrix(self.Y)
        first, *others = (
            fit(self.X, y, members=["forest"]).predict_proba(self.X_new)
            for y in (self.Y, self.Y.tocoo(), self.Y.toarray().astype(np.float16), table)
        )
        for each in others:
            np.testing.assert_array_equal(each, first)

    @pytest.mark.parametrize("value", [2, 0.5])
    def test_a_value_that_is_no_label_is_named(self, value):
        Y = self.Y.astype(float).tolil()
        Y[7, 29] = value
        with pytest.raises(ValueError, match="row 7, column 29"):
            fit(self.X, Y)

    def test_dense_features_have_a_forest_beside_the_encoder(self):
        rng = np.random.default_rng(0)
        X, X_new = (a + 0.1 * rng.standard_normal(a.shape) for a in (self.X, self.X_new))
        model = fit(X, self.Y)
        assert list(model.members_.index) == ["dual", "forest"]
        expected = f1_score(self.Y_new, model.predict(X_new), average="samples")
        assert model.score(X_new, self.Y_new) == pytest.approx(expected)
        assert expected > 0.9

    def test_a_row_without_weight_teaches_nothing(self):
        X, Y = sp.vstack([self.X, self.X[:50]]), sp.vstack([self.Y, self.Y[50:100]])
        weighted = fit(X, Y, np.arange(450) < 400, members=["forest"])
        alone = fit(self.X, self.Y, members=["forest"])
        np.testing.assert_array_equal(*(m.predict_proba(self.X_new) for m in (weighted, alone)))

    def test_rules_hold_and_the_rows_that_break_them_are_counted(self):
        given = self.Y.toarray()
        broken = np.sum(given[:, 0] > given[:, 1])
        with pytest.warns(UserWarning, match=f"^{broken} of 400 training rows break"):
            model = fit(self.X, self.Y, members=["forest"], rules=mlemb.Rules([(0, 1)]))
        predicted = model.predict(self.X[given[:, 0] == 1][:20], as_sparse=True).toarray()
        assert predicted[:, 0].any()
        assert (predicted[:, 0] <= predicted[:, 1]).all()
