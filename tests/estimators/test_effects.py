"""Marginal effects of indicators and skewed columns, and the plots of effects and odds ratios."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse

from tflogreg.estimators import LogisticRegression

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RANDOM.normal(size=300), "w": RANDOM.normal(size=300)})
TABLE = TABLE.assign(
    y=TABLE.x + TABLE.w + RANDOM.logistic(size=300) > 0,
    a=1 * (TABLE.x > 0),
    s=np.exp(4 * TABLE.x),
    g=pd.Categorical(RANDOM.choice(list("cab"), 300), list("cab")),
    rank=RANDOM.integers(1, 4, 300),
)


def fit(formula, table=TABLE, link="logit", **arguments):
    return LogisticRegression(l2=0, formula=formula, link=link).fit(table, **arguments)


def new_axes():
    return Figure().subplots()


@pytest.mark.parametrize("right", ["a + w", "a * w", "a:w + w", "a * g"])
@pytest.mark.parametrize("dtype", [int, float])
def test_zeros_and_ones_are_a_boolean(right, dtype):
    numbers, booleans = TABLE.astype({"a": dtype}), TABLE.astype({"a": bool})
    for rows in (slice(None), TABLE.a == 1):
        pd.testing.assert_frame_equal(
            fit(f"y ~ {right}", numbers).marginal_effects(numbers[rows]),
            fit(f"y ~ {right}", booleans).marginal_effects(booleans[rows]),
        )


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_so_they_are_in_an_array(kind):
    x = kind(TABLE[["a", "w"]].to_numpy())
    found = LogisticRegression(l2=0).fit(x, TABLE.y).marginal_effects(x)
    np.testing.assert_allclose(found, fit("y ~ I(x > 0) + w").marginal_effects(TABLE))
    high, low = (fit("y ~ a + w").predict_proba(TABLE.assign(a=a))[:, 1].mean() for a in (1, 0))
    assert found["effect"].iloc[0] == pytest.approx(high - low)


@pytest.mark.parametrize(
    ("term", "slope"),
    [
        ("np.log(s)", lambda s: 1 / s),
        ("np.log(s + 0.001)", lambda s: 1 / (s + 0.001)),
        ("I(s**0.1)", lambda s: 0.1 * s**-0.9),
        ("np.log(s * 1e-30)", lambda s: 1 / s),
    ],
)
def test_a_skewed_column_has_its_mean_derivative(term, slope):
    fitted = fit(f"y ~ {term} + {term}:w")
    for rows in (TABLE, TABLE.assign(s=TABLE.s / 1e4)):
        p, (alone, by_w) = fitted.predict_proba(rows)[:, 1], fitted.coef_[0]
        expected = np.mean(p * (1 - p) * (alone + by_w * rows.w) * slope(rows.s))
        assert fitted.marginal_effects(rows).loc["s", "effect"] == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize(("clusters", "message"), [(2, "not valid"), (10, "fewer than about 30")])
def test_too_few_clusters_get_the_summary_s_caution(clusters, message):
    fitted = fit("y ~ x + w", cluster=np.arange(300) % clusters)
    assert message in str(fitted.summary())
    for method in (fitted.marginal_effects, fitted.predict_interval):
        with pytest.warns(UserWarning, match=message):
            method(TABLE)
    with pytest.warns(UserWarning, match=message):
        fitted.plot_effect(TABLE, "x", ax=new_axes())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_curve_of_all_the_columns_is_the_predicted_interval(link):
    fitted = fit("y ~ bs(x, df=3) + g", link=link, offset=0.5)
    ax = fitted.plot_effect(TABLE, "x", "g", new_axes(), offset=0.5, confidence=0.9)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == list("cab")
    for level, line, band in zip("cab", ax.lines, ax.collections, strict=True):
        rows = pd.DataFrame({"x": line.get_xdata(), "g": level})
        expected = fitted.predict_interval(rows, 0.9, offset=0.5)
        np.testing.assert_allclose(line.get_ydata(), expected["probability"], 1e-9)
        corners = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1]
        np.testing.assert_allclose(corners.agg(["min", "max"]), expected.iloc[:, 1:], 1e-6)


@pytest.mark.parametrize(("outcome", "classes"), [("y", [1]), ("rank", [0, 1, 2])])
@pytest.mark.parametrize("kind", [pd.DataFrame, np.asarray, sparse.csr_array])
def test_a_curve_is_the_mean_prediction(outcome, classes, kind):
    x, weights = TABLE[["x", "w"]].set_axis(["x0", "x1"], axis=1), TABLE["rank"]
    fitted = LogisticRegression(l2=0).fit(kind(x), TABLE[outcome])
    ax = fitted.plot_effect(kind(x), "x1", ax=new_axes(), sample_weight=weights)
    for line, own in zip(ax.lines, classes, strict=True):
        value, found = line.get_xydata()[20]
        expected = fitted.predict_proba(kind(x.assign(x1=value)))[:, own]
        assert found == pytest.approx(np.average(expected, weights=weights))


@pytest.mark.parametrize(("column", "ticks"), [("g", "cab"), ("rank", "123"), ("a", "01")])
def test_levels_are_points_whose_differences_are_the_marginal_effects(column, ticks):
    fitted = fit("y ~ g * w + C(rank) + a")
    ax = fitted.plot_effect(TABLE, column, ax=new_axes())
    assert [text.get_text() for text in ax.get_xticklabels()] == list(ticks)
    effects = fitted.marginal_effects(TABLE)["effect"].filter(regex=rf"^(C.)?{column}")
    first, *others = ax.lines[0].get_ydata()
    np.testing.assert_allclose(np.subtract(others, first), effects)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TABLE, "s"), "`column` must name"),
        ((TABLE, "x", "x"), "another column"),
        ((TABLE[:1], "x"), "two values"),
        ((TABLE, "w"), "isn't estimable"),
    ],
)
def test_a_plot_is_refused_with_the_reason(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit("y ~ x + w", TABLE.assign(w=2 * TABLE.x)).plot_effect(*arguments)


@pytest.mark.parametrize(("link", "scale"), [("logit", np.exp), ("probit", np.asarray)])
def test_a_forest_plot_shows_each_estimate_and_interval(link, scale):
    summary = fit("y ~ x + g", link=link).summary()
    ax, table = summary.plot(new_axes()), summary.table[1:]
    assert [text.get_text() for text in ax.get_yticklabels()] == list(table.index)
    assert ax.get_xscale() == ("log" if link == "logit" else "linear")
    np.testing.assert_allclose(ax.lines[0].get_xdata(), scale(table["coef"]))
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends, scale(table[["ci_low", "ci_high"]]))
    with pytest.raises(ValueError, match="apart from the intercept"):
        fit("y ~ 1").summary().plot()


@pytest.mark.filterwarnings("error")
def test_any_name_and_any_interval_can_be_drawn():
    name, levels = "$\\oops$", ["_a", "$\\b{$", "c" * 300]
    table = pd.DataFrame({name: TABLE.g.cat.rename_categories(levels), "x": TABLE.x / 1e5})
    table["twice"] = 2 * table.x
    fitted = LogisticRegression(l2=0).fit(table, TABLE["rank"].map("$^{}^$".format))
    curves = fitted.plot_effect(table, "x", name, new_axes())
    assert len(curves.get_legend().get_texts()) == 9
    for ax in (fitted.summary().plot(new_axes()), fitted.plot_effect(table, name, ax=new_axes())):
        assert np.isfinite(ax.get_xlim()).all()
        ax.figure.savefig(io.BytesIO(), format="svg")
    curves.figure.savefig(io.BytesIO(), format="svg")
