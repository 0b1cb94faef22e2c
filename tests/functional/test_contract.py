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
import scipy.sparse as sp
import sklearn.metrics as sk
from jax.sharding import AxisType, Mesh, PartitionSpec
from scipy.spatial.distance import cdist
from scipy.special import expit

from mlemb import Rules, functional
from mlemb.functional import (
    costs,
    decoding,
    losses,
    metrics,
    neighbors,
    pooling,
    retrieval,
    sampling,
    sparse,
)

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
PROPENSITIES = np.linspace(0.2, 1, L)
CHANCES = rng.dirichlet(np.ones(N), 3).astype(np.float32)
KEY = jax.random.key(0)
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


def softmax_loss(y, s):
    false, cut = np.sum(np.exp(s) / PROPENSITIES, where=y == 0), np.exp(0.5)
    return np.log(1 + (false + cut / 4) / np.exp(s[y == 1])).sum() + np.log(1 + false / cut) / 4


def best_two(scores):
    return np.hstack([np.argsort(-scores)[:, :2], -np.sort(-scores)[:, :2]])


def sklearn_f1(y, p):
    return sk.f1_score(y, p, zero_division=1)


def micro_f1(y, p):
    return over_known(sklearn_f1)(y.ravel(), p.ravel())


def precision_at_2(y, s):
    return y[np.argsort(-s)[:2]].mean()


def average_precision(y, s):
    return np.mean([y[s >= score].mean() for score in s[y == 1]]) if y.any() else 1.0


def recall_at_2(y, s):
    return share(y[np.argsort(-s)[:2]].sum(), y.sum())


def covered(y, s):
    return sum(s >= s[y == 1].min()) if y.any() else 0


def pooled(function):
    return lambda y, s: over_known(function)(y.ravel(), s.ravel())


def mean_of_labels(function):
    return lambda y, s: mean_of_rows(function)(y.T, s.T)


def label_precision(y, s):
    return sk.average_precision_score(y, s) if y.any() else 0.0


def roc_area(y, s):
    return sk.roc_auc_score(y, s) if np.ptp(y) else 0.5


def propensity_precision(y, s):
    def precision(row, order):
        known = ~np.isnan(row)
        return np.mean((row / PROPENSITIES)[known][np.argsort(-order[known])[:2]])

    some = ~np.isnan(y).all(1)
    reached, best = (by_row(precision)(y[some], order[some]) for order in (s, y / PROPENSITIES))
    return reached.sum() / best.sum()


def propensities(y):
    c = (np.log(len(y)) - 1) * 2.5**0.55
    return 1 / (1 + c * np.exp(-0.55 * np.log(np.nansum(y, 0) + 1.5)))


def asymmetric(y, s):
    p, q = expit(s), np.maximum(expit(s) - 0.3, 0)
    return -np.nan_to_num(y * (1 - p) * np.log(p) + (1 - y) * q**0.5 * np.log(1 - q))


def focal(y, s):
    right = np.where(y == 1, expit(s), 1 - expit(s))
    return -np.nan_to_num((0.25 * y + 0.75 * (1 - y)) * (1 - right) ** 2 * np.log(right))


def sized(p):
    every = np.array(list(itertools.product([0, 1], repeat=L)))
    chances, sizes = np.where(every, p, 1 - p).prod(1), every.sum(1)[:, None] == np.arange(1, L + 1)
    return np.einsum("u,ul,us->ls", chances, every, sizes)


def least_cost(cost):
    """The best of all sets and its expected cost, where ``SETS`` have the given probabilities."""
    every = np.array(list(itertools.product([0.0, 1.0], repeat=L)))

    def best(chances):
        risks = chances @ by_pair(cost)(SETS, every)
        return np.append(every[risks.argmin()], risks.min())

    return by_row(best)


def marginals(chances):
    return chances @ SETS.astype(chances.dtype)


def by_size(chances):
    of_size = SETS[:, :, None] * (SETS.sum(1)[:, None, None] == np.arange(1, L + 1)[None, None])
    return jnp.tensordot(chances, of_size.astype(chances.dtype), 1)


