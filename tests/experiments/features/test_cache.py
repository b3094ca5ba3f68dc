"""The features that a result folder keeps."""

import dataclasses
import os

import keras
import numpy as np
import pytest
from PIL import Image

from tflogreg import datasets, experiments
from tflogreg.datasets.decoding import images
from tflogreg.experiments.features.extraction import extract
from tflogreg.experiments.results import layout


def save_photo(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (9, 11, 3), np.uint8)).save(path)


def save_backbone(path, seed=0, activation="tanh"):
    keras.utils.set_random_seed(seed)
    steps = [keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 3, activation=activation)]
    keras.Sequential([keras.Input((None, None, 3)), *steps]).save(path)


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i in range(20):
        save_photo(tmp_path / "photos" / "ab"[i % 2] / f"{i}.bmp", i)
    save_backbone("backbone.keras")
    (tmp_path / "run").mkdir()
    return tmp_path


@pytest.fixture
def decoded(monkeypatch):
    files, decode = [], images.decode

    def record(source, image_format):
        files.append(os.path.basename(source) if isinstance(source, str) else source)
        return decode(source, image_format)

    monkeypatch.setattr(images, "decode", record)
    return files


def features(folder=None, size=8, kind="backbone.keras", data="photos"):
    found = extract(data, kind, size, 0, False, folder, folder).features
    return np.concatenate([found.x_train, found.x_test])


def test_only_new_and_changed_files_are_decoded(work, decoded):
    features(work / "run")
    os.rename("photos/a/0.bmp", "photos/b/moved.bmp")
    os.remove("photos/a/2.bmp")
    save_photo(work / "photos/a/new.bmp", 100)
    stamp = os.stat("photos/b/1.bmp")
    save_photo(work / "photos/b/1.bmp", 101)  # It keeps its name, its length and its date.
    os.utime("photos/b/1.bmp", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    decoded.clear()
    found = features(work / "run")
    assert sorted(decoded) == ["1.bmp", "new.bmp"]
    np.testing.assert_allclose(found, features(), atol=1e-7)


@pytest.mark.parametrize("change", [{"seed": 1}, {"activation": "relu"}, None])
def test_another_backbone_or_size_reuses_nothing(work, change):
    first, size = features(work / "run"), 8 if change else 7
    if change:
        save_backbone("backbone.keras", **change)
    found = features(work / "run", size)
    assert np.array_equal(found, features(size=size))
    assert not np.allclose(found, first)


def test_patches_of_other_data_reuse_nothing(work):
    x = np.random.default_rng(0).integers(0, 256, (12, 6, 6, 1), np.uint8)
    data = datasets.from_arrays(x[:8], [0, 1] * 4, x[8:], [0, 1] * 2)
    first = features(work / "run", None, "patches", data)
    other = dataclasses.replace(data, x_train=255 - data.x_train)
    assert not np.allclose(features(work / "run", None, "patches", other)[8:], first[8:])


def test_damaged_features_are_computed_again(work):
    expected, path = features(work / "run"), work / "run" / layout.FEATURES
    whole = path.read_bytes()
    for damaged in (b"", whole[:-50], whole.replace(expected[3].tobytes(), bytes(16))):
        assert damaged != whole
        path.write_bytes(damaged)
        assert np.array_equal(features(work / "run"), expected)


def test_the_commands_share_the_features(work, decoded):
    options = {"features": "backbone.keras", "image_size": 8, "out": "run", "overwrite": True}
    first = experiments.compare("photos", "lda", **options)
    decoded.clear()
    grid = experiments.Grid(normalize="standardize", optimizer="sgd", l2=0, epochs=1)
    experiments.sweep("photos", grid, **options)
    assert not decoded
    assert experiments.compare("photos", "lda", **options).paths.equals(first.paths)
    experiments.compare("photos", "lda", out="run", overwrite=True)
    assert not (work / "run" / layout.FEATURES).exists()
