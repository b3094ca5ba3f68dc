"""The default penalty ignores units, and `penalty_factor` varies it between columns."""

import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit

import tflogreg
from tflogreg.estimators import LinearSVM, LogisticRegression, LogisticRegressionCV

_random = np.random.default_rng(0)
X = np.column_stack([_random.normal(size=(200, 3)), _random.random(200) < 0.2])
Y = X @ [1.5, -1, 0, 1] + _random.logistic(size=200) > 0
WEIGHTS, FOLDS = _random.integers(0, 4, 200), np.arange(200) % 3
FRAME = pd.DataFrame({"x": 100 * X[:, 0], "g": np.resize(list("abcd"), 200), "w": X[:, 1]})
CHOSEN = [
    LogisticRegression(),
    LinearSVM(),
    LogisticRegression(l1=0.02, standardize=True),
    LogisticRegressionCV(cv=3),
    LogisticRegressionCV(6, l1_ratio=1, cv=3),
]


def scikit_learn(x, scales, l2, weights=None):
    """The coefficients of its fit to `x / scales`, in the units of `x`."""
    total = len(x) if weights is None else weights.sum()
    peer = linear_model.LogisticRegression(
        alpha=2 * l2 * total, solver="newton-cholesky", tol=1e-12
    )
    return peer.fit(x / scales, Y, weights).coef_ / scales


@pytest.mark.parametrize("options", [{}, {"l2": 0.1, "standardize": True}])
def test_it_is_scikit_learn_s_fit_to_scaled_numbers_and_unscaled_indicators(options):
    x = X * [1e-3, 1, 1e4, 1]
    scales = np.append(np.repeat(x, WEIGHTS, 0).std(0)[:3], 1)
    expected = scikit_learn(x, scales, options.get("l2", 1e-4), WEIGHTS)
    found = LogisticRegression(**options).fit(x, Y, WEIGHTS).coef_
    np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "kind"),
    [({"l2": 1e-4}, np.array), ({"standardize": False}, np.array), ({}, sparse.csr_array)],
)
def test_a_given_strength_and_a_sparse_matrix_are_not_scaled(options, kind):
    found = LogisticRegression(**options).fit(kind(0.01 * X), Y).coef_
    np.testing.assert_allclose(found, scikit_learn(0.01 * X, 1, 1e-4), rtol=1e-6)


@pytest.mark.parametrize("units", [[1e-3, 1e4, 7, 1], [-1e-30, 1e30, 1e-9, 1]])
@pytest.mark.parametrize("estimator", CHOSEN, ids=repr)
def test_units_and_offsets_do_not_matter(estimator, units):
    expected = clone(estimator).fit(X, Y).coef_
    found = clone(estimator).fit((X + np.array([1e5, 0, 3, 0])) * units, Y).coef_
    np.testing.assert_allclose(found * units, expected, atol=1e-5)


