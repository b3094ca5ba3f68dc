"""Opening the model of a result folder of any format, with what it needs to label raw inputs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from tflogreg import layers, models
from tflogreg.datasets import ImageFormat
from tflogreg.datasets.data import image_shape_of
from tflogreg.datasets.splits import VALIDATION_FRACTION
from tflogreg.experiments import options
from tflogreg.experiments.comparing.classifiers import FAMILIES
from tflogreg.experiments.comparing.comparison import ranked_finalists
from tflogreg.experiments.results import layout
from tflogreg.experiments.results.keras_models import load_keras_file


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
    settings = layout.read_settings(path.parent)
    if settings and path.name in settings["files"]:
        return SavedModel(path, model, settings["data"]["class_names"], image_format)
    numbers = (-1, 1) if head.labels == "signed" else range(head.family.num_classes)
    note = (
        f"{path} holds no class names, and no {layout.SETTINGS} beside it lists it, "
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
    settings = layout.read_settings(folder)
    if settings is None:
        raise ValueError(
            f"MODEL must be a folder that `sweep` or `compare` wrote, or a .keras file. Received: "
            f"{folder}, which has no readable {layout.SETTINGS} of theirs."
        )
    if int(settings["format_version"]) > layout.FORMAT_VERSION:
        raise ValueError(
            f"{folder} has format {settings['format_version']}, and this tflogreg reads formats up "
            f"to {layout.FORMAT_VERSION}. Upgrade tflogreg."
        )
    if settings.get("command") == "evaluate":
        raise ValueError(
            f"MODEL must be a folder that `sweep` or `compare` wrote. Received: {folder}, which "
            f"holds only the scores of {settings['model']}."
        )
    if layout.BEST_MODEL in settings["files"]:
        return folder / layout.BEST_MODEL
    try:
        return folder / f"{_winner_of_format_1(folder, settings['data'])}.keras"
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{folder / layout.RESULTS} must be as `compare` wrote it, to tell the best model. "
            f"It has been changed ({error!r}), so give one of the folder's .keras files as MODEL."
        ) from error


def _winner_of_format_1(folder: Path, data: dict[str, Any]) -> str:
    """Such a comparison named no winner and recorded no log loss.

    Equal log losses make the rule prefer the most accurate of the models that have probabilities.
    """
    table = pd.read_csv(folder / layout.RESULTS)
    options.checked_models(table["model"].tolist())
    if not table["val_accuracy"].between(0, 1).all():
        raise ValueError("an accuracy is not from 0 to 1")
    families = [FAMILIES[name](len(data["class_names"])) for name in table["model"]]
    table["val_log_loss"] = [0.0 if family.has_probabilities else np.nan for family in families]
    held_rows = max(1, round(VALIDATION_FRACTION * data["train_rows"]))
    return ranked_finalists(table, held_rows)[0]
