"""The models that the commands save: building one, and opening one to predict with."""

import dataclasses
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from tflogreg import layers, models
from tflogreg.datasets import Data, ImageFormat
from tflogreg.datasets.data import image_shape_of
from tflogreg.datasets.splits import VALIDATION_FRACTION
from tflogreg.experiments import options, output, paths, scores
from tflogreg.families import Family
from tflogreg.layers import tensors


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A model, and what is needed to label raw inputs with it.

    Attributes:
        path: its .keras file.
        image_format: how to read images for it, or None if it wasn't trained on byte images.
        notes: sentences on whatever had to be assumed.
    """

    path: Path
    model: keras.Model
    class_names: Sequence[str]
    image_format: ImageFormat | None
    notes: Sequence[str] = ()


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
    except (zipfile.BadZipFile, KeyError) as error:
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


def open_model(source: Path) -> SavedModel:
    """The best model of a result folder, or the model in a .keras file."""
    path = _best_file(source) if source.is_dir() else source
    model = load_keras_file(path)
    try:
        head = models.head_of(model)
        if head.family.multilabel or len(model.inputs) != 1:
            raise ValueError("It must take one input, and predict one class for each row.")
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{path} must be a model from `sweep` or `compare`. {error}") from error
    if metadata := _metadata(model):
        fields = metadata.image_format
        return SavedModel(
            path, model, metadata.class_names, ImageFormat(**fields) if fields else None
        )

    # Format 1 kept the class names in settings.json alone, and used all 16 bits as the scale.
    image_format = None
    if (shape := image_shape_of(tuple(model.inputs[0].shape[1:]))) and None not in shape:
        image_format = ImageFormat(shape[0], shape[1], shape[2], value_range=(0, 2**16 - 1))
    settings = output.read_settings(path.parent)
    if settings and path.name in settings["files"]:
        return SavedModel(path, model, settings["data"]["class_names"], image_format)
    numbers = (-1, 1) if head.labels == "signed" else range(head.family.num_classes)
    note = (
        f"{path} holds no class names, and no {output.SETTINGS} beside it lists it, "
        "so the classes are written as numbers."
    )
    return SavedModel(path, model, [str(number) for number in numbers], image_format, [note])


def _metadata(model: keras.Model) -> layers.Metadata | None:
    """The last `Metadata` layer. An earlier one would belong to a model used as the backbone."""
    for layer in reversed(model.layers):
        found = _metadata(layer) if isinstance(layer, keras.Model) else layer
        if isinstance(found, layers.Metadata):
            return found
    return None


def _best_file(folder: Path) -> Path:
    settings = output.read_settings(folder)
    if settings is None:
        raise ValueError(
            f"MODEL must be a folder that `sweep` or `compare` wrote, or a .keras file. Received: "
            f"{folder}, which has no readable {output.SETTINGS} of theirs."
        )
    if settings["format_version"] > output.FORMAT_VERSION:
        raise ValueError(
            f"{folder} has format {settings['format_version']}, and this tflogreg reads formats up "
            f"to {output.FORMAT_VERSION}. Upgrade tflogreg."
        )
    if output.BEST_MODEL in settings["files"]:
        return folder / output.BEST_MODEL
    # A comparison of format 1 named no winner and recorded no log loss. Equal log losses make
    # the rule prefer the most accurate of the models that have probabilities.
    table, data = pd.read_csv(folder / output.RESULTS), settings["data"]
    options.checked_models(table["model"].tolist())
    families = [paths.FAMILIES[name](len(data["class_names"])) for name in table["model"]]
    table["val_log_loss"] = [0.0 if family.has_probabilities else np.nan for family in families]
    held_rows = max(1, round(VALIDATION_FRACTION * data["train_rows"]))
    return folder / f"{scores.ranked_finalists(table, held_rows)[0]}.keras"
