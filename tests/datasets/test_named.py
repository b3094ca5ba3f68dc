import socket
import time

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import downloader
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
    before = downloader.MAX_RETRIES, downloader._open_url
    with pytest.raises(OSError, match=r"cifar10.*`digits`.*folder.*\.npz"):
        datasets.load("cifar10")
    assert 1 <= len(lookups) <= 3
    assert sum(waits) < 2
    assert (downloader.MAX_RETRIES, downloader._open_url) == before


def test_an_unknown_or_unsuitable_name_is_refused_before_any_download(lookups):
    with pytest.raises(FileNotFoundError, match=r"`digits`.*'cifar11'"):
        datasets.load("cifar11")
    with pytest.raises(ValueError, match="one size"):
        datasets.load("cats_vs_dogs")
    assert not lookups
