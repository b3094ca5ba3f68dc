"""Firth's fit, against a direct maximisation of the penalised likelihood."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, sparse, special, stats
from sklearn.exceptions import ConvergenceWarning

from tflogreg.estimators import LogisticRegression

X = np.repeat([0.0, 1.0], [10, 5])[:, None]
Y = np.array([1] * 3 + [0] * 7 + [1] * 5)


def firth(**options):
    return LogisticRegression(**{"l2": 0, "firth": True, **options})


def maximum(x, y, offset, start, fixed=()):
    """The penalised log-likelihood's maximum over the coefficients that aren't `fixed`."""
    free = np.setdiff1d(np.arange(len(start)), fixed)

    def loss(values):
        beta = np.array(start)
        beta[free] = values
        z = x @ beta + offset
        information = x.T * special.expit(z) * special.expit(-z) @ x
        return np.logaddexp(0, z).sum() - y @ z - 0.5 * np.linalg.slogdet(information)[1]

    found = optimize.minimize(loss, np.array(start)[free], jac="3-point", options={"gtol": 1e-9})
    return found.x, -found.fun


def test_separation_points_to_firth_which_gives_finite_estimates():
    with pytest.warns(ConvergenceWarning, match="separat.*firth=True"):
        separated = LogisticRegression(l2=0).fit(X, Y)
    with pytest.raises(ValueError, match="firth=True"):
        separated.summary()
    summary = firth().fit(X, Y).summary()
    np.testing.assert_allclose(summary.table["coef"], [-0.7621401, 3.1600353], atol=1e-7)
    np.testing.assert_allclose(
        summary.table.loc["x0", "ci_low":"ci_high"], [0.60599, 8.14406], atol=1e-5
    )
    assert "Firth" in str(summary)
    assert "profile" in str(summary)


def problem(name):
    if name == "spector":
        data = sm.datasets.spector.load_pandas()
        return data.exog.to_numpy(), data.endog.to_numpy(), np.zeros(32)
    random, rows = np.random.default_rng(1), 250 if name == "many rows" else 30
    x = np.column_stack([random.normal(size=rows), random.random(rows) < 0.2])
    y = x[:, 0] > 0 if name == "complete" else (random.random(rows) < 0.4) | (x[:, 1] > 0)
    return x, 1.0 * y, random.normal(size=rows) * (name == "offset")


@pytest.mark.parametrize("name", ["spector", "complete", "quasi", "offset", "many rows"])
def test_estimates_intervals_and_tests_match_a_direct_maximisation(name):
    x, y, offset = problem(name)
    fitted = pickle.loads(pickle.dumps(firth().fit(x, y, offset=offset)))
    x, table = sm.add_constant(x), fitted.summary().table
    coef, top = maximum(x, y, offset, np.zeros(x.shape[1]))
    np.testing.assert_allclose(table["coef"], coef, rtol=1e-6, atol=1e-7)
    variances = special.expit(x @ coef + offset) * special.expit(-x @ coef - offset)
    expected = np.sqrt(np.linalg.inv(x.T * variances @ x).diagonal())
    np.testing.assert_allclose(table["std_err"], expected, rtol=1e-6)

    def deviance(fixed, value):
        starts = np.outer([0.5, 1, 2, 4], coef)  # Under separation there can be several maxima.
        starts[:, fixed] = value
        return 2 * (top - max(maximum(x, y, offset, start, fixed)[1] for start in starts))

    for confidence in (0.8, 0.99):
        bounds = fitted.summary(confidence=confidence).table[["ci_low", "ci_high"]].to_numpy()
        found = [deviance([j], bound) for j, pair in enumerate(bounds) for bound in pair]
        np.testing.assert_allclose(found, stats.chi2.ppf(confidence, 1), rtol=1e-6)
    p_values = [stats.chi2.sf(deviance([j], 0.0), 1) for j in range(len(coef))]
    np.testing.assert_allclose(table["p_value"], p_values, rtol=1e-6)
    assert fitted.summary().lr_statistic == pytest.approx(deviance(np.arange(1, len(coef)), 0.0))


def test_counts_weights_units_and_the_outcome_s_order_give_the_same_table():
    expected = firth().fit(X, Y).summary().table
    words = pd.Categorical(np.where(Y, "case", "control"), ["control", "case"])
    fits = [
        firth().fit([[0], [1]], [3, 5], trials=[10, 5]),
        firth().fit([[0], [0], [1], [1]], [1, 0, 1, 0], [3, 7, 5, 0]),
        firth().fit(sparse.csr_array(X), words),
        firth(fit_intercept=False).fit(sm.add_constant(X), Y),
        firth(formula="y ~ g").fit(pd.DataFrame({"y": Y, "g": np.where(X[:, 0], "b", "a")})),
    ]
    for fitted in fits:
        np.testing.assert_allclose(fitted.summary().table, expected, rtol=1e-6)
    columns = ["coef", "ci_low", "ci_high"]
    far = firth().fit(1e3 * X + 1e9, Y).summary().table.loc["x0", columns]
    np.testing.assert_allclose(1e3 * far, expected.loc["x0", columns], rtol=1e-6)
    swapped = firth().fit(X, Y).summary(reference_class=1).table
    np.testing.assert_allclose(swapped["ci_low"], -expected["ci_high"])
    np.testing.assert_allclose(fits[2].predict_proba([[1]]), [[11 / 12, 1 / 12]])


def test_an_intercept_alone_adds_half_a_success_and_half_a_failure():
    fitted = firth(formula="y ~ 1").fit(pd.DataFrame({"y": Y}))
    assert fitted.summary().table["odds_ratio"].item() == pytest.approx(8.5 / 7.5)


@pytest.mark.parametrize(
    ("options", "arguments", "summary", "message"),
    [
        ({"l2": 1e-4}, {}, {}, "firth=True needs l1=0 and l2=0"),
        ({"link": "probit"}, {}, {}, "firth=True needs link"),
        ({}, {"y": np.arange(15) % 3}, {}, "firth=True needs.*two classes"),
        ({}, {"cluster": np.arange(15) % 5}, {}, "firth=True.*`cluster`"),
        ({}, {"X": np.ones((15, 2000))}, {}, "at most"),
        ({}, {}, {"robust": True}, "firth=True.*`robust`"),
        ({}, {}, {"weights": "sampling"}, "firth=True.*`weights`"),
        ({}, {}, {"confidence": 0.999999}, "at most 0.9999"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(options, arguments, summary, message):
    with pytest.raises(ValueError, match=message):
        firth(**options).fit(**{"X": X, "y": Y, **arguments}).summary(**summary)


def test_too_few_steps_are_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not firth(max_iter=1).fit(X, Y).solution_.converged


def test_intervals_hold_where_the_likelihood_has_several_local_maxima():
    random = np.random.default_rng(3)
    x = random.normal(size=(24, 4))
    y = 1.0 * (x @ random.normal(size=4) > 0)
    table = firth().fit(x, y).summary().table
    x, coef = sm.add_constant(x), table["coef"].to_numpy()
    top, counts = maximum(x, y, 0.0, coef)[1], []
    for j, bound in [(1, "ci_low"), (1, "ci_high"), (3, "ci_low"), (3, "ci_high")]:
        starts = np.outer([0.5, 1, 2, 3, 5, 8], coef)
        starts[:, j] = table[bound].iloc[j]
        deviances = [2 * (top - maximum(x, y, 0.0, start, [j])[1]) for start in starts]
        counts.append(len(np.unique(np.round(deviances, 3))))
        assert min(deviances) == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-5)
    assert max(counts) > 1


def test_float32_columns_that_nearly_cancel_get_the_float64_answer():
    random = np.random.default_rng(0)
    common, signal = random.normal(size=(2, 60))
    x = np.column_stack([1e4 * common, 1e4 * common + signal]).astype(np.float32)
    y = signal + random.logistic(size=60) > 0
    fitted, expected = firth().fit(x, y), firth().fit(x.astype(np.float64), y)
    assert fitted.coef_.dtype == np.float64
    np.testing.assert_allclose(fitted.predict_proba(x), expected.predict_proba(x), 1e-7)
    assert firth().fit(X.astype(np.float32), Y).coef_.dtype == np.float32
    with pytest.warns(ConvergenceWarning, match="float32 is too narrow"):
        assert not firth(dtype="float32").fit(x, y).solution_.converged
