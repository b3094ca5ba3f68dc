import socket
import time

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from tflogreg import datasets

NAMES = tuple(f"kind{i}" for i in range(10))


@pytest.fixture(autouse=True)
def lookups(tmp_path, monkeypatch):
    """Cuts the network off before any name is looked up, and keeps TFDS in a folder of its own."""
    hosts = []

    def refuse(host, *args, **kwargs):
        hosts.append(host)
        raise socket.gaierror("no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", True)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    return hosts


def write_cifar(root):
    """CIFAR-10's binary layout: a label byte, then the red, green and blue planes."""
    folder = root / "cifar-10-batches-bin"
    folder.mkdir()
    (folder / "batches.meta.txt").write_text("\n".join(NAMES) + "\n")
    random = np.random.default_rng(0)
    labels = {}
    for name in [f"data_batch_{i}" for i in range(1, 6)] + ["test_batch"]:
        images = random.integers(0, 256, (10, 32, 32, 3), np.uint8)
        rows = np.column_stack([np.arange(10), images.transpose(0, 3, 1, 2).reshape(10, -1)])
        rows.astype(np.uint8).tofile(folder / f"{name}.bin")
        labels |= {image.tobytes(): (name[:4], label) for label, image in enumerate(images)}
    return labels


def test_cifar10_through_the_real_builder(tmp_path, monkeypatch, lookups):
    expected = write_cifar(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: tmp_path)
        data = datasets.load("cifar10")
    found = {
        image.tobytes(): (part, label)
        for part, x, y in [("data", data.x_train, data.y_train), ("test", data.x_test, data.y_test)]
        for image, label in zip(x, y, strict=True)
    }
    assert found == expected
    assert data.class_names == NAMES
    np.testing.assert_array_equal(datasets.load("cifar10").x_train, data.x_train)
    assert not lookups


def test_no_network_fails_without_long_retries_and_names_the_other_kinds(monkeypatch, lookups):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    with pytest.raises(OSError, match=r"cifar10.*`digits`.*folder.*\.npz"):
        datasets.load("cifar10")
    assert 1 <= len(lookups) <= 3
    assert sum(waits) < 2


def test_an_unknown_or_unsuitable_name_is_refused_before_any_download(lookups):
    with pytest.raises(FileNotFoundError, match=r"`digits`.*'cifar11'"):
        datasets.load("cifar11")
    with pytest.raises(ValueError, match="one class for each"):
        datasets.load("imdb_reviews")
    with pytest.raises((ValueError, OSError), match=r"mnist:1\.0\.0"):
        datasets.load("mnist:1.0.0")
    assert not lookups


class TflogregPets(tfds.core.GeneratorBasedBuilder):
    """Dark and light images of mixed sizes, with a test split that has no labels."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="Mixed"), tfds.core.BuilderConfig(name="Same"))

    def _info(self):
        shape = (None, None, 3) if self.builder_config.name == "Mixed" else (9, 9, 3)
        features = {
            "image": tfds.features.Image(shape=shape),
            "label": tfds.features.ClassLabel(names=["dark", "light"]),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager):
        labels = {"train": [0, 1, 0, 1, -1], "validation": [0, 1], "test": [-1] * 3}
        return {split: self._generate_examples(values) for split, values in labels.items()}

    def _generate_examples(self, labels):
        for i, label in enumerate(labels):
            width = 9 + i * (self.builder_config.name == "Mixed")
            yield i, {"image": np.full((9, width, 3), 200 * (label > 0), np.uint8), "label": label}


@pytest.mark.parametrize(("config", "side"), [("Mixed", 32), ("same", 9)])
def test_mixed_sizes_unlabelled_rows_and_a_config_with_capitals(config, side):
    data = datasets.load(f"tflogreg_pets/{config}")
    assert (data.x_train.shape, data.x_test.shape) == ((4, side, side, 3), (2, side, side, 3))
    for x, y in [(data.x_train, data.y_train), (data.x_test, data.y_test)]:
        np.testing.assert_array_equal(x.mean(axis=(1, 2, 3)), 200 * y)
    assert "The validation split serves as the test set." in data.notes
    assert datasets.load(f"tflogreg_pets/{config}", image_size=5).input_shape == (5, 5, 3)


def test_array_record_files_get_a_message():
    pytest.importorskip("array_record", reason="TensorFlow Datasets installs it on Linux only.")
    TflogregPets(config="Same", file_format="array_record").download_and_prepare()
    with pytest.raises(ValueError, match=r"ArrayRecord.*TFDS_DATA_DIR"):
        datasets.load("tflogreg_pets/Same")