@pytest.mark.parametrize("estimator", CHOSEN, ids=repr)
def test_weights_equal_copies(estimator):
    def coefficients(rows, weights):
        is_search = isinstance(estimator, LogisticRegressionCV)
        folds = {"cv": PredefinedSplit(FOLDS[rows])} if is_search else {}
        return clone(estimator).set_params(**folds).fit(x[rows], Y[rows], weights).coef_

    x = X.copy()
    x[WEIGHTS == 0] = 50  # Rows without weight set no scale, and spoil no indicator.
    copies = coefficients(np.repeat(np.arange(200), WEIGHTS), None)
    np.testing.assert_allclose(coefficients(np.arange(200), WEIGHTS), copies, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("estimator", CHOSEN, ids=repr)
def test_constant_and_dead_columns_change_nothing(estimator, dtype):
    x, noise = X.astype(dtype), np.random.default_rng(1).normal(size=200)
    rounded = np.where(noise > 0, dtype(0.3), np.nextafter(dtype(0.3), 1))
    dead = [np.zeros(200), np.full(200, 0.1), rounded, noise * 10 * np.finfo(dtype).tiny]
    found = clone(estimator).fit(np.column_stack([x, *dead]).astype(dtype), Y).coef_[0]
    np.testing.assert_allclose(found, [*clone(estimator).fit(x, Y).coef_[0], 0, 0, 0, 0], atol=1e-4)


def test_a_table_s_numbers_are_scaled_even_if_its_many_levels_make_it_sparse():
    frame = FRAME.assign(g=pd.Categorical(np.arange(200) % 50))
    fitted = LogisticRegression().fit(frame, Y)
    x = fitted.encode(frame)
    assert sparse.issparse(x)
    dense = LogisticRegression().fit(x.toarray(), Y).coef_
    np.testing.assert_allclose(fitted.coef_, dense, rtol=1e-5)
    np.testing.assert_allclose(LogisticRegression(standardize=True).fit(x, Y).coef_, dense, 1e-5)


def test_contrasts_are_not_scaled():
    fits = [LogisticRegression(l2=l2, formula="~ C(g, contr.helmert)") for l2 in (None, 1e-4)]
    np.testing.assert_allclose(*(fit.fit(FRAME, Y).coef_ for fit in fits), rtol=1e-9)


@pytest.mark.parametrize("kind", [LogisticRegression, LinearSVM])
def test_l1_alone_means_no_l2(kind):
    random = np.random.default_rng(0)
    x = 0.014 * (random.normal(size=(60, 300)) + random.normal(size=(60, 1)))
    y = x[:, :5].sum(1) > 0
    alone = kind(l1=1e-3).fit(x, y)
    np.testing.assert_array_equal(alone.coef_, kind(l1=1e-3, l2=0).fit(x, y).coef_)
    assert np.count_nonzero(alone.coef_) < np.count_nonzero(kind(1e-3, 1e-4).fit(x, y).coef_)


def test_a_factor_multiplies_the_penalty():
    factors = np.array([4, 1e-12, 0.25, 1])
    found = LogisticRegression(l2=0.1, penalty_factor=factors.round(6)).fit(X, Y).coef_
    np.testing.assert_allclose(found, scikit_learn(X, np.sqrt(factors + 1e-8), 0.1), rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "factor", "kept"),
    [
        (None, {"g": 0}, ["g[T.b]", "g[T.c]", "g[T.d]"]),
        (None, pd.Series({"g[T.c]": 1, "g": 0}), ["g[T.b]", "g[T.d]"]),
        (None, [1, 1, 0], ["w"]),
        (None, {2: 0}, ["w"]),
        (None, [1, 1, 0, 1, 1], ["g[T.c]"]),
        ("~ x + C(g) * w", {"g": 0}, ["C(g)[T.b]", "C(g)[T.c]", "C(g)[T.d]"]),
        ("~ scale(x) + I(x**2) + x:w + w", {"x": 0}, ["scale(x)", "I(x**2)"]),
        ("~ x * w", {"x:w": 0}, ["x:w"]),
        ("~ x * w", [1, 0, 1], ["w"]),
    ],
)
def test_a_factor_of_0_frees_what_it_names(formula, factor, kept):
    fitted = LogisticRegression(l1=1e6, formula=formula, penalty_factor=factor).fit(FRAME, Y)
    used = np.flatnonzero(fitted.coef_)
    assert [fitted.coef_names_[i].replace(" ", "") for i in used] == kept
    free = LogisticRegression(l2=0).fit(fitted.encode(FRAME)[:, used], Y)
    np.testing.assert_allclose(fitted.coef_[:, used], free.coef_, rtol=1e-6)


def test_a_column_of_any_name_can_be_freed():
    frame = FRAME.rename(columns={"g": "C", "x": "np", "w": "C [a:b]"})
    formula = "~ np + C(C) + I(`C [a:b]`**2)"
    for name, used in {"np": [0], "C": [1, 2, 3], "C [a:b]": [4]}.items():
        fitted = LogisticRegression(l1=1e6, formula=formula, penalty_factor={name: 0})
        assert np.flatnonzero(fitted.fit(frame, Y).coef_).tolist() == used


def test_factors_that_are_all_0_leave_a_fit_with_a_summary():
    fitted = LogisticRegression(penalty_factor=[0] * 4).fit(X, Y)
    expected = LogisticRegression(l2=0).fit(X, Y).summary().table
    pd.testing.assert_frame_equal(fitted.summary().table, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty_factor": {"age": 0}},
        {"penalty_factor": {7: 0}},
        {"penalty_factor": {"x": -1}},
        {"penalty_factor": [1, np.nan, 1]},
        {"penalty_factor": [1, 1]},
        {"penalty_factor": 2},
        {"standardize": "yes"},
    ],
)
@pytest.mark.parametrize("kind", [LogisticRegression, LogisticRegressionCV])
def test_invalid_options_are_named(kind, options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must"):
        kind(**options).fit(FRAME, Y)


@pytest.mark.parametrize(
    ("estimator", "dtype"),
    [
        (LogisticRegression(), "float32"),
        (LinearSVM(0.01, 0.1, standardize=True, penalty_factor={1: 0, 2: 3}), "float64"),
    ],
)
def test_the_keras_model_has_the_same_objective(estimator, dtype, tmp_path):
    x = (X * [1e-3, 1, 1e3, 1]).astype(dtype)
    fitted = pickle.loads(pickle.dumps(clone(estimator).fit(x, Y)))
    fitted.to_keras().save(tmp_path / "model.keras")
    model, objective = keras.models.load_model(tmp_path / "model.keras"), fitted.solution_.objective
    assert model.evaluate(x, 1 * Y, 200, verbose=0)[0] == pytest.approx(objective, rel=1e-6)
    model.set_weights([0 * weights for weights in model.get_weights()])
    assert tflogreg.solve(model, x, 1 * Y).objective == pytest.approx(objective, rel=1e-6)
    np.testing.assert_allclose(model.get_weights()[0].T, fitted.coef_, rtol=1e-4)
