"""Cross-validation, calibration, the refit, the suspects, and which models are saved."""

import csv
import dataclasses
import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from tflogreg import datasets, memory, models
from tflogreg.datasets import splits
from tflogreg.experiments import compare
from tflogreg.experiments.comparing import folds


def blobs(rows, distance, shares=(1 / 3,) * 3, width=6, seed=0):
    """Normal classes, and each row's true probabilities."""
    random = np.random.default_rng(seed)
    y = random.choice(len(shares), rows, p=shares)
    means = distance * np.eye(len(shares), width)
    x = means[y] + random.normal(size=(rows, width))
    return x, y, special.softmax(x @ means.T + np.log(shares), axis=1)


def best(out):
    return keras.models.load_model(out / "best.keras")


@pytest.mark.parametrize("seed", range(20))
def test_folds_keep_groups_whole_and_leave_every_class_to_train_on(seed):
    random = np.random.default_rng(seed)
    labels = np.repeat(range(5), [40, 17, 3, 2, 1])
    groups = random.integers(0, 60, len(labels)) if seed else None
    parts = splits.stratified_folds(labels, 5, seed, groups)
    assert len(np.concatenate(parts)) == len(set(np.concatenate(parts))) > 45
    for held in parts:
        assert set(np.delete(labels, held)) == set(labels)
        if groups is None:
            assert np.bincount(labels[held])[:2].tolist() in ([8, 3], [8, 4])
        else:
            assert not set(groups[held]) & set(np.delete(groups, held))


def test_the_path_is_cross_validated_with_or_without_memory_for_all_the_folds(monkeypatch):
    x, y, _ = blobs(100, 2)
    data = datasets.from_arrays(x, y, x[:5], y[:5])
    result = compare(data, "softmax", progress=False)
    assert (result.folds, result.held_rows) == (5, 100)
    fold_of = np.zeros(100, int)
    for fold, held in enumerate(splits.stratified_folds(y, 5, 0)):
        fold_of[held] = fold
    step = result.paths.loc[result.paths.val_loss.idxmin()]
    peer = LogisticRegression(alpha=2 * step.l2 * 80, tol=1e-10)
    scaled, cv = (x - x.mean(axis=0)) / x.std(axis=0), PredefinedSplit(fold_of)
    expected = log_loss(y, cross_val_predict(peer, scaled, y, cv=cv, method="predict_proba"))
    assert step.val_loss == pytest.approx(expected, rel=0.01)

    monkeypatch.setattr(memory, "limit", lambda: 2 * x.nbytes)
    tight = compare(data, "softmax", progress=False)
    np.testing.assert_allclose(tight.paths.val_loss, result.paths.val_loss, rtol=0.01)


@pytest.mark.parametrize("shares", [(0.93, 0.07), (0.6, 0.3, 0.1)])
def test_every_model_gives_nearly_the_true_probabilities(shares):
    x, y, truth = blobs(3000, 2, shares)
    data = datasets.from_arrays(x[:1000], y[:1000], x[1000:], y[1000:])
    for name, model in compare(data, progress=False).models.items():
        found = log_loss(data.y_test, models.predict_proba(model, data.x_test))
        assert found < 1.07 * log_loss(data.y_test, truth[1000:]), name


def test_calibration_keeps_the_accuracy_of_a_vote_among_many_classes():
    digits = datasets.load("digits")
    few = dataclasses.replace(digits, x_train=digits.x_train[:500], y_train=digits.y_train[:500])
    result = compare(few, "ovo", progress=False)
    votes, row = result.paths.loc[result.paths.val_loss.idxmin()], result.table.iloc[0]
    assert row.val_accuracy > votes.val_accuracy - 0.01
    probabilities = models.predict_proba(result.models["ovo"], digits.x_test)
    assert row.test_log_loss == pytest.approx(log_loss(digits.y_test, probabilities), 1e-3)


def test_perfect_held_out_scores_do_not_make_unrelated_rows_certain():
    x, y, _ = blobs(150, 20, width=60)
    unrelated = np.random.default_rng(1).normal(x.mean(axis=0), x.std(axis=0) / 2, (100, 60))
    result = compare(datasets.from_arrays(x, y), progress=False)
    assert (result.table.val_accuracy == 1).any()
    for name, model in result.models.items():
        assert np.mean(models.predict_proba(model, unrelated).max(axis=1) > 0.99) <= 0.05, name
    assert result.table.test_log_loss[result.table.winner].item() < 0.05


