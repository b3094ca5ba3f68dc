import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from tflogreg import models
from tflogreg.estimators import (
    LinearDiscriminantAnalysis,
    LinearSVM,
    LogisticRegression,
    LogisticRegressionCV,
)

ESTIMATORS = [
    LogisticRegression(),
    LogisticRegressionCV(3, cv=3),
    LinearSVM(),
    LinearDiscriminantAnalysis(),
]
VARIANTS = [
    LogisticRegression(link="cloglog", multiclass="ovr"),
    LogisticRegression(multiclass="ovo", l1=1e-3, fit_intercept=False),
    LinearSVM(multiclass="joint", l2=1e-2),
]
IRIS = load_iris(as_frame=True)
FRAME, NAMES = IRIS.data, pd.Series(IRIS.target_names[IRIS.target], dtype="category")


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_passes_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("estimator", ESTIMATORS + VARIANTS, ids=repr)
def test_keras_pickle_and_sparse_predict_the_same(estimator, dtype):
    frame = FRAME.astype(dtype)
    fitted = pickle.loads(pickle.dumps(clone(estimator).fit(frame, NAMES)))
    predicted = fitted.predict(frame)
    assert np.mean(predicted == NAMES) > 0.9
    assert list(fitted.feature_names_in_) == list(frame)
    model = fitted.to_keras()
    assert model.compiled
    assert model.output.dtype == fitted.coef_.dtype == dtype
    for indices in (
        models.predict_classes(model, frame),
        fitted.decision_function(frame).argmax(1),
    ):
        np.testing.assert_array_equal(fitted.classes_[indices], predicted)
    if hasattr(fitted, "predict_proba"):
        tolerance = 100 * np.finfo(dtype).eps
        p = fitted.predict_proba(frame)
        np.testing.assert_allclose(models.predict_proba(model, frame), p, atol=tolerance)
    x = sparse.csc_matrix(frame.to_numpy())
    np.testing.assert_array_equal(clone(estimator).fit(x, NAMES).predict(x), predicted)


def test_grid_search_over_a_pipeline_in_two_processes():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    search = GridSearchCV(pipeline, {"logisticregression__l2": [1e3, 1e-3]}, cv=2, n_jobs=2)
    assert search.fit(FRAME, NAMES).best_params_ == {"logisticregression__l2": 1e-3}


def test_a_failed_fit_leaves_the_last_one_whole():
    fitted = LogisticRegression().fit(FRAME, NAMES)
    before = fitted.predict(FRAME)
    with pytest.raises(ValueError, match="row 1, feature 'age'"):
        fitted.fit(pd.DataFrame({"age": [1, np.nan]}), [True, False])
    np.testing.assert_array_equal(fitted.predict(FRAME), before)


@pytest.mark.parametrize(
    "labels", [["", "spam"], [-1, 1], [3, 1000], [False, True], [1.0, 2.0], np.uint8([0, 5])]
)
@pytest.mark.parametrize("kind", [np.array, list, pd.Series, lambda y: pd.Series(y, dtype=object)])
def test_predictions_are_the_labels_that_were_given(labels, kind):
    y = np.repeat(labels, 4).tolist()
    x = np.arange(8.0)[:, None]
    fitted = LogisticRegression().fit(x, kind(y))
    assert list(map(repr, fitted.predict(x).tolist())) == list(map(repr, y))
    assert fitted.score(x, kind(y)) == 1


def test_an_svm_says_that_it_has_no_probabilities():
    with pytest.raises(AttributeError, match="no probabilities"):
        LinearSVM().fit(FRAME, NAMES).predict_proba(FRAME)
