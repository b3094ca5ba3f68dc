"""What a formula's terms compute, against the same values computed beforehand."""

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from tests.tables.example import TABLE, W, X, fit
from tflogreg.estimators import LogisticRegression

G = TABLE.g
WHEN = pd.Series(pd.date_range("2024-01-01", periods=400, freq="h", tz="Asia/Tokyo"))
WIDE = TABLE.assign(p=np.round(3e6 + 5e5 * X).astype(int), a=X > 0, b=W < 0, when=WHEN)
GAPS = TABLE.assign(x=TABLE.x.mask(TABLE.index % 4 == 0), g=G.mask(TABLE.index % 7 == 0))


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(p**3)", WIDE.p.astype(float) ** 3),
        ("I(p * p * p)", WIDE.p.astype(float) ** 3),
        ("np.power(p, 3)", WIDE.p.astype(float) ** 3),
        ("p.pow(-1)", 1 / WIDE.p),
        ("I(a + b)", 1.0 * (X > 0) + (W < 0)),
        ("I((x > 0) - (w < 0))", 1.0 * (X > 0) - (W < 0)),
        ("I(~a & b)", (X <= 0) & (W < 0)),
        ("np.exp(a)", np.exp(1.0 * (X > 0))),
        ("exp10(w)", 10**W),
        ("2:x", 2 * X),
        ("{x + w}", X + W),
        ("I(x >= x.median())", np.median(X) <= X),
        ("I((x - np.mean(x)) / x.std())", (X - X.mean()) / X.std(ddof=1)),
        ("x.clip(upper=x.quantile(0.99))", np.minimum(X, np.quantile(X, 0.99))),
        ("np.clip(x, np.percentile(x, 5), max(x))", np.maximum(X, np.percentile(X, 5))),
        ("I(g.cat.codes)", np.arange(400) % 3),
        ("I(g == g.mode()[0])", G == "a"),
        ("g.map({'a': 1, 'b': 5, 'c': 2})", G.map({"a": 1, "b": 5, "c": 2})),
        ("x.apply(lambda v: v**2)", X**2),
        ("I(g.str.upper().str[0].isin(['A', 'C']))", G != "b"),
        ("np.select([x > 1, w > 0], [x, w], 3)", np.select([X > 1, W > 0], [X, W], 3)),
        ("I(poly(x, 2, raw=True)[:, 1])", X**2),
        ("C(g, levels=sorted(g.unique(), reverse=True))", G == "b"),
        ("when.dt.hour", np.arange(400) % 24),
        ("I((when - when.min()).dt.days)", np.arange(400) // 24),
    ],
)
def test_a_term_has_its_value_in_the_table_and_alone(term, values):
    fitted = LogisticRegression(formula=f"y ~ {term}").fit(WIDE)
    values = np.asarray(values, float)
    np.testing.assert_allclose(fitted.encode(WIDE)[:, 0], values, rtol=1e-12)
    for row in (X.argmin(), X.argmax(), 2):
        assert fitted.encode(WIDE[row : row + 1])[0, 0] == pytest.approx(values[row], rel=1e-12)


@pytest.mark.parametrize(
    "term",
    [
        "x.rank()",
        "np.cumsum(x)",
        "lag(x)",
        "x.rolling(3).mean()",
        "I(x - x.groupby(g).transform('mean'))",
        "I(x - x[w > 0].mean())",
        "I(x + np.arange(400))",
        "I(x * np.searchsorted(x, 0))",
        "I(x.isin(w) + x)",
        "x.apply('cumsum')",
        "x.apply(lambda v: v - w.max())",
        "x.where(w > 0).ffill()",
        "I(g.map(g.value_counts()) * x)",
        "np.array([v > x.skew() for v in x])",
    ],
)
def test_a_term_that_may_depend_on_other_rows_is_fitted_but_not_predicted(term):
    fitted = fit(f"y ~ {term}")
    assert np.isfinite(fitted.summary().deviance)
    for method in (fitted.predict, fitted.score, fitted.encode, fitted.marginal_effects):
        with pytest.raises(ValueError, match="depends on the others"):
            method(TABLE)


def test_a_lag_reaches_a_row_that_is_left_out():
    table = TABLE.assign(w=TABLE.w.mask(TABLE.index % 5 == 0), before=TABLE.x.shift())
    np.testing.assert_allclose(
        fit("y ~ lag(x) + w", table).coef_, fit("y ~ before + w", table).coef_
    )


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("x.fillna(0)", GAPS.x.fillna(0)),
        ("x.fillna(x.mean())", GAPS.x.fillna(GAPS.x.mean())),
        ("x.fillna(w)", GAPS.x.fillna(GAPS.w)),
        ("x.isna()", GAPS.x.isna()),
        ("np.nan_to_num(x)", GAPS.x.fillna(0)),
        ("np.where(np.isnan(x), 0, x)", GAPS.x.fillna(0)),
        ("np.where(w > 0, x, 1)", np.where(W > 0, GAPS.x, 1)),
        ("np.where(x > 0, 1, 0)", (GAPS.x > 0).mask(GAPS.x.isna())),
        ("I(x > 0)", (GAPS.x > 0).mask(GAPS.x.isna())),
        ("I((x > 0).fillna(True))", ~(GAPS.x <= 0)),
        ("I(x.isna() | (x > 0))", ~(GAPS.x <= 0)),
        ("I((x > 0) & (w > 0))", ((GAPS.x > 0) & (W > 0)).mask(GAPS.x.isna() & (W > 0))),
        ("x.round().astype(int)", GAPS.x.round()),
        ("w.mask(w > 1)", np.where(W > 1, np.nan, W)),
        ("I(g != 'a')", (G != "a").mask(GAPS.g.isna())),
        ("I(g.fillna('none') == 'none')", GAPS.g.isna()),
        ("g.str.contains('a', na=False)", GAPS.g == "a"),
        ("g.map({'a': 0, 'b': 1})", GAPS.g.map({"a": 0, "b": 1})),
    ],
)
def test_a_row_is_left_out_where_the_term_is_missing(term, values):
    values = np.asarray(values, float)
    expected = fit("y ~ v", GAPS.assign(v=values))
    for table in (GAPS, GAPS.astype({"g": "category", "x": "Float64"})):
        fitted = fit(f"y ~ {term}", table)
        assert fitted.summary().num_missing == np.isnan(values).sum()
        for rows in (slice(None), slice(0, 1), slice(1, 2)):
            np.testing.assert_allclose(
                fitted.predict_proba(table[rows]),
                expected.predict_proba(GAPS.assign(v=values)[rows]),
            )
        assert fitted.score(table) == expected.score(GAPS.assign(v=values))