def test_a_class_of_one_row_is_kept_and_its_row_comes_last(tmp_path):
    x, y, _ = blobs(40, 8, (0.5, 0.5))
    x, y = np.vstack([x, [[0, 0, 8, 0, 0, 0]]]), np.append(y, 2)
    compare(datasets.from_arrays(x, y), "softmax", out=tmp_path, progress=False)
    assert (tmp_path / "suspects.csv").read_text().splitlines()[-1] == "row 40,2,,"
    assert models.predict_classes(best(tmp_path), x[-1:]) == 2


def test_only_test_rows_that_the_command_split_off_are_trained_on(tmp_path):
    x, y, _ = blobs(100, 2)
    np.savez(tmp_path / "whole.npz", x=x, y=y)
    result = compare(tmp_path / "whole.npz", "softmax", out=tmp_path / "a", progress=False)
    assert "refitted on all 100 rows" in (tmp_path / "a/report.html").read_text("utf-8")
    assert json.loads((tmp_path / "a/settings.json").read_text())["refitted"]
    data = result.data
    scaled = (x - data.x_train.mean(axis=0)) / data.x_train.std(axis=0)
    peer = LogisticRegression(alpha=200 * result.table.l2[0], tol=1e-10).fit(scaled, y)
    kernel = models.head_of(best(tmp_path / "a")).kernel.numpy()
    np.testing.assert_allclose(kernel * peer.coef_.std() / kernel.std(), peer.coef_.T, atol=1e-3)

    parts = {name: getattr(data, name) for name in ("x_train", "y_train", "x_test", "y_test")}
    np.savez(tmp_path / "parts.npz", **parts)
    for source in (tmp_path / "parts.npz", dataclasses.replace(data, y_test=data.y_test[::-1])):
        compare(source, "softmax", out=tmp_path / "b", overwrite=True, progress=False)
        assert "refitted" not in (tmp_path / "b/report.html").read_text("utf-8")
        np.testing.assert_allclose(best(tmp_path / "b")(x), result.models["softmax"](x), atol=1e-5)


@pytest.mark.parametrize("is_large", [False, True])
def test_swapped_labels_lead_the_suspects(tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(folds, "_MOST_ROWS_TO_CROSS_VALIDATE", 50)
    x, y, _ = blobs(200, 6)
    labels, swapped = y.copy(), np.arange(0, 200, 25)
    labels[swapped] = (y[swapped] + 1) % 3
    result = compare(datasets.from_arrays(x, labels), "svm", out=tmp_path, progress=False)
    assert (result.folds, result.held_rows) == ((1, 16) if is_large else (5, 160))
    table = pd.read_csv(tmp_path / "suspects.csv")
    assert list(table) == ["file", "class", "predicted", "probability"]
    rows = table.file.str.removeprefix("row ").astype(int).to_numpy()
    assert sorted(rows) == list(range(200)) and set(rows[:8]) == set(swapped)
    assert (table["class"] == labels[rows]).all() and (table.predicted == y[rows])[:8].all()
    assert table.probability.between(1 / 3, 1).all()


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Dark and bright images, of which one is in the wrong folder."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for name, level in [("=1+1", 0), ("<b>;é", 200)]:
        (tmp_path / "photos" / name).mkdir(parents=True)
        for i in range(15):
            pixels = random.integers(level, level + 50, (4, 4, 3), np.uint8)
            Image.fromarray(pixels).save(f"photos/{name}/{level + i}.png")
    (tmp_path / "photos/=1+1/0.png").rename("photos/<b>;é/<i>.png")
    return "photos"


def test_the_names_of_suspects_stay_text(photos, tmp_path):
    compare(photos, "lda", out="run", progress=False)
    text = (tmp_path / "run/suspects.csv").read_text("utf-8")
    rows = list(csv.reader(io.StringIO(text)))
    assert len(rows) == 31 and text.splitlines()[1].startswith('"')
    assert rows[1][:3] == [str(tmp_path / "photos/<b>;é/<i>.png"), "<b>;é", "'=1+1"]
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "&lt;b&gt;;é/&lt;i&gt;.png" in page and "<b>" not in page and "<i>" not in page


def test_a_backbone_is_saved_once_unless_several_models_are_named(photos, tmp_path):
    layers = [keras.Input((4, 4, 3)), keras.layers.Conv2D(4, 3)]
    keras.Sequential(layers).save("backbone.keras")
    for names, files in [(["lda", "svm"], "best lda svm"), (None, "best"), ("lda", "best")]:
        compare(photos, names, features="backbone.keras", out="run", overwrite=True, progress=False)
        assert sorted(path.stem for path in tmp_path.glob("run/*.keras")) == files.split()
    with zipfile.ZipFile("run/best.keras") as archive:
        weights = h5py.File(io.BytesIO(archive.read("model.weights.h5")))
    assert all(variable.shape == () for variable in weights["optimizer/vars"].values())
