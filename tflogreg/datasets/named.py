"""Data sets that have a name: the built-in digits, and those of tensorflow-datasets."""

import functools
import math
from typing import Any
from unittest import mock

import numpy as np

from tflogreg.datasets.data import (
    TEST_FRACTION,
    Data,
    from_arrays,
    from_unsplit,
    require_memory,
    stratified_split,
)

OTHER_KINDS = (
    "`digits` (built in), a folder of train/<class>/ and test/<class>/ images, or an .npz file "
    "with x_train, y_train, x_test and y_test"
)
_TIMEOUT = (5, 60)  # seconds to connect, and between two blocks of a download


def load_digits() -> Data:
    """scikit-learn's 1,797 digits as 8×8×1 images, with its 0–16 pixels stretched to 0–255."""
    from sklearn import datasets

    digits = datasets.load_digits()
    x, y = np.round(digits.images[..., None] * (255 / 16)).astype(np.uint8), digits.target
    train, test = stratified_split(y, TEST_FRACTION, seed=0)
    return from_arrays(x[train], y[train], x[test], y[test], name="digits")


def load_tfds(name: str) -> Data | None:
    """Download (once) and read a tensorflow-datasets data set. None if it has no such name."""
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name)
    except tfds.core.registered.DatasetNotFoundError:
        return None
    keys = builder.info.supervised_keys or (None, None)
    inputs, labels = (builder.info.features[k] if isinstance(k, str) else None for k in keys[:2])
    if not (
        isinstance(inputs, tfds.features.Image | tfds.features.Tensor)
        and isinstance(labels, tfds.features.ClassLabel)
        and inputs.shape
        and None not in inputs.shape
    ):
        raise ValueError(
            f"{name} must have images or vectors of one size, and one class for each. "
            f"Received: inputs {inputs} and labels {labels}."
        )
    _download(builder, name)

    splits = builder.info.splits
    if "train" not in splits:
        raise ValueError(f"{name} must have a train split. Received: {list(splits)}.")
    parts = ["train", *[part for part in ("test", "validation") if part in splits][:1]]
    row_size = math.prod(inputs.shape) * np.dtype(inputs.np_dtype).itemsize
    size = row_size * sum(splits[part].num_examples for part in parts)
    require_memory(size, f"The data set {name}", "Choose a smaller one.")

    train, *test = (_read_split(builder, part, inputs) for part in parts)
    class_names = builder.info.features[keys[1]].names
    if not test:
        return from_unsplit(*train, name, class_names)
    notes = [] if parts[1] == "test" else ["The validation split serves as the test set."]
    return from_arrays(*train, *test[0], name=name, class_names=class_names, notes=notes)


def _download(builder: Any, name: str) -> None:
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core.download import downloader

    # The downloader has no setting for these. Left alone, it retries for minutes with no network.
    impatient = mock.patch.multiple(
        downloader,
        MAX_RETRIES=2,
        _open_url=functools.partial(downloader._open_url, timeout=_TIMEOUT),
    )
    try:
        with impatient:
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
    except Exception as error:  # each builder runs its own code, which may raise anything
        raise OSError(
            f"Can't download and prepare {name} with tensorflow-datasets. With no network, "
            f"DATA can be {OTHER_KINDS}.\nThe cause: {error}"
        ) from error


def _read_split(builder: Any, split: str, inputs: Any) -> tuple[np.ndarray, np.ndarray]:
    count = builder.info.splits[split].num_examples
    x, y = np.empty((count, *inputs.shape), inputs.np_dtype), np.empty(count, np.int64)
    done = 0
    batches = builder.as_dataset(split=split, as_supervised=True, batch_size=256)
    for rows, labels, *_ in batches.as_numpy_iterator():
        x[done : done + len(rows)], y[done : done + len(rows)] = rows, labels
        done += len(rows)
    return x, y
