"""Data sets that have a name: the built-in digits, and those of tensorflow-datasets."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from tflogreg import memory
from tflogreg.datasets.data import Data, from_arrays, from_images
from tflogreg.datasets.sizing import Sizing
from tflogreg.datasets.splits import TEST_FRACTION, stratified_split

OTHER_KINDS = (
    "`digits` (built in), a folder with one subfolder of images for each class, or an .npz file "
    "with x_train and y_train"
)
_TEST_SPLITS = ("test", "validation", "val", "valid")


def load_digits() -> Data:
    """scikit-learn's 1,797 digits as 8×8×1 images, with its 0–16 pixels stretched to 0–255."""
    from sklearn import datasets

    digits = datasets.load_digits()
    x, y = np.round(digits.images[..., None] * (255 / 16)).astype(np.uint8), digits.target
    train, test = stratified_split(y, TEST_FRACTION, seed=0)
    return from_arrays(x[train], y[train], x[test], y[test], name="digits")


def open_tfds(name: str, sizing: Sizing) -> Data | None:
    """Download (once) and read a tensorflow-datasets data set. None if it has no such name."""
    builder = _builder(name)
    if builder is None:
        return None
    input_key, label_key = _supervised_keys(builder, name)
    _download(builder, name)
    if "train" not in builder.info.splits:
        raise ValueError(f"{name} must have a train split. Received: {list(builder.info.splits)}.")

    inputs = builder.info.features[input_key]
    count = sum(
        split.num_examples
        for key, split in builder.info.splits.items()
        if key in ("train", *_TEST_SPLITS)
    )
    # Images that will be scaled stay encoded until they are needed.
    is_encoded = _is_image(inputs) and bool(
        sizing.requested
        or sizing.backbone
        or None in inputs.shape
        or not sizing.keeps(inputs.shape[:2], count)
    )
    if is_encoded:
        size = int(builder.info.dataset_size)
    else:
        size = count * math.prod(inputs.shape) * np.dtype(inputs.np_dtype).itemsize
    memory.require(size, f"The data set {name}", "Choose a smaller one.")

    notes: list[str] = []
    x_train, y_train = _read_split(builder, name, "train", is_encoded, notes)
    x_test = y_test = None
    for split in (split for split in _TEST_SPLITS if split in builder.info.splits):
        x, y = _read_split(builder, name, split, is_encoded, notes)
        if len(y):
            x_test, y_test = x, y
            if split != "test":
                notes.append(f"The {split} split serves as the test set.")
            break

    class_names = builder.info.features[label_key].names
    if not is_encoded:
        return from_arrays(
            x_train, y_train, x_test, y_test, name=name, class_names=class_names, notes=notes
        )
    sources = [*x_train, *([] if x_test is None else x_test)]
    sizing = replace(sizing, channels=1) if inputs.shape[2] == 1 else sizing
    return from_images(sources, y_train, y_test, sizing, name, class_names, notes)


def _builder(name: str) -> Any:
    import tensorflow_datasets as tfds

    full_name, colon, version = name.partition(":")
    base, slash, config = full_name.partition("/")
    base = base.lower()
    try:
        if config:  # Names are in lower case, but a config may have capitals.
            known = tfds.builder_cls(base).builder_configs
            config = next(
                (c for c in [config, *known] if c in known and c.lower() == config.lower()), config
            )
    except tfds.core.registered.DatasetNotFoundError:
        pass  # `tfds.builder` also finds prepared data sets whose class isn't installed.
    try:
        return tfds.builder(base + slash + config + colon + version)
    except tfds.core.registered.DatasetNotFoundError:
        return None
    except Exception as error:  # Each builder runs its own code, which may raise anything.
        raise ValueError(f"tensorflow-datasets can't open {name}: {error}") from error


def _is_image(feature: Any) -> bool:
    import tensorflow_datasets as tfds

    return isinstance(feature, tfds.features.Image) and np.dtype(feature.np_dtype).kind == "u"


def _supervised_keys(builder: Any, name: str) -> tuple[str, str]:
    """The names of the input and the label, if the data set suits a classifier."""
    import tensorflow_datasets as tfds

    keys = builder.info.supervised_keys or (None, None)
    inputs, labels = (builder.info.features[k] if isinstance(k, str) else None for k in keys[:2])
    is_array = isinstance(inputs, tfds.features.Image | tfds.features.Tensor)
    has_one_shape = is_array and inputs is not None and inputs.shape and None not in inputs.shape
    if not ((has_one_shape or _is_image(inputs)) and isinstance(labels, tfds.features.ClassLabel)):
        raise ValueError(
            f"{name} must have images, or vectors of one size, and one class for each. "
            f"Received: inputs {inputs} and labels {labels}."
        )
    return str(keys[0]), str(keys[1])


def _download(builder: Any, name: str) -> None:
    import tensorflow_datasets as tfds

    try:
        with _no_retries_when_offline():
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
    except Exception as error:  # Each builder runs its own code, which may raise anything.
        raise OSError(
            f"Can't download and prepare {name} with tensorflow-datasets. With no network, "
            f"DATA can be {OTHER_KINDS}.\nThe cause: {error}"
        ) from error


@contextmanager
def _no_retries_when_offline() -> Iterator[None]:
    """End a download whose host can't be reached, instead of retrying it for minutes.

    tensorflow-datasets has no setting for its ten retries, which wait over three minutes in all.
    urllib3 logs each one, from the thread that is about to make it, so an exception from a log
    filter stops it.
    """
    from urllib3.exceptions import ConnectTimeoutError, ProxyError

    def stop_retrying(record: logging.LogRecord) -> bool:
        for value in record.args or ():
            if isinstance(value, ConnectTimeoutError | ProxyError):
                raise ConnectionError(str(value))
        return True

    logger = logging.getLogger("urllib3.connectionpool")
    logger.addFilter(stop_retrying)
    try:
        yield
    finally:
        logger.removeFilter(stop_retrying)


def _read_split(
    builder: Any, name: str, split: str, is_encoded: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows of a split. tensorflow-datasets gives an unlabelled row the label -1."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    key = builder.info.supervised_keys[0]
    inputs, count = builder.info.features[key], builder.info.splits[split].num_examples
    x = np.empty(count, object) if is_encoded else np.empty((count, *inputs.shape), inputs.np_dtype)
    y, done = np.empty(count, np.int64), 0
    decoders = {key: tfds.decode.SkipDecoding()} if is_encoded else None
    try:
        batches = builder.as_dataset(split=split, as_supervised=True, decoders=decoders).batch(256)
        for rows, labels, *_ in batches.as_numpy_iterator():
            end = done + int(np.count_nonzero(labels >= 0))
            x[done:end], y[done:end], done = rows[labels >= 0], labels[labels >= 0], end
    except (NotImplementedError, tf.errors.OpError) as error:
        raise ValueError(
            f"Can't read {name} from {builder.data_dir}, which must hold intact TFRecord files. "
            "If it holds ArrayRecord or Parquet files, set TFDS_DATA_DIR to another folder, so "
            f"that the data set is prepared again.\nThe cause: {error}"
        ) from error
    if done < count:
        notes.append(f"Skipped {count - done:,} unlabelled row(s) of the {split} split.")
    return x[:done], y[:done]
