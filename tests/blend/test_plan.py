"""The plan: its members, its folds, and what a time limit takes away."""

import itertools

import numpy as np
import pytest

from mlemb.blend import timing
from mlemb.blend.plan import Size, make_plan
from mlemb.members import Sample

TABLE = Size(n_rows=20_000, n_labels=20, n_columns=100, n_entries=100)
TEXTS = Size(20_000, 20, 0, 0, n_characters=80, has_text=True, has_names=True)


def rows(n, groups=None):
    return Sample(None, None, np.ones(n), np.arange(n), groups)


@pytest.mark.parametrize(
    ("size", "members"),
    [
        (TABLE, "kernel network boosting forest"),
        (TEXTS, "ngrams mentions keywords"),
        (TEXTS._replace(n_labels=500), "dual index names"),
        (TEXTS._replace(n_labels=500, has_unknown=True), "ngrams mentions keywords"),
        (TABLE._replace(n_labels=5000), "dual forest"),
        (TABLE._replace(n_rows=900, n_labels=5000), "kernel network boosting forest"),
        (TABLE._replace(n_rows=900, n_labels=5000, n_entries=5), "dual index"),
    ],
)
def test_the_members_follow_the_data_and_the_plan_says_so(size, members):
    plan = make_plan(size)
    assert plan.members == tuple(members.split())
    assert f"{size.n_labels:,} labels" in repr(plan)


@pytest.mark.parametrize("groups", [None, np.arange(600) % 7])
def test_of_few_rows_each_is_held_out_once_with_its_group(groups):
    folds = make_plan(TABLE._replace(n_rows=600)).folds(rows(600, groups), 0)
    assert set(folds) == {0, 1, 2, 3}
    assert groups is None or len(set(zip(groups, folds, strict=True))) == 7


@pytest.mark.parametrize(("n", "n_labels"), itertools.product([900, 50_000, 10**6], [5, 200, 5000]))
def test_the_folds_have_the_size_that_the_plan_shows(n, n_labels):
    plan = make_plan(TABLE._replace(n_rows=n, n_labels=n_labels))
    folds = plan.folds(rows(n), 0)
    assert folds.max() + 1 == plan.n_folds
    assert np.sum(folds >= 0) == pytest.approx(plan.n_calibration_rows, rel=0.1)
    assert min(n, 1024) <= plan.n_calibration_rows <= 20_000


@pytest.mark.parametrize("size", [TABLE, TEXTS, TEXTS._replace(n_labels=500)])
def test_less_time_gives_a_quicker_plan(size, monkeypatch):
    monkeypatch.setattr(timing, "speed", lambda: 1.0)
    whole = timing.estimate(make_plan(size), size)
    plans = [make_plan(size, seconds=share * whole) for share in (2, 0.8, 0.6)]
    with pytest.warns(UserWarning, match="time_limit cannot be kept"):
        plans.append(make_plan(size, seconds=1e-3))
    times = [timing.estimate(plan, size) for plan in plans]
    assert whole == times[0] > times[1] >= times[2] > times[3]
    assert times[2] <= 0.6 * whole
    assert "a sample of the rows" in repr(plans[3])


def test_without_a_limit_the_machine_plays_no_part(monkeypatch):
    monkeypatch.setattr(timing, "speed", lambda: 1e-6)
    assert make_plan(TABLE).n_rows == 20_000
    with pytest.warns(UserWarning, match="time_limit"):
        assert make_plan(TABLE, ["forest", "linear"], seconds=60).members == ("forest", "linear")
