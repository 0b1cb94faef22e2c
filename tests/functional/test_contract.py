"""Every primitive against a literal float64 reference, and against the function contract."""

import dataclasses
import itertools
from collections.abc import Callable
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.metrics as sk
from scipy.spatial.distance import cdist

from mlemb import functional
from mlemb.functional import costs, decoding, losses, metrics, neighbors, pooling, sparse

N, L, D = 6, 5, 3
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def labels(*rows):
    return np.array([[int(bit) for bit in row] for row in rows], np.float32)


TRUTH = labels("00000", "00000", "11111", "10100", "01110", "10001")
GUESS = labels("00000", "01000", "11011", "10100", "00011", "00000")
SETS = labels("00000", "01000", "11010", "10100", "00011", "11111")
KNOWN = labels("11111", "10110", "01101", "11010", "00000", "10011") == 1
WEIGHTS = np.array([2, 1, 0, 3, 1, 2])
SCORES, X, OTHER_X = normal(N, L), normal(N, L), normal(N, L)
Z, OTHER_Z, V, A = normal(N, D), normal(N, D), normal(L, D), normal(L, D)
ALARM, MISS = np.arange(1.0, L + 1), 2.5


def share(part, whole):
    return part / whole if whole else 0.0


def f_loss(y, p, beta=1.0):
    whole = beta**2 * y.sum() + p.sum()
    return 1 - (1 + beta**2) * (y @ p) / whole if whole else 0.0


def rank_loss(y, p):
    pairs = list(itertools.product(p[y == 1], p[y == 0]))
    return share(sum((up < down) + (up == down) / 2 for up, down in pairs), len(pairs))


def lopsided(y, p):
    return (y * (1 - p)).sum() ** 2 + ((1 - y) * p).sum()


def over_known(cost):
    """A cost of two vectors, on the entries whose truth is not NaN."""
    return lambda y, p: cost(y[~np.isnan(y)], p[~np.isnan(y)])


def price(y, p):
    return sum(ALARM[(y == 0) & (p == 1)]) + MISS * sum((y == 1) & (p == 0))


COSTS = {
    "hamming": (costs.hamming, over_known(lambda y, p: share(sum(y != p), len(y)))),
    "f1": (costs.f1, over_known(f_loss)),
    "FBeta": (costs.FBeta(2.0), over_known(partial(f_loss, beta=2.0))),
    "jaccard": (costs.jaccard, over_known(lambda y, p: share(sum(y != p), sum(y + p > 0)))),
    "rank": (costs.rank, over_known(rank_loss)),
    "subset": (costs.subset, over_known(lambda y, p: float(any(y != p)))),
    "Prices": (costs.Prices(ALARM, MISS), price),
    "get": (costs.get(lopsided), over_known(lopsided)),
}


def by_row(function):
    return lambda *arrays: np.array([function(*row) for row in zip(*arrays, strict=True)])


def by_pair(function):
    return lambda a, b: np.array([[function(i, j) for j in b] for i in a])


def mean_of_rows(function):
    """The mean of a function over the rows in which any label is known."""

    def mean(y, output):
        some = ~np.isnan(y).all(1)
        return by_row(over_known(function))(y[some], output[some]).mean()

    return mean


def pool(x, v):
    pairs = itertools.combinations(range(len(v)), 2)
    return sum(np.outer(x[:, j] * x[:, k], v[j] * v[k]) for j, k in pairs)


def hinge(x, y, others, margins):
    gaps = [sum((x - y) ** 2) - sum((x - o) ** 2) + m for o, m in zip(others, margins, strict=True)]
    return max(0, *gaps)


def exponential(y, s):
    terms = [np.exp(down - up) for up in s[y == 1] for down in s[y == 0]]
    return share(sum(terms), len(terms))


def sklearn_f1(y, p):
    return sk.f1_score(y, p, zero_division=1)


def micro_f1(y, p):
    return over_known(sklearn_f1)(y.ravel(), p.ravel())


def precision_at_2(y, s):
    return y[np.argsort(-s)[:2]].mean()


def average_precision(y, s):
    return np.mean([y[s >= score].mean() for score in s[y == 1]]) if y.any() else 1.0


def best_cut(y, s):
    """The highest of the cuts with the best F1, as the lowest score that is above it."""
    y, s = y[~np.isnan(y)], s[~np.isnan(y)]
    cuts = [np.inf, *sorted(s, reverse=True)]
    return max(cuts, key=lambda cut: round(share(2 * y @ (s >= cut), sum(y + (s >= cut))), 9))