def side_by_side(labels, values):
    return jnp.column_stack([labels.astype(values.dtype), values])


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
    reference: Callable | None
    labels: tuple[int, ...] = ()
    masked: bool = False
    weighted: bool = False
    # The arguments that every row is compared with.
    points: tuple[int, ...] = ()
    checks_shapes: bool = True
    gives_floats: bool = True
    # Many thresholds are equally good, so they are compared by what they let through.
    view: Callable = lambda result, *arguments: result

    def assert_agrees(self, result, arguments):
        # A random draw has no formula. It must only be the same however it is run.
        expected = None if self.reference else self.function(*arguments)
        arguments = [np.asarray(a, float) for a in arguments]
        result = self.view(np.asarray(result, float), *arguments)
        expected = np.asarray(self.reference(*arguments) if self.reference else expected, float)
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)


def reconciled(p):
    pair = [p[:2].mean()] * 2 if p[0] > p[1] else p[:2]
    return [*pair, *p[2:4] / max(p[2:4].sum(), 1), p[4]]


def price_of_a_miss(y, p):
    best = max(micro_f1(y, p >= cut) for cut in p.flat)
    return (1 - best / 2) / y.sum(1).mean()


def on_labels(name, function, reference):
    points = (1,) if "matrix" in name else ()
    return Case(name, function, (TRUTH, GUESS), reference, (0, 1), masked=True, points=points)


def metric(name, reference, output=GUESS, **options):
    function = partial(getattr(metrics, name), **options)
    which = (0, 1) if output is GUESS else (0,)
    return Case(f"metrics.{name}", function, (TRUTH, output), reference, which, True, True)


def threshold(name, reference):
    function, arguments = getattr(decoding, name), (TRUTH, SCORES)
    return Case(
        f"decoding.{name}", function, arguments, reference, (0,), True, True, view=lowest_above
    )


def decoder(name, function, cost):
    def decode(chances):
        return side_by_side(*function(chances))

    reference = least_cost(COSTS[cost][1])
    return Case(f"decoding.{name}", decode, (CHANCES,), reference, checks_shapes=False)


def loss(name, reference, **options):
    function = partial(getattr(losses, name), **options)
    return Case(f"losses.{name}", function, (TRUTH, SCORES), reference, (0,), masked=True)


def search(name, function):
    def found(a, b):
        distances, indices = function(a, b, k=2)
        return side_by_side(indices, distances)

    def nearest(a, b):
        return np.hstack([np.argsort(cdist(a, b))[:, :2], np.sort(cdist(a, b))[:, :2]])

    return Case(f"neighbors.{name}", found, (X, OTHER_X), nearest, points=(1,))


def draw(name, function):
    options = {"checks_shapes": False, "gives_floats": False}
    return Case(f"sampling.{name}", function, (CHANCES[0],), None, **options)


def negatives_of_label_1(z, v):
    truth = jnp.broadcast_to(jnp.array([1, -1]), (z.shape[0], 2))
    return side_by_side(*retrieval.hard_negatives(truth, z, v, k=2))


