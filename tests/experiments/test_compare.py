import dataclasses
import json

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from tflogreg import datasets, models
from tflogreg.experiments import compare

DIGITS = datasets.load("digits")
FEW, FEW_TEST = (np.flatnonzero(np.isin(y, [3, 8, 9])) for y in (DIGITS.y_train, DIGITS.y_test))
DATA = datasets.from_arrays(
    DIGITS.x_train[FEW], DIGITS.y_train[FEW], DIGITS.x_test[FEW_TEST], DIGITS.y_test[FEW_TEST]
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    out = tmp_path_factory.mktemp("compare")
    return out, compare(DATA, out=out, progress=False)


def saved_accuracy(out, name, data):
    model = keras.models.load_model(out / f"{name}.keras")
    return np.mean(models.predict_classes(model, data.x_test) == data.y_test)


def test_each_saved_model_scores_what_the_table_says(saved):
    out, result = saved
    table = pd.read_csv(out / "results.csv")
    assert list(table.model) == ["softmax", "ovr", "ovo", "svm", "lda"]
    assert table.converged.all()
    assert (table.test_accuracy > 0.9).all()
    for row in table.itertuples():
        assert saved_accuracy(out, row.model, DATA) == pytest.approx(row.test_accuracy)
        path = result.paths[result.paths.model == row.model]
        assert len(path) >= 3
        assert row.val_accuracy == pytest.approx(path.val_accuracy.max())
    assert json.loads((out / "settings.json").read_text())["command"] == "compare"


@pytest.mark.parametrize("name", ["softmax", "ovr", "svm", "lda"])
def test_the_final_fit_is_the_optimum_on_all_training_rows(saved, name):
    result = saved[1]
    row = result.table.set_index("model").loc[name]
    x = DATA.x_train.reshape(len(FEW), -1) / 255
    c = 1 / (2 * row.l2 * len(x))
    logistic = LogisticRegression(C=c, solver="newton-cg", tol=1e-12)
    peer = {
        "softmax": logistic,
        "ovr": OneVsRestClassifier(logistic),
        "svm": LinearSVC(C=c, intercept_scaling=1000, tol=1e-12, max_iter=100_000, dual=False),
        "lda": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=row.shrinkage),
    }[name].fit(x, DATA.y_train)
    ours, theirs = result.models[name](DATA.x_train).numpy(), peer.decision_function(x)
    np.testing.assert_allclose(np.diff(ours), np.diff(theirs), atol=0.02)


def test_the_test_rows_decide_nothing(saved):
    relabelled = dataclasses.replace(DATA, y_test=DATA.y_test[::-1])
    again = compare(relabelled, "softmax", progress=False)
    assert again.table.l2[0] == saved[1].table.l2[0]
    assert again.table.test_accuracy[0] < 0.7


def test_patch_features_are_saved_with_the_model(tmp_path):
    small = dataclasses.replace(DATA, x_train=DATA.x_train[:100], y_train=DATA.y_train[:100])
    result = compare(small, "softmax", features="patches", out=tmp_path, progress=False)
    assert result.table.test_accuracy[0] > 0.85
    assert saved_accuracy(tmp_path, "softmax", DATA) == pytest.approx(result.table.test_accuracy[0])


def test_two_unbalanced_classes_in_awkward_units():
    x = np.random.default_rng(0).normal(size=(1000, 3))
    y = x[:, 0] > 1.6
    x = x * [1e-5, 1e4, 1] + [0, 1e5, 0]
    data = datasets.from_arrays(x[:700], y[:700], x[700:], y[700:])
    assert compare(data, "softmax", progress=False).table.test_accuracy[0] > 0.98
    with pytest.raises(ValueError, match="need images"):
        compare(data, features="patches")


@pytest.mark.parametrize("options", [{"models": []}, {"models": "knn"}, {"features": "edges"}])
def test_bad_options_are_refused_with_the_choices(options):
    with pytest.raises(ValueError, match="must be one of"):
        compare("digits", **options)
