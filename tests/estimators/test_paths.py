"""The default path of strengths, and the choices along it."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.model_selection import cross_val_score

from tflogreg.estimators import LogisticRegression, LogisticRegressionCV, folds

_random = np.random.default_rng(0)
X = _random.normal(size=(150, 40))
Y = X[:, :3] @ [2, -1.5, 1] + _random.logistic(size=150) > 0


@pytest.fixture(scope="module")
def lasso():
    return LogisticRegressionCV(l1_ratio=1, cv=3).fit(X, Y)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_default_path_finds_the_minimum_and_stops_soon_after(l1_ratio):
    path = LogisticRegressionCV(l1_ratio=l1_ratio, cv=3).fit(X, Y).path_
    best = path.loc[path["mean_score"].idxmax()]
    assert best["strength"] / 30 < path["strength"].min() < best["strength"] / 2
    finer = best["strength"] * np.geomspace(2, 0.5, 15)
    search = LogisticRegressionCV(finer, l1_ratio=l1_ratio, cv=3, standardize=True).fit(X, Y)
    assert best["mean_score"] == pytest.approx(search.path_["mean_score"].max(), rel=3e-3)


def test_each_fold_is_standardised_by_its_own_rows():
    x = X[:, :3].copy()
    x[0] *= 30
    search = LogisticRegressionCV([0.05], cv=3, standardize=True, tol=1e-12).fit(x, Y)
    single = LogisticRegression(l2=0.05, standardize=True)
    expected = cross_val_score(single, x, Y, cv=3, scoring="neg_log_loss")
    np.testing.assert_allclose(search.scores_[:, 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("limit", "l1_ratio"), [("_MAX_KEPT_BYTES", 0), ("_MAX_KEPT_BYTES", 1), ("_MIN_SHARED", 0)]
)
def test_folds_may_start_again_or_run_side_by_side(limit, l1_ratio, monkeypatch):
    search = LogisticRegressionCV(l1_ratio=l1_ratio, cv=3)
    expected = search.fit(X, Y).path_
    monkeypatch.setattr(folds, limit, 0)
    np.testing.assert_allclose(search.fit(X, Y).path_, expected, atol=1e-3)


@pytest.mark.parametrize("standardize", [None, False])
@pytest.mark.parametrize("count", [None, 10])
def test_a_nearly_dead_column_does_not_move_the_choice(count, standardize):
    search = LogisticRegressionCV(count, cv=3, standardize=standardize)
    # Once standardised, it is a column like any other. Unscaled, it is as good as absent.
    expected = search.fit(X[:, :-1] if standardize is False else X, Y).l2_
    assert search.fit(X * np.append(np.ones(39), 1e-7), Y).l2_ == pytest.approx(expected)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegressionCV(cv=3),
        LogisticRegressionCV(5, l1_ratio=1, cv=3),
        LogisticRegression(l2=0.1, standardize=True),
        LogisticRegression(),
    ],
    ids=repr,
)
def test_repeated_entries_of_a_sparse_matrix_count_as_their_sum(estimator):
    x = sparse.csr_array(X * (np.abs(X) > 0.5))
    parts = np.column_stack([x.data + 100, np.full(x.nnz, -100)]).ravel()
    repeated = sparse.csr_array((parts, np.repeat(x.indices, 2), 2 * x.indptr), x.shape)
    expected = estimator.fit(x, Y).coef_
    np.testing.assert_allclose(estimator.fit(repeated, Y).coef_, expected, atol=1e-6)
    assert repeated.nnz == 2 * x.nnz


def test_each_ratio_of_a_list_gets_its_own_path(lasso):
    search = LogisticRegressionCV(l1_ratio=[0, 1], cv=3).fit(X, Y)
    path = search.path_
    assert (search.l1_ratio_, search.l1_, search.l2_) == (1, lasso.l1_, 0)
    np.testing.assert_allclose(path[path["l1_ratio"] == 1].iloc[:, :4], lasso.path_)
    assert (path["nonzero"][path["l1_ratio"] == 0] == 40).all()
    assert search.scores_.shape == search.coef_paths_.shape[:2] == (3, len(path))
    np.testing.assert_allclose(search.coef_, lasso.coef_)


def test_the_plot_has_the_loss_its_errors_and_both_choices(lasso):
    ax = Figure().subplots()
    assert lasso.plot_path(ax) is ax
    line, _, (bars,) = ax.containers[0]
    np.testing.assert_allclose(line.get_ydata().astype(float), -lasso.scores_.mean(0))
    heights = np.ptp(bars.get_segments(), axis=1)[:, 1]
    np.testing.assert_allclose(heights, 2 * lasso.scores_.std(0, ddof=1) / np.sqrt(3))
    sparser = LogisticRegressionCV(l1_ratio=1, cv=3, selection="1se").fit(X, Y)
    assert [line.get_xdata()[0] for line in ax.lines[-2:]] == [lasso.l1_, sparser.l1_]
    assert sparser.l1_ > lasso.l1_
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selection": "best"}, "`selection`"),
        ({"l1_ratio": [0.5, 2]}, "`l1_ratio`"),
        ({"l1_ratio": []}, "`l1_ratio`"),
        ({"penalties": []}, "`penalties`"),
        ({"penalty_factor": [0] * 40}, "a column to penalise"),
        ({"selection": "1se", "cv": [(range(100), range(100, 150))]}, "two for the standard error"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegressionCV(**options).fit(X, Y)