def test_filled_rows_have_classes_and_effects():
    fitted = fit("y ~ I(x.fillna(0)) + I(x.isna()) + C(g.fillna('none'))", GAPS)
    assert fitted.summary().num_observations == len(fitted.predict(GAPS)) == 400
    p = fitted.predict_proba(GAPS)[:, 1]
    effect = np.mean(fitted.coef_[0, 0] * p * (1 - p) * GAPS.x.notna())
    assert fitted.marginal_effects(GAPS).loc["x", "effect"] == pytest.approx(effect)
    with pytest.raises(ValueError, match="term of the formula has missing values"):
        fit("y ~ w.mask(w > 1)").predict(TABLE)


def test_the_outcome_remembers_its_statistic():
    high = TABLE[X > 0.5]
    fitted = fit("I(x > x.median()) ~ y")
    assert fitted.score(high) == np.mean(fitted.predict(high) == 1)


def test_the_outcome_is_never_a_predictor():
    words = TABLE.assign(y=np.where(TABLE.y, "yes", "no"))
    names = ["x", "w", "g[T.b]", "g[T.c]"]
    assert fit('I((y == "yes").astype(int)) ~ .', words).coef_names_ == names
    assert fit("~ .", words, y=words.y).coef_names_ == names
    with pytest.raises(ValueError, match="'y' is also a column of `X`"):
        LogisticRegression().fit(words, words.y)


def test_columns_may_have_the_names_of_syntax():
    expected = fit("y ~ x + C(g)").coef_
    for name, formula in [(1, "y ~ . - w"), ("1", "y ~ . - w"), ("C", "y ~ C + C(g)")]:
        np.testing.assert_allclose(fit(formula, TABLE.rename(columns={"x": name})).coef_, expected)
    table = TABLE.assign(**{"dose_µg": np.exp(X), "np": np.exp(X)})
    for term in ("np.log(`dose_µg`)", "np.log(dose_µg)", "np.log(np)"):
        fitted = fit(f"y ~ {term} + C(g)", table)
        assert fitted.coef_names_[0] == term
        np.testing.assert_allclose(fitted.coef_, expected)


@pytest.mark.parametrize("level", ["St Mary's", "a) `b", 'say "b"'])
def test_a_level_may_hold_any_character(level):
    fitted = fit(f"y ~ C(g, contr.treatment({level!r}))", TABLE.replace({"g": {"b": level}}))
    np.testing.assert_allclose(fitted.coef_, fit("y ~ C(g, contr.treatment('b'))").coef_)


def test_every_library_keeps_the_time_zone():
    table = WIDE[["y", "when"]]
    arrow = pa.Table.from_pandas(table)
    for other in (arrow, pl.from_arrow(arrow), arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        hours = fit("y ~ I(when.dt.hour)", other).encode(other)
        np.testing.assert_array_equal(hours[:, 0], np.arange(400) % 24)


@pytest.mark.parametrize(
    "right",
    [
        "g:h",
        "0 + g:h:x + x",
        "(g + h + x)**3",
        "g / x + C(k):g",
        "poly(x, 2):C(g, contr.sum) + C(h, contr.helmert) * C(k + 1)",
        "0 + bs(x, df=5, include_intercept=True) + g",
        "bs(x, df=5, include_intercept=True):h + hashed(g, 4)",
        "C(g, [[1, 0], [0, 2], [3, 1]]) + C(k, contr.diff) + cr(x, df=3):h",
    ],
)
def test_features_are_those_of_formulaic(right):
    table = TABLE.assign(h=np.where(W > 0, "u", "v"), k=np.arange(400) % 40)
    fitted = LogisticRegression(l2=1, formula=f"y ~ {right}").fit(table)
    peer = formulaic.model_matrix(right, table)
    expected, found = peer.drop(columns="Intercept", errors="ignore"), fitted.encode(table)
    assert fitted.coef_names_ == list(expected)
    np.testing.assert_allclose(found.toarray() if sparse.issparse(found) else found, expected)
    terms = [(str(t), len(own)) for t, own in peer.model_spec.term_indices.items() if t != "1"]
    assert [(t.name, len(t.features)) for t in fitted._features.coding.terms] == terms


def test_indicators_are_the_features_without_a_unit():
    coding = fit("y ~ x * g + I(w > 0)")._features.coding
    assert coding.indicators == [False, True, True, True, False, False]
    assert [term.factors for term in coding.terms] == [[0], [1], [2], [0, 1]]