def thin(values):
    return sparse.SparseRows(jnp.arange(values.shape[0])[:, None] % L, values, 40)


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
        points=(1,),
    ),
    Case(
        "losses.max_margin",
        losses.max_margin,
        (Z, OTHER_Z, normal(N, 2, D), abs(normal(N, 2))),
        by_row(hinge),
    ),
    loss("pairwise_exponential", by_row(exponential)),
    loss("asymmetric", asymmetric, gamma_positive=1, gamma_negative=0.5, margin=0.3),
    loss("focal", focal, alpha=0.25),
    loss(
        "positive_only",
        lambda y, s: (
            -np.nan_to_num(y * np.log(0.4 * expit(s)) + (1 - y) * np.log(1 - 0.4 * expit(s)))
        ),
        observed=0.4,
    ),
    Case(
        "decoding.by_size", decoding.by_size, (expit(SCORES),), by_row(sized), checks_shapes=False
    ),
    loss(
        "sampled_softmax",
        by_row(softmax_loss),
        chances=PROPENSITIES.tolist(),
        threshold=0.5,
        threshold_weight=0.25,
    ),
    Case(
        "retrieval.top_labels",
        lambda z, v: side_by_side(*retrieval.top_labels(z, v, k=2, block_size=3)),
        (Z, V),
        lambda z, v: best_two(z @ v.T),
    ),
    Case(
        "retrieval.hard_negatives",
        negatives_of_label_1,
        (Z, V),
        lambda z, v: best_two(np.where(np.arange(L) == 1, -np.inf, z @ v.T)),
    ),
    draw("sample_labels", lambda p: sampling.sample_labels(KEY, p[None] > 0, n_labels=9, size=4)),
    Case(
        "sampling.pool_chances",
        partial(sampling.pool_chances, n_rows=2, fill=0.25),
        (CHANCES[0],),
        lambda f: f + (1 - f) * (f + (1 - f) / 4),
        checks_shapes=False,
    ),
    Case(
        "neighbors.squared_distances",
        neighbors.squared_distances,
        (Z, OTHER_Z),
        partial(cdist, metric="sqeuclidean"),
        points=(1,),
    ),
    search("nearest_neighbors", neighbors.nearest_neighbors),
    search("approximate_neighbors", partial(neighbors.approximate_neighbors, KEY)),
    draw("sample_rows", partial(sampling.sample_rows, KEY, size=4)),
    draw("sample_pairs", lambda weights: jnp.stack(sampling.sample_pairs(KEY, weights, size=2))),
    decoder("best_for_hamming", lambda c: decoding.best_for_hamming(marginals(c)), "hamming"),
    decoder(
        "best_for_prices",
        lambda c: decoding.best_for_prices(COSTS["Prices"][0], marginals(c)),
        "Prices",
    ),
    decoder("best_for_rank", lambda c: decoding.best_for_rank(by_size(c)), "rank"),
    decoder("best_for_fbeta", lambda c: decoding.best_for_fbeta(by_size(c), beta=2), "FBeta"),
    decoder("search", jax.vmap(partial(decoding.search, lopsided, SETS == 1)), "get"),
    Case(
        "decoding.nearest_candidate",
        decoding.nearest_candidate,
        (Z, OTHER_Z, SETS),
        lambda z, codes, sets: sets[cdist(z, codes).argmin(1)],
        labels=(2,),
        points=(1, 2),
        gives_floats=False,
    ),
    Case(
        "decoding.candidate_margins",
        decoding.candidate_margins,
        (Z, OTHER_Z, SETS),
        margins,
        labels=(2,),
        points=(1, 2),
    ),
    Case(
        "decoding.reconcile",
        partial(decoding.reconcile, rules=Rules([(0, 1)], [(2, 3)])),
        (expit(SCORES),),
        by_row(reconciled),
        checks_shapes=False,
    ),
    Case(
        "decoding.prices_for_f1",
        lambda y, p, **options: decoding.prices_for_f1(y, p, shrinkage=0, **options).false_negative,
        (TRUTH, expit(SCORES)),
        price_of_a_miss,
        labels=(0,),
        weighted=True,
    ),
    Case(
        "decoding.top_k",
        partial(decoding.top_k, k=2),
        (SCORES,),
        by_row(lambda s: s >= sorted(s)[-2]),
        checks_shapes=False,
        gives_floats=False,
    ),
    threshold("micro_f1_threshold", best_cut),
    threshold("macro_f1_thresholds", lambda y, s: by_row(best_cut)(y.T, s.T)),
    metric("mean_cost", mean_of_rows(rank_loss), cost="rank"),
    metric("micro_f1", micro_f1),
    metric("macro_f1", lambda y, p: mean_of_rows(sklearn_f1)(y.T, p.T), zero_division=1.0),
    metric("example_f1", mean_of_rows(sklearn_f1)),
    metric("precision_at_k", mean_of_rows(precision_at_2), SCORES, k=2),
    metric("ndcg_at_k", mean_of_rows(lambda y, s: sk.ndcg_score([y], [s], k=3)), SCORES, k=3),
    metric("label_ranking_average_precision", mean_of_rows(average_precision), SCORES.round()),
    metric("recall_at_k", mean_of_rows(recall_at_2), SCORES, k=2),
    metric("one_error", mean_of_rows(lambda y, s: 1 - y[s.argmax()]), SCORES),
    metric("coverage", mean_of_rows(covered), SCORES.round()),
    metric(
        "propensity_precision_at_k", propensity_precision, SCORES, k=2, propensities=PROPENSITIES
    ),
    metric("mean_average_precision", mean_of_labels(label_precision), SCORES.round()),
    metric("micro_average_precision", pooled(label_precision), SCORES.round()),
    metric("macro_roc_auc", mean_of_labels(roc_area), SCORES.round(), zero_division=0.5),
    metric("micro_roc_auc", pooled(sk.roc_auc_score), SCORES.round(), zero_division=0.5),
    Case(
        "metrics.label_propensities",
        metrics.label_propensities,
        (TRUTH,),
        propensities,
        labels=(0,),
        checks_shapes=False,
    ),
    Case(
        "sparse.SparseRows",
        lambda x, w: sparse.matmul(thin(x), w),
        (X[:, :1], normal(40, D)),
        lambda x, w: x * w[np.arange(N) % L],
        checks_shapes=False,
    ),
    Case("sparse.matmul", sparse.matmul, (X, V), np.matmul),
    Case("sparse.to_dense", sparse.to_dense, (TRUTH,), np.array, (0,), checks_shapes=False),
]


