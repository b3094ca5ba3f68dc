"""Exported models in their own runtimes, and what an export may replace."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.runtimes import run_exported
from tflogreg import datasets, experiments, layers, models
from tflogreg.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")

STORED = Path(__file__).parents[2] / "stored"
OLD = STORED / "0.2" / "compare"


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x, y = random.integers(0, 220, (45, 6, 7, 3), np.uint8), np.arange(45) % 3
    x[np.arange(45), :, :, y] += 30
    return datasets.from_arrays(x, np.array(["a", "b", "猫"])[y])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.slow
@pytest.mark.parametrize("features", ["pixels", "patches"])
def test_each_runtime_gives_the_winners_probabilities(data, tmp_path, features):
    experiments.compare(data, "softmax", features=features, out=tmp_path / "run")
    model = keras.models.load_model(tmp_path / "run" / "best.keras")
    x = np.random.default_rng(1).integers(0, 256, (5, 6, 7, 3))
    for name in ("model.onnx", "model.tflite", "served"):
        assert main(["export", str(tmp_path / "run"), "--out", str(tmp_path / name)]) == 0
        found, description = run_exported(tmp_path / name, x)
        np.testing.assert_allclose(found, models.predict_proba(model, x), atol=1e-4)
        assert description["class_names"] == ["a", "b", "猫"]


@pytest.mark.parametrize(
    ("release", "command", "name"), [("0.1", "compare", "m.onnx"), ("0.2", "sweep", "m.tflite")]
)
def test_stored_folders_export_what_they_predicted(tmp_path, release, command, name):
    experiments.export(STORED / release / command, tmp_path / name)
    with np.load(STORED / release / "folders.npz") as saved:
        found, description = run_exported(tmp_path / name, saved["x"])
        np.testing.assert_allclose(found, saved[command], atol=1e-5)
    assert description["class_names"] == ["blue", "green", "red"]


@pytest.mark.parametrize("name", ["m.onnx", "m.tflite"])
def test_a_backbone_with_resizing_and_gelu(data, tmp_path, name):
    keras.utils.set_random_seed(0)
    steps = [
        keras.layers.Resizing(9, 12, "bicubic", crop_to_aspect_ratio=True),  # As in release 0.2.
        layers.Resample(4, 5, (1, 0, 11, 9)),
        keras.layers.Rescaling(1 / 100, -1),
        keras.layers.Dense(4, "gelu"),
    ]
    backbone = layers.Frozen(keras.Sequential([keras.Input((6, 7, 3)), *steps]))
    model = models.logistic_regression((6, 7, 3), 3, backbone=backbone)
    models.head_of(model).kernel.assign(np.random.default_rng(0).normal(0, 0.2, (80, 3)))
    model.save(tmp_path / "own.keras")
    experiments.export(tmp_path / "own.keras", tmp_path / name)
    found = run_exported(tmp_path / name, data.x_test)[0]
    np.testing.assert_allclose(found, models.predict_proba(model, data.x_test), atol=1e-5)


@pytest.mark.parametrize(("classes", "multiclass"), [(2, "ovr"), (4, "ovo")])
def test_a_model_without_probabilities_gives_a_score_for_each_class(tmp_path, classes, multiclass):
    model, random = models.linear_svm(3, classes, multiclass=multiclass), np.random.default_rng(0)
    model.set_weights([random.normal(size=weight.shape) for weight in model.weights])
    model.save(tmp_path / "svm.keras")
    result = experiments.export(tmp_path / "svm.keras", tmp_path / "served")
    found, description = run_exported(result.path, x := random.normal(size=(30, 3)))
    assert found.shape == (30, classes)
    assert np.array_equal(found.argmax(axis=1), models.predict_classes(model, x))
    assert description["output"] == "scores"
    assert "no probabilities" in result.notes[-1]


@pytest.mark.parametrize("name", ["m.onnx", "served"])
def test_an_export_is_replaced_whole_and_only_on_request(tmp_path, monkeypatch, name):
    result = experiments.export(OLD, tmp_path / name)
    result.description.chmod(0o600)
    (result.description.parent / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="--overwrite"):
        experiments.export(OLD, tmp_path / name)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            experiments.export(OLD, tmp_path / name, overwrite=True)
    assert contents(tmp_path) == before
    experiments.export(STORED / "0.2" / "sweep", tmp_path / name, overwrite=True)
    assert contents(tmp_path).keys() == before.keys()
    assert contents(tmp_path) != before
    assert result.description.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("run", "must not replace an input"),
        ("link.onnx", "must not replace an input"),
        ("model.h5", "must end in .onnx"),
        ("theirs", "isn't from an earlier export"),
        ("theirs/saved_model.pb", "must end in .onnx"),
    ],
)
def test_other_files_are_never_replaced(tmp_path, capsys, out, message):
    shutil.copytree(OLD, tmp_path / "run")
    (tmp_path / "link.onnx").symlink_to(tmp_path / "run" / "best.keras")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "saved_model.pb").write_text("theirs")
    before = contents(tmp_path)
    assert main(["export", str(tmp_path / "run"), "--out", str(tmp_path / out), "--overwrite"]) == 2
    assert message in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_an_operation_that_onnx_lacks_is_an_error_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(layers.Metadata, "call", lambda _, inputs: tf.math.lgamma(inputs))
    with pytest.raises(ValueError, match=r"(?s)Can't export.*Lgamma"):
        experiments.export(OLD, tmp_path / "new" / "m.onnx")
    assert not list(tmp_path.iterdir())
