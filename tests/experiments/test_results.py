"""Summaries, ranks and tables."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mlemb.experiments import Results
from mlemb.workflows import escaping, tables


def results_of(values, is_cost=True):
    """Results from an array indexed by data set, method, split and seed."""
    names = ["dataset", "method", "split", "seed"]
    index = pd.MultiIndex.from_product(map(range, values.shape), names=names)
    runs = pd.DataFrame({"test": values.ravel()}, index).reset_index()
    runs = runs.assign(method=runs["method"].map("abcd".__getitem__), metric="m", is_cost=is_cost)
    times = dict.fromkeys(["fit_seconds", "compile_seconds", "predict_seconds"], 1.0)
    return Results(runs.assign(validation=np.nan, expected=np.nan, **times))


def test_the_standard_error_is_over_splits():
    values = np.random.default_rng(0).random((1, 1, 5, 3))
    (cell,) = results_of(values).summary().itertuples()
    assert cell.mean == pytest.approx(values.mean())
    assert cell.standard_error == pytest.approx(stats.sem(values[0, 0].mean(1)))


def test_a_cell_with_failed_runs_says_so():
    table = results_of(np.array([0.1, np.nan, 0.3]).reshape(1, 1, 3, 1)).table("markdown")
    assert "| 0.200 ± 0.100 (1 of 3 failed) |" in table


@pytest.mark.parametrize("is_cost", [True, False])
def test_ranks_and_tests(is_cost):
    losses = np.random.default_rng(0).random((8, 3)) + np.array([[0.3, 0, 1]])
    ranking = results_of((losses if is_cost else -losses)[..., None, None], is_cost).ranks("m")
    ranks = stats.rankdata(losses, axis=1).mean(0)
    assert ranking.average_ranks.to_dict() == pytest.approx(dict(zip("abc", ranks, strict=True)))
    friedman = 12 * 8 / (3 * 4) * np.sum((ranks - 2) ** 2)
    assert ranking.friedman_p == pytest.approx(stats.chi2.sf(friedman, 2))
    # b beats c on all 8 sets, and the least of three p-values is tripled.
    pair = ranking.pairs.set_index(["better", "worse"]).loc["b", "c"]
    assert pair.tolist() == pytest.approx([2 / 2**8, 3 * 2 / 2**8])
    assert "0.023" in ranking.table()


def ranking_of(losses, **options):
    return results_of(losses[..., None, None]).ranks("m", **options)


def test_nemenyi_s_test_has_the_published_critical_difference():
    ranking = ranking_of(
        np.random.default_rng(0).random((14, 4)) + np.arange(4) / 4, test="nemenyi"
    )
    # Demšar (2006) tabulates q = 2.569 for four methods.
    difference = 2.569 * np.sqrt(4 * 5 / (6 * 14))
    assert ranking.critical_difference() == pytest.approx(difference, abs=1e-3)
    for (better, worse), p in ranking.corrected_p.items():
        gap = ranking.average_ranks[worse] - ranking.average_ranks[better]
        assert ranking.critical_difference(p) == pytest.approx(gap, abs=1e-4)
    with pytest.raises(ValueError, match="'wilcoxon' or 'nemenyi'"):
        ranking_of(np.eye(3), test="t")


def test_ties_are_split_and_not_dropped():
    gaps = np.r_[np.zeros(14), 1:7]
    (p,) = ranking_of(np.c_[np.zeros(20), gaps]).pairs["p"]
    # Half of the ties' ranks, 1 to 14, count against the better method.
    variance = 20 * 21 * 41 / 24 - (14**3 - 14) / 48
    assert p == pytest.approx(2 * stats.norm.cdf((105 / 2 - 20 * 21 / 4) / np.sqrt(variance)))


@pytest.mark.parametrize("test", ["wilcoxon", "nemenyi"])
@pytest.mark.parametrize("n_methods", [2, 4])
def test_the_caveat_comes_exactly_when_a_clean_sweep_is_not_significant(test, n_methods):
    for n in range(2, 10):
        ranking = ranking_of(np.outer(np.arange(1.0, n + 1), np.arange(n_methods)), test=test)
        too_few = ranking.corrected_p.min() >= 0.05
        assert ("no difference can be significant" in ranking.table()) == too_few
    assert not too_few


def test_equal_methods_do_not_differ_and_failed_sets_are_left_out():
    values = np.ones((4, 3, 2, 1))
    values[0, 0, 0] = np.nan
    ranking = results_of(values).ranks("m")
    assert (ranking.n_datasets, ranking.friedman_p, *ranking.pairs["holm_p"]) == (3, 1, 1, 1, 1)
    with pytest.raises(ValueError, match="two data sets"):
        results_of(values[:2]).ranks("m")


@pytest.mark.parametrize(
    ("format", "text", "expected"),
    [
        ("terminal", "\x1b[2Ja\u202eb é", r"\x1b[2Ja\u202eb é"),
        ("markdown", "<b>[a](b)|_c_ micro_f1", r"\<b\>\[a\](b)\|\_c\_ micro_f1"),
        ("markdown", "https://a www.b", r"https\://a www\.b"),
        ("latex", r"\input{a}_50%", r"\textbackslash{}input\{a\}\_50\%"),
        ("latex", "[1] ± &", r"{[}1{]} $\pm$ \&"),
        ("csv", " =cmd()", "' =cmd()"),
        ("csv", "-1+2", "'-1+2"),
        ("csv", "-1e-3", "-1e-3"),
    ],
)
def test_text_stays_text(format, text, expected):
    assert getattr(escaping, format)(text) == expected


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(st.characters() | st.sampled_from('|&,"\n\r\\=')))
def test_no_text_changes_the_shape_of_a_table(text):
    def written(format):
        return tables.render(["a", "b"], [[text, 1]], format)

    assert len(written("terminal").splitlines()) == 3
    for format, row, separator, count in [("markdown", 2, "|", 3), ("latex", 4, "&", 1)]:
        line = written(format).splitlines()[row]
        assert line.replace("\\\\", "").replace("\\" + separator, "").count(separator) == count
    assert list(csv.reader(io.StringIO(written("csv")))) == [["a", "b"], [escaping.csv(text), "1"]]


def test_wide_characters_line_up():
    lines = tables.render(["name", "n"], [["日本語", 1], ["abc", 10]]).splitlines()
    assert lines[2:] == ["日本語    1", "abc      10"]


@pytest.mark.parametrize("shape", [(1, 2, 1, 6), (1, 2, 6, 2)])
def test_paired_differences_are_those_of_scipy(shape):
    values = np.random.default_rng(0).random(shape)
    (found,) = results_of(values).differences("a", level=0.9).itertuples()
    first, second = values[0].mean(1 if shape[2] == 1 else 2)
    expected = stats.ttest_rel(second, first).confidence_interval(0.9)
    assert (found.method, found.pairs) == ("b", 6)
    assert (found.low, found.high) == pytest.approx(expected)
