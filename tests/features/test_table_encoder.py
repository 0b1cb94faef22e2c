import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import mlemb
from mlemb import TableEncoder

N = 60
RNG = np.random.default_rng(0)
WORDS = [f"{a}{b}" for a in ("ba", "ko", "mi", "su", "te", "vo") for b in "lmnrst"]
DAYS = pd.Series(pd.date_range("2020-01-01 08:30", periods=N, freq="173h"))


def phrases(length, joiner=" "):
    return [joiner.join(RNG.choice(WORDS, length, replace=False)) for _ in range(N)]


def cycle(*values):
    return [values[i % len(values)] for i in range(N)]


def encoded(column, later=None, **settings):
    encoder = TableEncoder(sparse_output=False, **settings).fit(pd.DataFrame({"c": column}))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* blank in every column")
        values = encoder.transform(pd.DataFrame({"c": column if later is None else later}))
    return pd.DataFrame(values, columns=encoder.get_feature_names_out())


@estimator_checks.parametrize_with_checks([TableEncoder()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_scikit_learn_checks_of_feature_names(check):
    check("TableEncoder", TableEncoder())


KINDS = [
    ("number", "weight", RNG.normal(size=N)),
    ("number", "votes", RNG.choice(10**6, N, replace=False)),
    ("number", "year", cycle(1999, 2004, 2010)),
    ("number", "paid", cycle(True, False, None)),
    ("number", "nullable", pd.array(cycle(1, 2, None), "Int64")),
    ("number", "only given or not", cycle(1.0, None)),
    ("number", "wait", DAYS - DAYS[0]),
    ("number", "as text", [f"{i / 7:.2f}" for i in range(N)]),
    ("number", "a stray word", ["unknown", *map(str, range(1, N))]),
    ("identifier", "Rank", RNG.permutation(80)[:N] + 1),
    ("identifier", "orderId", RNG.choice(10**9, N, replace=False)),
    ("identifier", "invoice no.", RNG.choice(10**9, N, replace=False)),
    ("identifier", "sku", [f"AB-{i:03}-XY" for i in range(N)]),
    ("identifier", "account", [f"{i:05}" for i in range(N)]),
    ("category", "shop_id", cycle(17, 4, 23)),
    ("category", "zip", cycle("90210", "10001")),
    ("category", "release", cycle("1.2.3", "1.10.0")),
    ("category", "answer", cycle("I do not agree at all", "I agree with this entirely")),
    ("category", "grade", pd.Categorical(cycle(1, 2, 3))),
    ("category", "director", phrases(2)[:30] + phrases(2)[:10] * 3),
    ("list", "cast", phrases(3, ", ")),
    ("list", "pipes", cycle("a", "b", "a|c", "c", None)),
    ("list", "printed", [str(text.split()) for text in phrases(2)]),
    ("list", "objects", [text.split() for text in phrases(2)]),
    ("text", "title", phrases(2)),
    ("text", "plot", [f"{a}, {b}." for a, b in zip(phrases(6), phrases(7), strict=True)]),
    ("text", "chinese", [f"这部电影很好看{chr(0x4E00 + i)}" for i in range(N)]),
    ("date", "stamp", DAYS),
    ("date", "month", DAYS.dt.strftime("%Y-%m")),
    ("constant", "same", cycle("Yes", " yes")),
    ("constant", "blank", cycle(None)),
    ("constant", "nan", cycle(np.nan)),
]


@pytest.mark.parametrize(("kind", "name", "column"), KINDS, ids=[case[1] for case in KINDS])
def test_a_column_is_taken_for_what_it_holds(kind, name, column):
    encoder = TableEncoder().fit(pd.DataFrame({name: column, "other": cycle(0.5, 1.5)}))
    report = encoder.report()
    assert report.loc[0, ["column", "kind"]].tolist() == [name, kind]
    assert report["features"].sum() == len(encoder.get_feature_names_out())


def test_a_row_is_encoded_alike_in_any_company_and_column_order():
    table = pd.DataFrame({name: column for _, name, column in KINDS}).drop(columns="a stray word")
    encoder = TableEncoder().fit(table[:45])
    whole = encoder.transform(table)
    assert sp.issparse(whole)
    assert np.isfinite(whole.data).all()
    later = table.iloc[[50, 2], ::-1].drop(columns=["Rank", "same"]).rename(columns=str.upper)
    assert np.array_equal(
        encoder.transform(later.assign(new=1)).toarray(), whole[[50, 2]].toarray()
    )


@pytest.mark.filterwarnings("ignore:.* blank in every column")
def test_a_missing_number_is_the_mean_of_the_ten_middle_ones():
    X = np.append(np.arange(30.0) ** 2, np.nan)[:, None]
    expected = np.c_[[*X[:30, 0], np.mean(X[10:20])], np.eye(31)[30]]
    np.testing.assert_allclose(TableEncoder().fit_transform(X), expected)


def test_text_gets_the_tf_idf_of_scikit_learn():
    texts = [f"{a.title()}! {b}" for a, b in zip(phrases(4), phrases(4), strict=True)]
    reference = TfidfVectorizer(min_df=2, sublinear_tf=True).fit(texts[:30])
    ours = encoded(texts[:30], [*texts, None])
    names = [f"c:{word}" for word in reference.get_feature_names_out()]
    assert sorted(ours) == names
    # A word without a feature may fall into a rare one's bucket.
    words = [w for w in " ".join(texts).split() if w.lower().strip("!") in reference.vocabulary_]
    ours = encoded(texts[:30], [" ".join(words), None])[names]
    np.testing.assert_allclose(ours, reference.transform([" ".join(words), ""]).toarray())


def test_categories_ignore_case_spacing_and_number_type():
    ours = encoded(["New York", "new  york ", 7, None], ["NEW YORK", 7.0, "7", "", "Rome"])
    assert list(ours) == ["c (missing)", "c=7", "c=new york"]
    assert ours.to_numpy().tolist() == [[0, 0, 1], [0, 1, 0], [0, 1, 0], [1, 0, 0], [0, 0, 0]]


def test_rare_and_unseen_categories_share_a_feature():
    ours = encoded([*WORDS, *["a"] * 9, "b", "b"], ["a", "b", WORDS[0], "new"], max_features=1)
    assert ours.to_dict("list") == {"c=a": [1, 0, 0, 0], "c (other)": [0, 1, 1, 1]}


def test_a_list_may_come_in_any_form():
    ours = encoded(cycle("Ann Lee, Bo", "Bo"), ["bo,ann lee", ["Bo"], "['Ann Lee', 'Cy']", None])
    assert ours.to_dict("list") == {"c=ann lee": [1, 0, 1, 0], "c=bo": [1, 1, 0, 0]}


@pytest.mark.parametrize(
    "style",
    [
        "%Y-%m-%dT%H:%M:%S+02:00",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y, %H:%M",
        "%B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_dates_are_read_however_they_are_written(style):
    ours = encoded(DAYS.dt.strftime(style))
    pd.testing.assert_frame_equal(ours, encoded(DAYS))
    np.testing.assert_allclose(
        ours["c (year)"], DAYS.dt.year + DAYS.dt.day_of_year / 366, atol=0.01
    )
    months = np.cos(2 * np.pi * (DAYS.dt.month - 1) / 12)
    np.testing.assert_allclose(ours["c (month cos)"], months, atol=1e-9)


def test_ambiguous_dates_get_a_warning_that_an_override_settles():
    column = ["01/02/2020", "01/03/2020", None]
    with pytest.warns(UserWarning, match="'01/02/2020' is read with the month first.*date:dmy"):
        pd.testing.assert_frame_equal(encoded(column), encoded(["2020-01-02", "2020-01-03", ""]))
    by_day = encoded(column, kinds={"c": "date:dmy"})
    pd.testing.assert_frame_equal(by_day, encoded(["2020-02-01", "2020-03-01", ""]))


@pytest.mark.parametrize("cell", ["twelve", np.inf])
def test_what_is_no_number_counts_as_missing_with_a_warning(cell):
    with pytest.warns(UserWarning, match=f"'c'.* 1 of its 3 cells.*'{cell}'"):
        assert encoded([1.5, 2.5], [cell, "n/a", "4"])["c"].tolist() == [2, 2, 4]


def test_kinds_override_by_name_or_position():
    table = pd.DataFrame({"id": range(N), "floor": cycle(1, 2), "path": cycle("a/b", "b"), "n": 1})
    encoder = TableEncoder({"ID": "number", 1: "category", "path": "list:/", "n": "skip"})
    names = encoder.fit(table).get_feature_names_out().tolist()
    assert names == ["id", "floor=1", "floor=2", "path=a", "path=b"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kinds": {"citty": "text"}}, "did you mean 'city'"),
        ({"kinds": {"city": "words"}}, "must be one of 'number'"),
        ({"kinds": {"city": "number"}}, "'city' is to be a number"),
        ({"kinds": {"city": "date"}}, "'city' is to be a date"),
        ({"kinds": {"city": "skip"}}, "No column gives a feature"),
        ({"kinds": ["city"]}, "a dict from column to kind"),
        ({"min_count": 0}, "min_count must be"),
    ],
)
def test_a_failed_fit_names_its_cause_and_keeps_the_last_one(settings, message):
    table = pd.DataFrame({"city": cycle("Oslo", "Rome")})
    encoder = TableEncoder().fit(table)
    with pytest.raises(ValueError, match=message):
        encoder.set_params(**settings).fit(table)
    assert encoder.transform(table[:2]).tolist() == [[1, 0], [0, 1]]


def test_absent_and_repeated_columns_are_named():
    table = pd.DataFrame({"city": cycle("Oslo", "Rome"), "age": cycle(3, 4)})
    encoder = TableEncoder().fit(table)
    with pytest.raises(ValueError, match=r"lacks.*'city' \(did you mean 'citty'"):
        encoder.transform(table.rename(columns={"city": "citty"}))
    for method in encoder.fit, encoder.transform:
        with pytest.raises(ValueError, match="several are 'age'"):
            method(table[["city", "age", "age"]])


def test_films_are_predicted_better_than_by_any_constant(shared_data):
    films = mlemb.data.load(shared_data / "formats" / "movies.csv", labels="Genre")
    train, test = np.split(np.random.default_rng(0).permutation(len(films.Y)), [700])
    model = make_pipeline(TableEncoder(), mlemb.PLST()).fit(films.X.iloc[train], films.Y[train])
    kinds = model[0].report()["kind"].tolist()
    assert kinds == ["identifier", "text", "text", "category", "list"] + ["number"] * 6
    shares = films.Y[test].mean(0)
    errors = np.mean(model.predict(films.X.iloc[test]) != films.Y[test])
    assert errors < np.minimum(shares, 1 - shares).mean()


@pytest.mark.parametrize("form", [np.array, list, tuple, lambda v: str(v.tolist()), str])
def test_a_column_of_vectors_gives_its_numbers(form):
    vectors = np.random.default_rng(0).normal(size=(9, 4)).round(3)
    ours = encoded([*map(form, vectors), None])
    np.testing.assert_allclose(ours, np.c_[[*vectors, vectors.mean(0)], np.eye(10)[9]])
    with pytest.raises(ValueError, match="vectors of 4 numbers, but row 1 has"):
        encoded(list(map(form, vectors)), [form(vectors[0]), form(vectors[1, :3])])


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["$1,200", "$950", "($3)"], [1200, 950, -3]),
        (["12%", "7.5 %", "100%"], [0.12, 0.075, 1]),
        (["3 kg", "4.5kg", "1,200.0 KG"], [3, 4.5, 1200]),
        (["1.200,5 €", "3,25 €", "1.200 €"], [1200.5, 3.25, 1200]),
    ],
)
def test_amounts_are_numbers(column, expected, tmp_path):
    np.testing.assert_allclose(encoded(column)["c"], expected)
    mlemb.save(TableEncoder().fit(pd.DataFrame({"c": column})), tmp_path / "m")
    later = mlemb.load(tmp_path / "m").transform(pd.DataFrame({"c": column[-1:]}))
    assert later.tolist() == [expected[-1:]]


