import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.preprocessing import scale

from tflogreg.estimators import LogisticRegression

X = np.arange(8.0)[:, None]
Y = np.array([0, 0, 1, 0, 1, 0, 1, 1])
SLOPE = 0.59408436
WINE, CULTIVAR = load_wine(return_X_y=True)
WINE = scale(WINE)


@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3.0}])
def test_matches_scikit_learn(class_weight):
    weights = 1.0 + np.arange(len(WINE)) % 3
    # Before version 1.7, scikit-learn's "balanced" left the sample weights out.
    balanced = dict(enumerate(weights.sum() / 3 / np.bincount(CULTIVAR, weights)))
    factors = balanced if class_weight == "balanced" else class_weight or {}
    combined = weights * [factors.get(label, 1.0) for label in CULTIVAR]
    peer = linear_model.LogisticRegression(
        alpha=2 * 0.01 * combined.sum(), solver="newton-cholesky", tol=1e-12
    ).fit(WINE, CULTIVAR, combined)
    ours = LogisticRegression(l2=0.01, class_weight=class_weight).fit(WINE, CULTIVAR, weights)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(WINE), peer.predict_proba(WINE), atol=1e-6)


def test_multilabel_equals_separate_fits():
    y = np.column_stack([CULTIVAR == 0, WINE[:, 0] * WINE[:, 1] > 0])
    estimator = LogisticRegression(l2=0.01, link="cloglog")
    separate = [estimator.fit(WINE, column).predict_proba(WINE)[:, 1] for column in y.T]
    estimator.fit(WINE, y)
    np.testing.assert_allclose(estimator.predict_proba(WINE).T, separate, atol=1e-6)
    np.testing.assert_array_equal(estimator.predict(WINE), estimator.decision_function(WINE) > 0)


def test_cloglog_decision_function_is_positive_where_it_predicts_true():
    fitted = LogisticRegression(l2=0, link="cloglog").fit(X, Y == 1)
    grid = np.linspace(0, 7, 200)[:, None]
    np.testing.assert_array_equal(fitted.decision_function(grid) > 0, fitted.predict(grid))
    np.testing.assert_array_equal(fitted.predict_proba(grid)[:, 1] > 0.5, fitted.predict(grid))


@pytest.mark.parametrize(("link", "slope"), [("probit", 1.0713786), ("cloglog", 0.37676784)])
def test_an_outlier_keeps_its_pull(link, slope):
    x, weights = [[-1], [-1], [1], [1], [12]], [900, 100, 100, 900, 1]
    fitted = LogisticRegression(l2=0, link=link).fit(x, [0, 1, 0, 1, 0], weights)
    assert fitted.coef_.item() == pytest.approx(slope, rel=1e-7)


@pytest.mark.parametrize(("unit", "offset"), [(1, 1e6), (1e-6, 0), (1e8, 0)])
def test_units_and_offsets_do_not_matter(unit, offset):
    row = LogisticRegression(l2=0).fit(X * unit + offset, Y).summary().table.loc["x0"]
    np.testing.assert_allclose(row[["coef", "std_err"]] * unit, [SLOPE, 0.43224158], rtol=1e-7)


@pytest.mark.parametrize(
    ("x", "y"), [([-3, -1, 2, 4], [0, 0, 1, 1]), ([0, 0, 0, 0, 1, 1], [0, 1, 0, 1, 1, 1])]
)
def test_separation_is_reported(x, y):
    with pytest.warns(ConvergenceWarning, match="No finite optimum.*'dose'.*l2"):
        fitted = LogisticRegression(l2=0).fit(pd.DataFrame({"dose": x}), y)
    assert not fitted.solution_.converged
    with pytest.raises(ValueError, match="separat"):
        fitted.summary()


@pytest.mark.parametrize("penalty", [{"l1": 1e6}, {"l2": 1e9}])
def test_the_intercept_is_not_penalised(penalty):
    fitted = LogisticRegression(**penalty).fit(X - 3.5, [0, 1, 1, 1, 1, 1, 1, 1])
    assert fitted.intercept_.item() == pytest.approx(np.log(7), rel=1e-7)


def test_one_vs_one_is_the_same_under_any_renaming():
    points, y = [[0, 0], [1, 3], [4, 0], [6, 1], [1, 6], [5, 4]], np.repeat([0, 1, 2], 2)
    grid = np.mgrid[-2:8:81j, -2:8:81j].reshape(2, -1).T
    estimator = LogisticRegression(multiclass="ovo", l2=0.01)
    expected = estimator.fit(points, y).predict(grid)
    assert (estimator.decision_function(grid).round() == 1).all(1).any()  # There are ties.
    for names in map(np.array, itertools.permutations("abc")):
        np.testing.assert_array_equal(
            estimator.fit(points, names[y]).predict(grid), names[expected]
        )
    assert not hasattr(estimator, "predict_proba")


def test_probabilities_that_round_to_a_tie_still_favour_the_predicted_class():
    fitted = LogisticRegression(multiclass="ovr").fit(WINE, CULTIVAR)
    far = 1e3 * np.random.default_rng(0).normal(size=(2000, 13))
    np.testing.assert_array_equal(fitted.predict_proba(far).argmax(1), fitted.predict(far))
    np.testing.assert_array_equal(fitted.decision_function(far).argmax(1), fitted.predict(far))


def test_log_probabilities_do_not_round():
    fitted = LogisticRegression(l2=0).fit(X, Y)
    at_fifty = (50 - fitted.intercept_) / fitted.coef_
    np.testing.assert_allclose(fitted.predict_log_proba(at_fifty), [[-50, -np.exp(-50)]], rtol=1e-9)


@pytest.mark.parametrize("l2", [0.0, 1e-4])
def test_select_from_model_keeps_every_non_zero_of_an_l1_fit(l2):
    selector = SelectFromModel(LogisticRegression(l1=0.03, l2=l2)).fit(WINE, CULTIVAR == 1)
    np.testing.assert_array_equal(selector.get_support(), selector.estimator_.coef_[0] != 0)
    assert 2 < selector.get_support().sum() < 13


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_a_label_without_positives_or_negatives_is_constant(link):
    y = np.column_stack([np.zeros(len(WINE)), CULTIVAR == 1, np.ones(len(WINE))]).astype(int)
    fitted = LogisticRegression(link=link).fit(WINE, y)
    alone = LogisticRegression(link=link).fit(WINE, y[:, 1]).predict_proba(WINE)[:, 1]
    expected = np.column_stack([y[:, 0], alone, y[:, 2]])
    np.testing.assert_allclose(fitted.predict_proba(WINE), expected, atol=1e-6)
    np.testing.assert_array_equal(fitted.predict(WINE), y)


def test_a_keras_model_keeps_a_feature_with_a_large_offset():
    x = 1.7e9 + np.random.default_rng(0).uniform(0, 200, (300, 1))
    fit = LogisticRegression().fit(x, x[:, 0] + 40 * np.cos(np.arange(300)) > 1.7e9 + 100)
    scores = fit.to_keras().predict(x, verbose=0)[:, 0]
    np.testing.assert_allclose(scores, fit.decision_function(x), atol=1e-6)
