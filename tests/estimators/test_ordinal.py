"""`OrdinalRegression` against R's `polr`, and against differences of its own predictions."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from tflogreg import models
from tflogreg.estimators import LogisticRegression, OrdinalRegression, compare_fits
from tflogreg.solvers import ConvergenceWarning

R = json.loads((Path(__file__).parent / "references" / "ordinal.json").read_text())
LEVELS = ["none", "mild", "bad", "severe"]
ROWS = pd.DataFrame(R["rows"]).assign(y=lambda d: pd.Categorical(d.y, LEVELS, ordered=True))
CUTS = ["none|mild", "mild|bad", "bad|severe"]
TERMS = {"x": "x", "gb": "g[T.b]", "gc": "g[T.c]", "z": "z", "x:gb": "x:g[T.b]", "x:gc": "x:g[T.c]"}


def fitted(formula="y ~ x * g + z", rows=ROWS, link="logit", **per_row):
    return OrdinalRegression(l2=0, link=link, formula=formula).fit(rows, **per_row)


def close(found, expected, tolerance=1e-6):
    np.testing.assert_allclose(np.asarray(found), expected, tolerance, tolerance)


def moved(fit, function, step=1e-6):
    """The derivatives of `function(fit)` by the weights and then the thresholds."""
    width, columns = fit.coef_.shape[1], []
    for change in step * np.eye(width + len(fit.thresholds_)):
        ends = [copy.copy(fit), copy.copy(fit)]
        for end, own in zip(ends, (change, -change), strict=True):
            end.coef_, end.thresholds_ = fit.coef_ + own[:width], fit.thresholds_ + own[width:]
        columns.append((function(ends[0]) - function(ends[1])) / (2 * step))
    return np.array(columns).T


@pytest.mark.parametrize("name", R["fits"])
def test_agrees_with_polr(name):
    r, per_row = R["fits"][name], {"sample_weight": "w", "offset": "o"}
    fit = fitted(**per_row) if name == "weighted" else fitted(link=name)
    fit = pickle.loads(pickle.dumps(fit))
    summary, terms = fit.summary(), [TERMS.get(term, term) for term in r["coef"]]
    assert fit.classes_.tolist() == LEVELS and summary.table.index[-3:].tolist() == CUTS
    close(summary.table.coef[terms], list(r["coef"].values()))
    close(summary.table.coef, np.append(fit.coef_, fit.thresholds_), 1e-12)
    close(summary.table.std_err[terms], r["std_err"])
    for measure in ("deviance", "null_deviance", "aic"):
        close(getattr(summary, measure), r[measure], 1e-9)
    close(fit.predict_proba(ROWS[:5]), r["probabilities"])
    tests = fit.anova(ROWS).loc[r["terms"]]
    close(tests.statistic, r["statistic"])
    assert tests.df.tolist() == r["df"]
    # R interpolates its profiles between a few points.
    close(fit.profile_intervals(ROWS).loc[terms[:-3]], r["profiles"], 1e-3)


def test_tests_agree_with_each_other():
    small, large = fitted("y ~ x + g + z"), fitted()
    close(compare_fits(small, large).statistic.iloc[1], large.anova(ROWS).statistic["x:g"])
    close(large.anova(ROWS, test="wald").statistic["z"], large.summary().table.z["z"] ** 2)
    close(large.contrast("g[T.c] - g[T.b]").coef, np.diff(large.coef_[0, 1:3]))
    close(compare_fits(fitted("y ~ 1"), large).statistic.iloc[1], large.summary().lr_statistic)
    bounds = large.profile_intervals(ROWS).loc[CUTS]
    close(bounds, large.summary().table.loc[CUTS, ["ci_low", "ci_high"]], 0.05)


@pytest.mark.parametrize("link", ["logit", "cloglog"])
@pytest.mark.parametrize("rows", [ROWS, ROWS.assign(y=1 * (ROWS.y > "mild"))], ids=["four", "two"])
def test_marginal_effects_are_changes_in_the_mean_prediction(link, rows):
    fit = fitted(rows=rows, link=link)
    effects, covariance = fit.marginal_effects(rows), fit.summary().covariance.to_numpy()
    changes = {"x": ({"x": rows.x + 1e-3}, {"x": rows.x - 1e-3}, 2e-3)}
    changes["g[T.c]"] = {"g": "c"}, {"g": "a"}, 1
    for name, (high, low, width) in changes.items():

        def effect(fit, high=high, low=low, width=width):
            above, below = (fit.predict_proba(rows.assign(**end)).mean(0) for end in (high, low))
            return (above - below)[int(len(above) == 2) :] / width

        found = effects[effects.index.get_level_values(-1) == name]
        gradient = moved(fit, effect, 1e-5)
        close(found.effect, effect(fit))
        close(found.std_err, np.sqrt(np.diag(gradient @ covariance @ gradient.T)))


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_sandwich_errors(kind):
    x, y = np.c_[ROWS.x, ROWS.g == "c"], ROWS.y.cat.codes.to_numpy()
    w, cluster = ROWS.w.to_numpy(), np.arange(160) % 40
    fit = OrdinalRegression(l2=0).fit(kind(x), y, w)
    scores = moved(fit, lambda fit: fit.predict_log_proba(x)[np.arange(160), y])
    bread, weighted = fit.summary().covariance.to_numpy(), w[:, None] * scores
    close(fit.summary(robust=True).covariance, bread @ weighted.T @ scores @ bread)
    close(fit.summary(weights="sampling").covariance, bread @ weighted.T @ weighted @ bread)
    sums = pd.DataFrame(weighted).groupby(cluster).sum().to_numpy()
    expected = 40 / 39 * (w.sum() - 1) / (w.sum() - 5) * bread @ sums.T @ sums @ bread
    close(fit.fit(kind(x), y, w, cluster=cluster).summary().covariance, expected)


def test_a_redundant_column_is_not_estimable():
    rows = ROWS.assign(d=2 * ROWS.x + 1)
    fit, plain = fitted("y ~ x + d + g", rows), fitted("y ~ x + g")
    assert fit.summary().not_estimable == ["d"]
    close(fit.summary().table.drop("d"), plain.summary().table)
    close(fit.anova(rows).loc["g"], plain.anova(rows).loc["g"])
    close(fit.profile_intervals(rows).drop("d"), plain.profile_intervals(rows))
    close(*(f.marginal_effects(rows).xs("g[T.b]", level=1) for f in (fit, plain)))


def test_the_order_is_that_of_the_category_or_the_numbers():
    expected, text, codes = fitted("y ~ x"), ROWS.y.astype(str), ROWS.y.cat.codes
    enum = pl.DataFrame(
        {"x": ROWS.x.to_numpy(), "y": pl.Series(text.tolist(), dtype=pl.Enum(LEVELS))}
    )
    unused = ROWS.y.cat.set_categories(["none", "mild", "odd", "bad", "severe"])
    outcomes = [codes * 7 - 10, codes / 2, unused, pd.Categorical(-codes, [0, -1, -2, -3], True)]
    fits = [fitted("y ~ x", ROWS.assign(y=y)) for y in outcomes] + [fitted("y ~ x", enum)]
    gaps = ROWS.assign(y=text).reindex(range(163))
    for fit in [*fits, fitted(f"C(y, levels={LEVELS}) ~ x", gaps), fitted("C(y) ~ x")]:
        close(fit.thresholds_, expected.thresholds_, 1e-12)
    assert fits[1].score(ROWS.assign(y=codes / 2)) == expected.score(ROWS)
    for y in (text, text.astype("category"), text.tolist()):
        with pytest.raises(ValueError, match="must have an order"):
            OrdinalRegression().fit(ROWS[["x"]], y)


@pytest.mark.parametrize("options", [{}, {"l1": 0.02, "penalty_factor": {"z": 0}}])
def test_two_classes_have_the_penalties_of_logistic_regression(options):
    x, y = ROWS[["x", "z", "g"]], ROWS.y > "mild"
    ordinal, plain = (kind(**options).fit(x, y) for kind in (OrdinalRegression, LogisticRegression))
    close(ordinal.coef_, plain.coef_)
    close(ordinal.decision_function(x), plain.decision_function(x))


def test_to_keras_predicts_the_same():
    fit = OrdinalRegression(link="probit", formula="y ~ x + g").fit(ROWS)
    close(models.predict_proba(fit.to_keras(), fit.encode(ROWS)), fit.predict_proba(ROWS), 1e-12)


def test_the_plots_leave_out_the_thresholds():
    assert len(fitted().summary().plot().get_yticks()) == 6
    assert len(fitted().plot_effect(ROWS, "x").get_lines()) == 4


def test_refusals():
    with pytest.warns(ConvergenceWarning, match="separated from the other classes by feature 's'"):
        fit = fitted("y ~ x + s", ROWS.assign(s=(ROWS.y == "severe") & (ROWS.z > 60)))
    with pytest.raises(ValueError, match=r"no summary.*separation"):
        fit.summary()
    with pytest.raises(ValueError, match="thresholds are"):
        fitted("y ~ g - 1")
    with pytest.raises(ValueError, match="not the rows"):
        fitted().anova(ROWS[1:])
    with pytest.raises(ValueError, match="plot_effect"):
        fitted().predict_interval(ROWS)


def test_passes_scikit_learns_checks():
    results = check_estimator(OrdinalRegression(), on_fail=None, on_skip=None)
    failed = {r["check_name"]: str(r["exception"]) for r in results if r["status"] == "failed"}
    assert "must have an order" in failed.pop("check_classifiers_classes")  # Its classes are text.
    assert failed == {}


@pytest.mark.parametrize("rows", [ROWS, ROWS[ROWS.y <= "mild"]], ids=["four", "two"])
@pytest.mark.parametrize("name", ["neg_log_loss", "roc_auc_ovr", "top_k_accuracy"])
def test_a_scorer_that_would_mix_up_the_classes_is_refused(rows, name):
    model = make_pipeline(StandardScaler(), OrdinalRegression()).fit(rows[["x", "z"]], rows.y)
    with pytest.raises(ValueError, match="sorted order"):
        get_scorer(name)(model, rows[["x", "z"]], rows.y)


def test_scorers_that_read_the_classes_rightly_are_served():
    def own(fit, x, y):
        return np.log(fit.predict_proba(x)[np.arange(len(y)), y.cat.codes]).mean()

    def scores(y, scoring):
        return cross_val_score(OrdinalRegression(), ROWS[["x"]], y, cv=KFold(3), scoring=scoring)

    close(scores(ROWS.y, own), scores(ROWS.y.cat.codes, "neg_log_loss"))
    close(scores(ROWS.y, "accuracy"), scores(ROWS.y.cat.codes, "accuracy"))
