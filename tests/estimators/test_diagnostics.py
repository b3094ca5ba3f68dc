"""Residuals, influence and dispersion agree with R's, which `references/summaries.R` stored."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats

from tflogreg.estimators import LogisticRegression

R = json.loads((Path(__file__).parent / "references" / "summaries.json").read_text("utf-8"))
TABLE = pd.DataFrame(R["table"], index=np.arange(120)[::-1] * 10)
COUNTS, GROUPED = "hits ~ x + g * h", {"trials": "total", "offset": "shift"}
# Bickel, Hammel and O'Connell (1975).
BERKELEY = pd.DataFrame(
    {
        "sex": ["male", "female"] * 6,
        "dept": np.repeat(list("ABCDEF"), 2),
        "admitted": [512, 89, 353, 17, 120, 202, 138, 131, 53, 94, 22, 24],
        "applied": [825, 108, 560, 25, 325, 593, 417, 375, 191, 393, 373, 341],
    }
)


def fit(formula, table=TABLE, link="logit", firth=False, **arguments):
    estimator = LogisticRegression(l2=0, formula=formula, link=link, firth=firth)
    return estimator.fit(table, **arguments)


@pytest.mark.parametrize(
    ("case", "formula", "arguments"),
    [
        ("plain", "y ~ x + g", {}),
        ("plain", "y ~ x + g", {"cluster": "site"}),
        ("probit", "y ~ x + g", {"link": "probit", "sample_weight": "w"}),
        ("cloglog", COUNTS, {"link": "cloglog", "sample_weight": "w", **GROUPED}),
    ],
)
def test_diagnostics_match_r(case, formula, arguments):
    fitted, expected = fit(formula, **arguments), pd.DataFrame(R["diagnostics"][case], TABLE.index)
    shuffled = TABLE.sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(
        fitted.diagnostics(shuffled), expected.loc[shuffled.index], rtol=1e-6, atol=0
    )
    np.testing.assert_allclose(fitted.diagnostics(pl.DataFrame(R["table"])), expected, 1e-6)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_diagnostics_take_arrays_and_the_outcome_s_own_order(kind):
    x = kind(np.column_stack([TABLE.x + 1e6, TABLE.g == "b", TABLE.g == "c"]))
    y = pd.Categorical(np.where(TABLE.y, "case", "control"), ["control", "case"])
    found = LogisticRegression(l2=0).fit(x, y).diagnostics(x, y)
    np.testing.assert_allclose(found, pd.DataFrame(R["diagnostics"]["plain"]), 1e-6)


def test_rows_that_the_fit_left_out_hold_nan():
    extra = TABLE[:2].assign(x=[np.nan, 1], w=[1, 0]).set_axis(["gap", "none"])
    table = pd.concat([extra, TABLE])
    found = fit("y ~ x + g", table, "probit", sample_weight="w").diagnostics(table)
    assert found.loc[["gap", "none"]].isna().all(axis=None)
    np.testing.assert_allclose(found[2:], pd.DataFrame(R["diagnostics"]["probit"]), 1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_rows_that_are_fitted_perfectly(link):
    table = pd.concat([TABLE[:2].assign(x=[-3000, 3000], y=[0, 1]), TABLE], ignore_index=True)
    found = fit("y ~ x", table, link).diagnostics(table)
    np.testing.assert_allclose(found[:2], [[0] * 5, [1, 0, 0, 0, 0]], atol=1e-100)
    saturated = fit("admitted ~ sex * dept", BERKELEY, link, trials="applied")
    np.testing.assert_allclose(saturated.diagnostics(BERKELEY)["leverage"], 1)
    assert saturated.diagnostics(BERKELEY)["cooks_distance"].isna().all()
    assert np.isnan(saturated.summary().dispersion) and "Pearson" not in str(saturated.summary())


def test_diagnostics_refuse_other_rows_and_more_classes():
    with pytest.raises(ValueError, match="not the rows"):
        fit("y ~ x").diagnostics(TABLE[1:])
    with pytest.raises(ValueError, match="two classes"):
        fit("g ~ x").diagnostics(TABLE)


@pytest.mark.parametrize(("case", "weights"), [("plain", None), ("copies", "w")])
def test_quasi_binomial_errors_match_r(case, weights):
    fitted, expected = fit(COUNTS, sample_weight=weights, **GROUPED), R["quasi"][case]
    plain, quasi = fitted.summary(), fitted.summary(dispersion="pearson", confidence=0.9)
    assert plain.dispersion == quasi.dispersion == pytest.approx(expected["dispersion"], 1e-6)
    assert plain.fit_p_value == pytest.approx(expected["p_value"], 1e-6, 0)
    table = quasi.table.dropna()
    np.testing.assert_allclose(table[["coef", "std_err", "t", "p_value"]], expected["table"], 1e-6)
    margins = stats.t.ppf(0.95, plain.residual_df) * table["std_err"]
    np.testing.assert_allclose(table["ci_high"], table["coef"] + margins)
    assert np.isnan(quasi.aic) and "quasi-binomial" in str(quasi)
    usual, wider = (fitted.marginal_effects(TABLE, dispersion=d) for d in (None, "pearson"))
    np.testing.assert_allclose(wider["std_err"], usual["std_err"] * plain.dispersion**0.5)


def test_the_summary_says_when_the_model_does_not_fit():
    fitted = fit("admitted ~ sex", BERKELEY, trials="applied")
    assert "doesn't fit" in str(fitted.summary())
    assert fitted.summary().dispersion == pytest.approx(71.5296, abs=1e-4)
    p_value = fitted.summary(dispersion="pearson").table["p_value"].iloc[1]
    assert p_value == pytest.approx(0.28505, abs=1e-5)
    good = str(fit("admitted ~ dept", BERKELEY[2:], trials="applied").summary())
    assert "test of fit" in good and "doesn't fit" not in good
    assert fit("y ~ x").summary().dispersion is None


@pytest.mark.parametrize(
    ("formula", "arguments", "options", "message"),
    [
        ("y ~ x", {}, {}, "`trials`"),
        ("hits ~ x", GROUPED, {"dispersion": 2}, "must be"),
        ("hits ~ x", GROUPED, {"robust": True}, "sandwich"),
        ("hits ~ x", GROUPED | {"cluster": "site"}, {}, "sandwich"),
        ("hits ~ x", GROUPED | {"firth": True}, {}, "firth"),
        ("hits ~ x", GROUPED | {"table": TABLE[:2]}, {}, "more rows"),
    ],
)
def test_quasi_binomial_errors_are_refused_with_the_reason(formula, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, **arguments).summary(**{"dispersion": "pearson"} | options)


def test_effects_count_each_row_by_its_trials_and_weight():
    fitted = fit("admitted ~ sex + dept", BERKELEY, trials="applied")
    effect = fitted.marginal_effects(BERKELEY).loc["sex[T.male]", "effect"]
    assert effect == pytest.approx(-0.019497, abs=1e-6)
    copies = TABLE.loc[TABLE.index.repeat(TABLE.w)]
    pd.testing.assert_frame_equal(
        fit("hits ~ x + g", sample_weight="w", trials="total").marginal_effects(TABLE),
        fit("hits ~ x + g", copies, trials="total").marginal_effects(copies, "total"),
    )
    with pytest.warns(UserWarning, match="`trials`.*sample_weight"):
        fit("hits ~ x", trials=TABLE.total).marginal_effects(TABLE)