def each(condition=lambda case: True):
    return pytest.mark.parametrize("case", list(filter(condition, CASES)), ids=lambda c: c.name)


def test_every_public_function_is_covered():
    modules = {name: getattr(functional, name) for name in functional.__all__}
    public = {f"{name}.{member}" for name, module in modules.items() for member in module.__all__}
    missing = public - {case.name.partition("-")[0] for case in CASES}
    assert missing == {"costs.Cost", "neighbors.Neighbors", "retrieval.Ranking"}


@each()
def test_agrees_with_its_reference_eagerly(case):
    with jax.debug_nans(True), jax.numpy_dtype_promotion("strict"):
        case.assert_agrees(case.function(*case.arguments), case.arguments)


@each()
def test_agrees_under_jit_and_vmap_and_has_finite_gradients_on_degenerate_input(case):
    def total(arguments):
        result = case.function(*arguments)
        return jnp.sum(result, dtype=float), result

    # JAX cannot differentiate a loop whose length depends on the data.
    loops = case.name in ("decoding.search", "neighbors.approximate_neighbors")
    stacked = [np.stack([a, a[::-1], np.zeros_like(a), np.ones_like(a)]) for a in case.arguments]
    program = jax.jit(jax.vmap(total if loops else jax.grad(total, has_aux=True)))
    gradients, results = jax.device_get(program(stacked))
    for i in (0, 1):
        case.assert_agrees(results[i], [a[i] for a in stacked])
    if not loops:
        chex.assert_tree_all_finite((gradients, results))


@each()
def test_keeps_to_jax_s_strictest_settings_and_to_the_dtype(case):
    def dtype_for(floats, labels):
        kinds = [labels if i in case.labels else floats for i in range(len(case.arguments))]
        given = map(jax.ShapeDtypeStruct, map(np.shape, case.arguments), kinds)
        return jax.eval_shape(lambda *a: case.function(*a), *given).dtype

    with jax.numpy_dtype_promotion("strict"):
        with jax.checking_leaks():
            found = [dtype_for(jnp.float32, np.int32)]
        found += [dtype_for(jnp.bfloat16, jnp.bfloat16)]
        with jax.enable_x64(True):
            found += [dtype_for(jnp.float64, bool)]
    half = jnp.float32 if case.name.startswith("metrics") else jnp.bfloat16
    if case.gives_floats:
        assert found == [jnp.float32, half, jnp.float64]
    else:
        assert not any(jnp.issubdtype(dtype, jnp.floating) for dtype in found)