def test_amounts_that_are_unclear_get_a_warning():
    with pytest.warns(UserWarning, match="mixes 'kg', 'lb'"):
        encoded([f"{i} {unit}" for i, unit in enumerate(cycle("kg", "lb"))])
    with pytest.warns(UserWarning, match="'1,200' is taken to group thousands"):
        assert encoded(["1,200", "5"])["c"].tolist() == [1200, 5]


def test_a_column_that_changes_its_type_is_read_or_named():
    assert encoded([1.5, 2.5], ["$1,200", "12%"])["c"].tolist() == [1200, 0.12]
    assert encoded([True, False], ["no", "TRUE"])["c"].tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"'c' was a number in training.*'low'"):
        encoded([1.5, 2.5], ["low", "high"])
    with pytest.warns(UserWarning, match="'c' holds next to nothing that it held in training"):
        encoded(cycle("low", "high"), [1, 2])


@pytest.mark.parametrize("form", [list, pl.DataFrame])
def test_polars_and_lists_of_dicts_are_tables(form):
    rows = [{"age": 30.5, "pet": "cat", "toys": ["a", "b"], "v": [0.5, 1.0]}] * 2
    rows.append({"age": None, "pet": "dog", "toys": ["b"], "v": [2.5, 3.0]})
    expected = [[30.5, 0, 1, 0, 1, 1, 0.5, 1]] * 2 + [[30.5, 1, 0, 1, 0, 1, 2.5, 3]]
    assert TableEncoder().fit(form(rows)).transform(form(rows)).tolist() == expected


def test_rows_that_are_blank_wherever_it_matters_are_reported():
    table = pd.DataFrame({"id": ["a", "b", "c"], "x": [1.5, None, 2.5], "pet": ["cat", " ", "cat"]})
    with pytest.warns(UserWarning, match=r"1 row\(s\) are blank.*row 1"):
        TableEncoder().fit(table).transform(table)


def test_long_cells_of_many_rows_keep_their_kinds():
    rows = np.arange(5000)
    table = pd.DataFrame(
        {
            "abstract": [f"a study of case {i} in depth" for i in rows],
            "notice": ["the same words in every row"] * 4999 + ["but for the very last one"],
            "tags": [f"red wine {i % 70} | white wine {i % 71} | rose" for i in rows],
            "id": [f"the record of visitor {i % 2501}" for i in rows],
        }
    )
    kinds = TableEncoder(keep_text=True).fit(table).report()["kind"]
    assert kinds.tolist() == ["text", "category", "list", "category"]
