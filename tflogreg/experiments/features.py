"""The features that `compare` fits its classifiers on."""

import math

import keras
import numpy as np
from tqdm import tqdm

from tflogreg import layers
from tflogreg.datasets import Data
from tflogreg.datasets.data import require_memory

KINDS = ("pixels", "patches")
_BLOCK_VALUES = 2**22


def extract(
    data: Data, kind: str, seed: int, progress: bool
) -> tuple[keras.Model, np.ndarray, np.ndarray]:
    """The layers that turn raw rows into features, and the training and test features.

    Byte images are divided by 255. Other features are standardised, so that one penalty suits all.
    """
    first: list[keras.Layer] = [keras.layers.Flatten(dtype="float32")]
    is_rescaled = kind == "pixels" and data.image_shape and data.x_train.dtype == np.uint8
    if is_rescaled:
        first.append(keras.layers.Rescaling(1 / 255, dtype="float32"))
    elif kind == "patches":
        if data.image_shape is None:
            raise ValueError(
                f"Patch features need images. Received: rows of shape {data.input_shape}. "
                "The default, pixels, takes any features."
            )
        first = [layers.PatchFeatures(seed=seed, dtype="float32")]
    front = keras.Sequential([keras.Input(data.input_shape, dtype="float32"), *first])

    rows, width = len(data.y_train) + len(data.y_test), front.output_shape[1]
    require_memory(4 * rows * width, f"{rows:,} rows of {width:,} features", "Use fewer rows.")
    if kind == "patches":
        first[0].adapt(data.x_train)
    block = max(1, _BLOCK_VALUES // max(width, math.prod(data.input_shape)))
    train, test = (np.empty((len(y), width), np.float32) for y in (data.y_train, data.y_test))
    with tqdm(desc="Features", total=rows, unit=" rows", disable=not progress) as bar:
        for x, features in ((data.x_train, train), (data.x_test, test)):
            for start in range(0, len(x), block):
                part = np.asarray(x[start : start + block], np.float32)
                features[start : start + block] = front(part)
                bar.update(len(part))
    if not is_rescaled:
        standardize = layers.Standardize(dtype="float32")
        standardize.adapt(train)
        front.add(standardize)
        for features in (train, test):
            for start in range(0, len(features), block):
                features[start : start + block] = standardize(features[start : start + block])
    return front, train, test