def lowest_above(threshold, y, s):
    counted = ~np.isnan(y) & (s > threshold)
    return np.where(counted, s, np.inf).min(0 if np.ndim(threshold) else None)


def margins(z, codes, sets):
    squares = cdist(z, codes, "sqeuclidean")
    return np.array([[d[has == 0].min() - d[has == 1].min() for has in sets.T] for d in squares])


@dataclasses.dataclass
class Case:
    """A primitive, its arguments, and a reference that reads NaN in the truth as unknown."""

    name: str
    function: Callable
    arguments: tuple
    reference: Callable
    labels: tuple[int, ...] = ()
    masked: bool = False
    weighted: bool = False
    checks_shapes: bool = True
    # Many thresholds are equally good, so they are compared by what they let through.
    view: Callable = lambda result, *arguments: result

    def assert_agrees(self, result, arguments):
        arguments = [np.asarray(a, float) for a in arguments]
        result = self.view(np.asarray(result, float), *arguments)
        expected = np.asarray(self.reference(*arguments), float)
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)


def on_labels(name, function, reference):
    return Case(name, function, (TRUTH, GUESS), reference, (0, 1), masked=True)


def metric(name, reference, output=GUESS, **options):
    function = partial(getattr(metrics, name), **options)
    which = (0, 1) if output is GUESS else (0,)
    return Case(f"metrics.{name}", function, (TRUTH, output), reference, which, True, True)


def threshold(name, reference):
    function, arguments = getattr(decoding, name), (TRUTH, SCORES)
    return Case(
        f"decoding.{name}", function, arguments, reference, (0,), True, True, view=lowest_above
    )


CASES = [
    *(on_labels(f"costs.{name}", cost, by_row(one)) for name, (cost, one) in COSTS.items()),
    *(
        on_labels(f"costs.cost_matrix-{name}", partial(costs.cost_matrix, cost), by_pair(one))
        for name, (cost, one) in COSTS.items()
    ),
    Case("pooling.factorization_pool", pooling.factorization_pool, (X, V), pool),
    Case(
        "pooling.factorization_layer",
        pooling.factorization_layer,
        (X, V, A),
        lambda x, v, a: x @ a + pool(x, v),
    ),
    Case(
        "pooling.factorization_layer-binary",
        partial(pooling.factorization_layer, binary=True),
        (TRUTH, V, A),
        lambda x, v, a: x @ a + pool(x, v),
        labels=(0,),
    ),
    Case(
        "losses.stress",
        losses.stress,
        (Z, OTHER_Z, abs(normal(N))),
        by_row(lambda a, b, target: (np.linalg.norm(a - b) - target) ** 2),
    ),
    Case(
        "losses.stress_matrix",
        losses.stress_matrix,
        (Z, OTHER_Z, abs(normal(N, N))),
        lambda a, b, target: (cdist(a, b) - target) ** 2,
    ),
    Case(
        "losses.max_margin",
        losses.max_margin,
        (Z, OTHER_Z, normal(N, 2, D), abs(normal(N, 2))),
        by_row(hinge),
    ),
    Case(
        "losses.pairwise_exponential",
        losses.pairwise_exponential,
        (TRUTH, SCORES),
        by_row(exponential),
        labels=(0,),
        masked=True,
    ),
    Case(
        "neighbors.squared_distances",
        neighbors.squared_distances,
        (Z, OTHER_Z),
        partial(cdist, metric="sqeuclidean"),
    ),
    Case(
        "neighbors.nearest_neighbors",
        lambda a, b: jnp.hstack(neighbors.nearest_neighbors(a, b, k=2)),
        (X, OTHER_X),
        lambda a, b: np.hstack([np.sort(cdist(a, b))[:, :2], np.argsort(cdist(a, b))[:, :2]]),
    ),
    Case(
        "decoding.nearest_candidate",
        decoding.nearest_candidate,
        (Z, OTHER_Z, SETS),
        lambda z, codes, sets: sets[cdist(z, codes).argmin(1)],
        labels=(2,),
    ),
    Case(
        "decoding.candidate_margins",
        decoding.candidate_margins,
        (Z, OTHER_Z, SETS),
        margins,
        labels=(2,),
    ),
    Case(
        "decoding.top_k",
        partial(decoding.top_k, k=2),
        (SCORES,),
        by_row(lambda s: s >= sorted(s)[-2]),
        checks_shapes=False,
    ),
    threshold("micro_f1_threshold", best_cut),
    threshold("macro_f1_thresholds", lambda y, s: by_row(best_cut)(y.T, s.T)),
    metric("mean_cost", mean_of_rows(rank_loss), cost="rank"),
    metric("micro_f1", micro_f1),
    metric("macro_f1", lambda y, p: mean_of_rows(sklearn_f1)(y.T, p.T)),
    metric("example_f1", mean_of_rows(sklearn_f1)),
    metric("precision_at_k", mean_of_rows(precision_at_2), SCORES, k=2),
    metric("ndcg_at_k", mean_of_rows(lambda y, s: sk.ndcg_score([y], [s], k=3)), SCORES, k=3),
    metric("label_ranking_average_precision", mean_of_rows(average_precision), SCORES.round()),
    Case("sparse.matmul", sparse.matmul, (X, V), np.matmul),
    Case("sparse.to_dense", sparse.to_dense, (TRUTH,), np.array, (0,), checks_shapes=False),
]

