import dataclasses
import json

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from tflogreg import datasets, models
from tflogreg.experiments import compare
from tflogreg.experiments.comparing.comparison import ranked_finalists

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
        chosen = path.loc[path.val_loss.idxmin()]
        np.testing.assert_array_equal([row.l2, row.shrinkage], [chosen.l2, chosen.shrinkage])
        predicted = models.predict_classes(result.models[row.model], DATA.x_test)
        balanced = balanced_accuracy_score(DATA.y_test, predicted)
        assert row.test_balanced_accuracy == pytest.approx(balanced)
        probabilities = models.predict_proba(result.models[row.model], DATA.x_test)
        assert row.test_log_loss == pytest.approx(log_loss(DATA.y_test, probabilities), 1e-3)
    assert list(table.model[table.winner]) == [result.winner]
    assert (out / "best.keras").read_bytes() == (out / f"{result.winner}.keras").read_bytes()
    assert json.loads((out / "settings.json").read_text())["command"] == "compare"


@pytest.mark.parametrize("name", ["softmax", "ovr", "svm", "lda"])
def test_the_final_fit_is_the_optimum_on_all_training_rows(saved, name):
    result = saved[1]
    row = result.table.set_index("model").loc[name]
    x = DATA.x_train.reshape(len(FEW), -1) / 255
    alpha = 2 * row.l2 * len(x)
    logistic = LogisticRegression(alpha=alpha, solver="newton-cg", tol=1e-12)
    peer = {
        "softmax": logistic,
        "ovr": OneVsRestClassifier(logistic),
        "svm": LinearSVC(
            C=1 / alpha, intercept_scaling=1000, tol=1e-12, max_iter=100_000, dual=False
        ),
        "lda": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=row.shrinkage),
    }[name].fit(x, DATA.y_train)
    ours, theirs = result.models[name](DATA.x_train).numpy(), peer.decision_function(x)
    # Calibration multiplies the scores by one factor, and adds an offset for each class.
    ours, theirs = (np.diff(scores - scores.mean(axis=0)) for scores in (ours, theirs))
    np.testing.assert_allclose(ours * theirs.std() / ours.std(), theirs, atol=0.02)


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


def test_a_rare_class_is_not_erased():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 2))
    y = random.random(4000) < 1 / (1 + np.exp(4 - 0.7 * x[:, 0] + 0.7 * x[:, 1]))
    result = compare(datasets.from_arrays(x, y), "softmax", progress=False)
    kernel = models.head_of(result.models["softmax"]).kernel.numpy()
    np.testing.assert_allclose(kernel[:, 0], [0.7, -0.7], atol=0.25)
    assert result.baseline["test_balanced_accuracy"] == 0.5
    assert result.baseline["test_accuracy"] == pytest.approx(1 - result.data.y_test.mean())
    assert result.table.test_log_loss[0] < result.baseline["test_log_loss"]


@pytest.mark.parametrize(("held_rows", "winner"), [(100, "lda"), (2000, "ovr"), (10**5, "svm")])
def test_the_winner_has_the_best_probabilities_within_the_margin(held_rows, winner):
    table = pd.DataFrame(
        [("svm", 0.9, np.nan), ("softmax", 0.895, 0.4), ("ovr", 0.89, 0.3), ("lda", 0.86, 0.2)],
        columns=["model", "val_accuracy", "val_log_loss"],
    )
    assert ranked_finalists(table, held_rows)[0] == winner


def test_a_perfect_score_on_few_rows_still_has_a_margin():
    columns = {"model": ["svm", "ovr"], "val_accuracy": [1, 0.95], "val_log_loss": [np.nan, 0.1]}
    assert ranked_finalists(pd.DataFrame(columns), 20)[0] == "ovr"


def test_a_faint_signal_is_found_beyond_the_flat_start_of_the_path():
    y = np.arange(400) % 2
    x = np.full((400, 4, 2), 100, np.uint8)
    x[:, :2] += y[:, None, None].astype(np.uint8)
    x[:, 2:] = np.random.default_rng(0).integers(0, 4, (400, 2, 2))  # This makes the images differ.
    data = datasets.from_arrays(x, y)
    assert compare(data, "softmax", progress=False).table.test_log_loss[0] < 0.2


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_timestamps_are_not_rounded(tmp_path, dtype):
    seconds = np.random.default_rng(0).integers(0, 200, (500, 1))
    data = datasets.from_arrays((1_700_000_000 + seconds).astype(dtype), seconds >= 100)
    result = compare(data, "softmax", out=tmp_path, progress=False)
    assert result.table.test_accuracy[0] >= 0.99
    assert saved_accuracy(tmp_path, "best", data) == result.table.test_accuracy[0]
    if dtype == np.float64:
        scores = keras.models.load_model(tmp_path / "best.keras").predict(data.x_test, verbose=0)
        assert np.mean((scores[:, 0] > 0) == data.y_test) == result.table.test_accuracy[0]


def test_a_model_past_its_limit_is_left_out_unless_it_was_asked_for():
    y = np.arange(600) % 300
    data = datasets.from_arrays(np.zeros((600, 1)), y, np.zeros((1, 1)), [0])
    result = compare(data, progress=False)
    assert "ovo" not in result.models
    assert "One-vs-one logistic regression is left out" in result.summary().replace("\n", " ")
    with pytest.raises(ValueError, match="256"):
        compare(data, ["softmax", "ovo"], progress=False)


@pytest.mark.parametrize("options", [{"models": []}, {"models": "knn"}, {"features": "edges"}])
def test_bad_options_are_refused_with_the_choices(options):
    with pytest.raises(ValueError, match="must be one of"):
        compare("digits", **options)
