import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.stats import spearmanr
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import StandardScaler

from mlemb.features.scaling import Scaler
from mlemb.functional.sparse import SparseRows, to_dense

rng = np.random.default_rng(0)
MEASURED = rng.normal(size=(80, 5))
WORDS = rng.poisson(np.linspace(0.03, 0.2, 100), (80, 100)).astype(float)
TABLES = {"measured": MEASURED, "words": WORDS, "mixed": np.hstack([MEASURED[:, :2], WORDS])}
each_table = pytest.mark.parametrize("X", TABLES.values(), ids=TABLES)


def scaled(X, weights=None, queries=None):
    scaler = Scaler.fit(X, np.ones(X.shape[0]) if weights is None else weights)
    out = scaler.transform(X if queries is None else queries)
    assert out.dtype == np.float32
    return out.toarray() if sp.issparse(out) else out


def test_measurements_are_standardised_and_only_their_tails_are_clipped():
    found, z = scaled(MEASURED), StandardScaler().fit_transform(MEASURED)
    np.testing.assert_allclose(found[abs(z) < 1], z[abs(z) < 1], rtol=0.1)
    np.testing.assert_array_equal(found.argsort(0), z.argsort(0))
    assert abs(scaled(MEASURED, queries=1e30 * MEASURED)).max() < 20


@pytest.mark.parametrize(("unit", "origin"), [(1e-20, 0), (1e20, 0), (1, 1e9)])
def test_units_and_origins_of_measurements_do_not_matter(unit, origin):
    np.testing.assert_allclose(scaled(unit * MEASURED + origin), scaled(MEASURED), atol=1e-4)


def test_words_stay_sparse_in_rows_of_one_length_and_rare_ones_weigh_more():
    X = np.vstack([WORDS > 0, np.zeros(100)])
    assert sp.issparse(Scaler.fit(X, np.ones(81)).transform(X))
    found = scaled(X)
    np.testing.assert_array_equal(found != 0, X != 0)
    lengths = np.linalg.norm(found[:-1], axis=1)
    np.testing.assert_allclose(lengths, lengths[0], rtol=1e-5)
    seen, weights = X.any(0), scaled(X, queries=np.ones((1, 100)))[0]
    assert np.all(np.diff(weights[seen][np.argsort(X.sum(0)[seen])]) < 1e-6)


def test_measurements_among_words_are_standardised_as_they_are_alone():
    np.testing.assert_allclose(scaled(TABLES["mixed"])[:, :2], scaled(MEASURED[:, :2]), atol=1e-6)


@each_table
def test_the_container_does_not_matter_and_is_left_alone(X):
    for container in (sp.csr_array(X), sp.csr_matrix(X), X.astype(np.float32)):
        before = container.copy()
        np.testing.assert_allclose(scaled(container), scaled(X), atol=1e-5)
        assert (before != container).sum() == 0


@each_table
def test_a_weight_is_a_repetition(X):
    counts = 1 + np.arange(80) % 3
    repeated = scaled(np.repeat(X, counts, 0), queries=X)
    np.testing.assert_allclose(scaled(X, counts * 1.0), repeated, atol=1e-5)


@each_table
def test_a_column_that_was_always_zero_stays_silent(X):
    train, queries = (np.column_stack([X, np.full(80, value)]) for value in (0, 1e6))
    np.testing.assert_allclose(scaled(train, queries=queries), scaled(train), atol=1e-6)


def test_a_constant_measurement_stays_silent():
    assert not scaled(np.full((7, 1), 0.1), queries=np.array([[0.1], [5.0]])).any()


@each_table
@pytest.mark.parametrize("code", [-999999999.0, 1e30])
def test_one_wild_row_hardly_changes_the_others(X, code):
    X = np.tile(X, (3, 1))
    found = scaled(np.vstack([X, np.full(X.shape[1], code)]), queries=X)
    assert np.linalg.norm(found - scaled(X)) < 0.06 * np.linalg.norm(scaled(X))


def test_heavy_tails_go_by_rank():
    z = np.random.default_rng(1).normal(size=(500, 3))
    found = scaled(np.exp(2 * z))
    assert min(np.corrcoef(found[:, i], z[:, i])[0, 1] for i in range(3)) > 0.99


@pytest.mark.parametrize(
    "amounts", [rng.random(300), rng.integers(1, 500, 300), rng.lognormal(5, 1, 300)]
)
def test_sparse_amounts_keep_their_size(amounts):
    X = amounts[:, None] * np.eye(60)[np.random.default_rng(1).integers(0, 60, 300)]
    found = scaled(X)
    np.testing.assert_array_equal(found != 0, X != 0)
    assert spearmanr(found.sum(1), amounts).statistic > 0.99


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_tf_idf_is_words_and_an_amount_beside_it_is_not(norm):
    amount = np.where(np.arange(80) % 3, 0, np.arange(80) + 20.5)
    X = np.column_stack([TfidfTransformer(norm=norm).fit_transform(WORDS).toarray(), amount])
    assert np.flatnonzero(Scaler.fit(X, np.ones(80)).is_amount).tolist() == [100]


HEAVY = np.exp(2 * MEASURED)
EVERY_KIND = np.hstack([HEAVY[:, :2], MEASURED[:, 2:], 50 * HEAVY * (MEASURED > 1), WORDS])


@pytest.mark.parametrize("X", [*TABLES.values(), HEAVY, EVERY_KIND], ids=[*TABLES, "heavy", "all"])
def test_the_pure_function_scales_as_the_host_does(X):
    scaler = Scaler.fit(X, np.ones(80))
    queries = np.vstack([X, 0.7 * X, -X[:5], 1e30 * X[:5]]).astype(np.float32)
    for x in (queries, SparseRows.from_scipy(sp.csr_array(queries))):
        found = jax.jit(lambda scale, x: to_dense(scale(x)))(scaler.as_function(), x)
        np.testing.assert_allclose(found, scaled(X, queries=queries), rtol=1e-5, atol=1e-5)


def test_a_blank_row_is_flagged_unless_training_had_one():
    with pytest.warns(UserWarning, match=r"1 row\(s\) are blank, first row 1"):
        scaled(WORDS, queries=WORDS[:2] * [[1], [0]])
    assert not scaled(np.vstack([WORDS, np.zeros(100)]))[-1].any()


def test_the_far_tail_of_many_rows_stays_apart():
    X = np.exp(np.random.default_rng(1).normal(size=(20_000, 1)))
    assert np.all(np.diff(scaled(X, queries=np.array([[22.0], [30.0], [40.0]]))[:, 0]) > 0)