@each()
def test_runs_inside_shard_map_whichever_argument_is_split(case):
    mesh, split = Mesh(jax.devices()[:1], "rows"), PartitionSpec("rows")
    shape = jax.eval_shape(lambda *a: case.function(*a), *case.arguments).shape
    for which in range(len(case.arguments)):
        specs = tuple(split if i == which else PartitionSpec() for i in range(len(case.arguments)))
        mapped = jax.shard_map(
            lambda *a: case.function(*a)[None], mesh=mesh, in_specs=specs, out_specs=split
        )
        assert jax.eval_shape(mapped, *case.arguments).shape == (1, *shape)


@each()
def test_runs_on_an_explicit_mesh_and_leaves_rows_split(case):
    shape = jax.eval_shape(lambda *a: case.function(*a), *case.arguments).shape
    n, found = len(case.arguments[0]), []
    with jax.set_mesh(jax.make_mesh((1,), ("rows",), (AxisType.Explicit,))):
        specs = [PartitionSpec("rows" if len(a) == n else None) for a in case.arguments]
        given = map(jax.device_put, case.arguments, specs)
        jax.eval_shape(lambda *a: found.append(jax.typeof(case.function(*a))), *given)
    assert found[0].shape == shape
    if shape[:1] == (n,):
        assert found[0].sharding.spec[0] == "rows"


# These draw from all their rows, or build an index for a known number of them.
@each(lambda case: not case.name.startswith(("sampling.sample", "neighbors.approximate")))
def test_exports_with_a_symbolic_number_of_rows(case):
    (n,), size = jax.export.symbolic_shape("n"), len(case.arguments[0])
    given = []
    for i, a in enumerate(case.arguments):
        rows = n if len(a) == size and i not in case.points else len(a)
        given.append(jax.ShapeDtypeStruct((rows, *a.shape[1:]), a.dtype))
    exported = jax.export.export(jax.jit(lambda *a: case.function(*a)))(*given)
    case.assert_agrees(exported.call(*case.arguments), case.arguments)


@each(lambda case: case.labels)
def test_takes_bool_and_integer_labels(case):
    for dtype in (bool, np.int8):
        cast = [a.astype(dtype) if i in case.labels else a for i, a in enumerate(case.arguments)]
        case.assert_agrees(case.function(*cast), case.arguments)


@each(lambda case: case.labels and not case.name.startswith(("pooling", "sparse")))
@pytest.mark.parametrize("form", [lambda y: 2 * y - 1, sp.csr_array], ids=["signs", "sparse"])
def test_takes_labels_as_signs_or_as_a_sparse_matrix(case, form):
    given = [form(a) if i in case.labels else a for i, a in enumerate(case.arguments)]
    case.assert_agrees(case.function(*given), case.arguments)


@each(lambda case: case.checks_shapes)
def test_refuses_a_shape_that_would_only_broadcast(case):
    first, *others = case.arguments
    with pytest.raises(AssertionError, match="Chex"):
        case.function(first[:, :1], *others)


@each(lambda case: case.masked)
def test_leaves_out_labels_that_are_masked_or_nan(case):
    truth, other = case.arguments
    holed = np.where(KNOWN, truth, np.nan)
    with jax.debug_nans(True), jax.numpy_dtype_promotion("strict"):
        case.assert_agrees(case.function(holed, other), (holed, other))
    for hidden in (1 - truth, -1):
        result = case.function(np.where(KNOWN, truth, hidden), other, where=KNOWN)
        case.assert_agrees(result, (holed, other))


@each(lambda case: case.weighted)
def test_a_weight_is_a_repetition(case):
    repeated = [np.repeat(a, WEIGHTS, 0) for a in case.arguments]
    case.assert_agrees(case.function(*case.arguments, sample_weight=WEIGHTS), repeated)
    with pytest.raises(AssertionError, match="Chex"):
        case.function(*case.arguments, sample_weight=WEIGHTS[:1])


EXACT = (
    "Prices",
    "stress_matrix",
    "squared_distances",
    "nearest_",
    "candidate_margins",
    "retrieval",
)


@each(lambda case: case.name != "costs.Prices" and any(word in case.name for word in EXACT))
def test_asks_a_gpu_for_the_highest_precision(case, assert_highest_precision):
    assert_highest_precision(case.function, *case.arguments)
