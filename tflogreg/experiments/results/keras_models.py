"""The Keras models of a result folder: building one, loading a file, and running a model."""

import dataclasses
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tflogreg import layers, models
from tflogreg.datasets import Data, ImageFormat
from tflogreg.experiments import options
from tflogreg.families import Family
from tflogreg.layers import tensors


def build_model(
    data: Data,
    preprocessing: Sequence[keras.Layer],
    family: Family,
    weights: Sequence[np.ndarray],
    dtype: str,
    **factory_options: Any,
) -> keras.Model:
    """A compiled model that takes `data`'s raw rows through `preprocessing` to a fitted head."""
    image_format = data.image_format
    if image_format is None and data.image_shape and data.has_byte_images:
        height, width, channels = data.image_shape
        image_format = ImageFormat(height, width, channels)
    metadata = layers.Metadata(
        data.class_names, dataclasses.asdict(image_format) if image_format else None, dtype=dtype
    )
    backbone = keras.Sequential(
        [keras.Input(data.input_shape, dtype=dtype), *preprocessing, metadata]
    )
    model = models.linear_classifier(
        data.input_shape, family, backbone=backbone, dtype=dtype, **factory_options
    )
    models.head_of(model).set_weights(weights)
    model.optimizer.build(model.trainable_variables)  # Otherwise, loading the model warns.
    return model


def batch_function(model: keras.Model) -> Callable[[np.ndarray], np.ndarray]:
    """The model's output for a batch of any length and dtype."""
    dtype, shape = model.inputs[0].dtype, (None, *model.inputs[0].shape[1:])
    run = tensors.as_graph(lambda x: model(x, training=False), keras.KerasTensor(shape, dtype))

    def compute(x: np.ndarray) -> np.ndarray:
        with tensors.without_gradients():
            return tensors.to_numpy(run(tensors.to_tensors(np.asarray(x, dtype))))

    return compute


def load_keras_file(path: Path) -> keras.Model:
    """The model in a .keras file, loaded in Keras's safe mode and without its optimizer."""
    try:
        with zipfile.ZipFile(path) as archive:
            needs_hub = b'"module": "keras_hub.' in archive.read("config.json")
            # Keras seeks within the weights, and that skips their checksum.
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"the checksum of its {damaged} is wrong")
    except FileNotFoundError, PermissionError:
        raise
    except Exception as error:  # zipfile and each decompressor raise their own.
        raise ValueError(f"{path} is not a .keras file, or is damaged: {error}.") from error
    if needs_hub:
        options.import_keras_hub(f"The model in {path}")
    try:
        return keras.models.load_model(path, compile=False)
    except Exception as error:  # Each layer runs its own code, which may raise anything.
        cause = str(error).strip().splitlines()[-1:] or [type(error).__name__]
        raise ValueError(
            f"Keras {keras.__version__} can't load {path}. It may be damaged, come from a newer "
            f"Keras, or hold layers with code of their own.\nThe cause: {cause[0][:500]}"
        ) from error