# Types, and random draws, which have no single right value.
TESTED_APART = {
    "costs.Cost",
    "neighbors.Neighbors",
    "neighbors.approximate_neighbors",
    "sampling.sample_pairs",
    "sampling.sample_rows",
    "sparse.SparseRows",
}


def each(condition=lambda case: True):
    return pytest.mark.parametrize("case", list(filter(condition, CASES)), ids=lambda c: c.name)


def test_every_public_name_is_covered(request):
    modules = {name: getattr(functional, name) for name in functional.__all__}
    public = {f"{name}.{member}" for name, module in modules.items() for member in module.__all__}
    missing = public - {case.name.partition("-")[0] for case in CASES}
    others = [path for path in request.path.parent.rglob("test_*.py") if path != request.path]
    text = "".join(path.read_text("utf-8") for path in others)
    assert {name for name in missing if name.partition(".")[2] not in text} == set()
    assert {name for name in missing if not name.startswith("decoding.")} == TESTED_APART


@each()
def test_agrees_with_its_reference_eagerly_and_under_jit_and_vmap(case):
    case.assert_agrees(case.function(*case.arguments), case.arguments)
    case.assert_agrees(jax.jit(lambda *a: case.function(*a))(*case.arguments), case.arguments)
    other = [a[::-1] for a in case.arguments]
    stacked = [np.stack(pair) for pair in zip(case.arguments, other, strict=True)]
    first, second = np.asarray(jax.jit(jax.vmap(case.function))(*stacked))
    case.assert_agrees(first, case.arguments)
    case.assert_agrees(second, other)


@each()
def test_values_and_gradients_are_finite_on_degenerate_input(case):
    def total(arguments):
        return jnp.sum(case.function(*arguments), dtype=float)

    value_and_grad = jax.jit(jax.value_and_grad(total))
    for fill in (np.zeros_like, np.ones_like, np.copy):
        chex.assert_tree_all_finite(
            jax.device_get(value_and_grad([fill(a) for a in case.arguments]))
        )


@each(lambda case: case.labels)
def test_takes_bool_and_integer_labels(case):
    for dtype in (bool, np.int8):
        cast = [a.astype(dtype) if i in case.labels else a for i, a in enumerate(case.arguments)]
        case.assert_agrees(case.function(*cast), case.arguments)


@each(lambda case: case.checks_shapes)
def test_refuses_a_shape_that_would_only_broadcast(case):
    first, *others = case.arguments
    with pytest.raises(AssertionError, match="Chex"):
        case.function(first[:, :1], *others)


@each(lambda case: case.masked)
def test_leaves_out_labels_that_are_masked_or_nan(case):
    truth, other = case.arguments
    holed = np.where(KNOWN, truth, np.nan)
    case.assert_agrees(case.function(holed, other), (holed, other))
    for hidden in (truth, 1 - truth):
        result = case.function(np.where(KNOWN, truth, hidden), other, where=KNOWN)
        case.assert_agrees(result, (holed, other))


@each(lambda case: case.weighted)
def test_a_weight_is_a_repetition(case):
    repeated = [np.repeat(a, WEIGHTS, 0) for a in case.arguments]
    case.assert_agrees(case.function(*case.arguments, sample_weight=WEIGHTS), repeated)
    with pytest.raises(AssertionError, match="Chex"):
        case.function(*case.arguments, sample_weight=WEIGHTS[:1])


EXACT = ("Prices", "stress_matrix", "squared_distances", "nearest_", "candidate_margins")


@each(lambda case: case.name != "costs.Prices" and any(word in case.name for word in EXACT))
def test_asks_a_gpu_for_the_highest_precision(case, assert_highest_precision):
    assert_highest_precision(case.function, *case.arguments)
