"""Backbones as features. The presets are tested with the extras."""

import io
import sys
import types

import keras
import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image

from tflogreg import datasets, experiments, models
from tflogreg.experiments.features.extraction import extract

GRID = experiments.Grid(normalize="standardize", optimizer="sgd", learning_rate=0.5, l2=0)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for channel, name in enumerate(["red", "green"]):
        (root / name).mkdir()
        for i in range(40):
            pixels = random.integers(0, 150, (*random.integers(20, 90, 2), 3), np.uint8)
            pixels[..., channel] += 100
            Image.fromarray(pixels).save(root / name / f"{i}.jpg")
    return root


def backbone(folder, shape):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(6, 3, 2, activation="tanh")]
    model = keras.Sequential([keras.Input(shape), *layers, keras.layers.Dropout(0.5)])
    model.save(folder / "backbone.keras")
    return model, folder / "backbone.keras"


@pytest.mark.parametrize("command", ["compare", "sweep"])
def test_a_keras_file_sets_the_size_and_is_saved_inside_the_model(photos, tmp_path, command):
    _, path = backbone(tmp_path, (12, 16, 3))
    second = "softmax" if command == "compare" else GRID
    run = getattr(experiments, command)
    result = run(photos, second, features=path, out=tmp_path / "run", progress=False)
    assert "16×12 (the backbone's size)" in result.data.notes[0]
    assert result.table.test_accuracy[0] == 1
    path.unlink()
    model = keras.models.load_model(tmp_path / "run" / "best.keras")
    assert len(model.trainable_variables) == 2
    assert (models.predict_classes(model, result.data.x_test) == result.data.y_test).all()
    experiments.predict(tmp_path / "run", photos / "red", stream := io.StringIO(), progress=False)
    assert set(pd.read_csv(io.StringIO(stream.getvalue()))["class"]) == {"red"}


def test_features_are_the_backbones_pooled_output(photos, tmp_path):
    model, path = backbone(tmp_path, (None, None, 3))
    found = extract(photos, path, 10, 0, False).features.x_test
    expected = model(datasets.load(photos, 10).x_test).numpy().mean(axis=(1, 2))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_images_need_not_fit_in_memory(photos, tmp_path, monkeypatch):
    _, path = backbone(tmp_path, (100, 100, 3))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=10**6))
    with pytest.raises(MemoryError):
        datasets.load(photos, 100)
    result = experiments.compare(photos, "lda", features=path, progress=False)
    assert result.data.x_train.shape == (64, 100, 100, 3)


def test_grey_arrays_are_fitted_to_the_backbone_inside_the_model(tmp_path):
    digits = datasets.load("digits")
    model = keras.Sequential([keras.Input((12, 12, 3)), keras.layers.Flatten()])
    model.save(path := tmp_path / "flat.keras")
    result = experiments.compare(digits, "lda", features=path, out=tmp_path / "run", progress=False)
    saved = keras.models.load_model(tmp_path / "run" / "best.keras")
    accuracy = np.mean(saved.predict(digits.x_test, verbose=0).argmax(axis=1) == digits.y_test)
    assert accuracy == pytest.approx(result.table.test_accuracy[0])
    assert accuracy > 0.9
    with pytest.raises(ValueError, match=r"takes rows of shape \(12, 12, 3\).*\(3,\)"):
        experiments.compare(datasets.from_arrays(np.eye(6, 3), [0, 1] * 3), features=path)


def test_a_preset_without_the_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(
        ImportError, match=r'pip install "tflogreg\[pretrained\]".*"\.\[pretrained\]"'
    ):
        experiments.compare("digits", features="hf://facebook/dinov2-small")
