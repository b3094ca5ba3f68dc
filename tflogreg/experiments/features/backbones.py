"""A user's or a pretrained network as a fixed map from a data set's rows to feature vectors."""

import dataclasses
import math

import keras
import numpy as np

from tflogreg import layers
from tflogreg.datasets import Data, ImageFormat
from tflogreg.datasets.data import image_shape_of
from tflogreg.datasets.decoding.framing import kept_shares
from tflogreg.datasets.sizing import Size, Sizing, described
from tflogreg.kernels import shapes

_DEFAULT_SIZE = (224, 224)  # For a backbone that takes images of any size.


class Backbone:
    """A Keras model with one input and one output.

    Args:
        name: what to call it in messages.
        identity: a text that differs for two models that compute differently with equal weights.
        sizing: the crop, the framing and the interpolation that it expects.
        needs_bytes: whether it is known to need pixels on the 0–255 scale.
    """

    def __init__(
        self,
        model: keras.Model,
        name: str,
        identity: str,
        sizing: Sizing | None = None,
        needs_bytes: bool = False,
    ) -> None:
        inputs, outputs = (getattr(model, part, None) or [] for part in ("inputs", "outputs"))
        if len(inputs) != 1 or len(outputs) != 1:
            raise ValueError(
                f"{name} must be a built Functional or Sequential model with one input and one "
                f"output. Received: {len(inputs)} inputs and {len(outputs)} outputs."
            )
        self._model, self._name, self._identity = model, name, identity
        self._sizing, self._needs_bytes = sizing or Sizing(), needs_bytes
        self._row_shape = tuple(inputs[0].shape[1:])
        self._image_shape = image_shape_of(self._row_shape)

    def sizing(self, requested: Size | None) -> Sizing:
        """How to size images that are read from files for this backbone."""
        if self._image_shape is None:
            return Sizing(requested)
        height, width, channels = self._image_shape
        own = (height, width) if height and width else None
        return dataclasses.replace(
            self._sizing,
            requested=requested,
            backbone=own,
            default=_DEFAULT_SIZE,
            channels=channels,
        )

    def on(self, data: Data) -> tuple[Data, keras.Layer, str]:
        """`data` with notes on how its rows are adapted, their layer, and that layer's identity."""
        notes: list[str] = []
        rows = x = keras.Input(data.input_shape, dtype="float32")
        if self._needs_bytes and isinstance(data.x_train, np.ndarray):
            x = self._on_byte_scale(x, data.x_train, notes)
        if data.image_shape and self._image_shape:
            x = self._fitted(
                keras.layers.Reshape(data.image_shape, dtype="float32")(x), data, notes
            )
        if not shapes.may_equal(self._row_shape, tuple(x.shape[1:])):
            raise ValueError(
                f"{self._name} takes rows of shape {self._row_shape}. Received: rows of shape "
                f"{data.input_shape}. Choose other features for this data."
            )
        structure = getattr(self._model, "input", None)
        features = self._model(dict.fromkeys(structure, x) if isinstance(structure, dict) else x)
        model = keras.Model(rows, _pooled(keras.tree.flatten(features)[0]))
        data = dataclasses.replace(
            data, notes=(*data.notes, *notes), image_format=self._image_format(data)
        )
        identity = repr([self._identity, self._sizing, notes])  # The notes name each adaptation.
        return data, layers.Frozen(model, dtype="float32"), identity

    def _image_format(self, data: Data) -> ImageFormat | None:
        """How files become rows. After arrays, too, they aren't cropped if the backbone doesn't."""
        if data.image_format or not data.has_byte_images or self._sizing.framing != "stretch":
            return data.image_format
        assert data.image_shape is not None
        height, width, channels = data.image_shape
        interpolation = self._sizing.interpolation
        return ImageFormat(height, width, channels, framing="stretch", interpolation=interpolation)

    def _on_byte_scale(
        self, x: keras.KerasTensor, rows: np.ndarray, notes: list[str]
    ) -> keras.KerasTensor:
        lowest, highest = rows.min(), rows.max()
        if lowest < 0 or highest > 255:
            raise ValueError(
                f"{self._name} takes images with values from 0 to 255, or from 0 to 1, and "
                f"normalises them itself. Received: values from {lowest:g} to {highest:g}."
            )
        if highest > 1 or rows.dtype.kind != "f":
            return x
        notes.append("The values run from 0 to 1, so they are multiplied by 255 for the backbone.")
        return keras.layers.Rescaling(255.0, dtype="float32")(x)

    def _fitted(self, x: keras.KerasTensor, data: Data, notes: list[str]) -> keras.KerasTensor:
        """Gives images the backbone's size, crop and channels, unless they were decoded so."""
        assert self._image_shape is not None
        height, width, channels = self._image_shape
        old, new, sizing = x.shape[1:3], (height, width), self._sizing
        is_cropped = sizing.crop == 1 or (data.image_format and data.image_format.crop < 1)
        if height and width and (old != new or not is_cropped):
            is_whole = (sizing.framing, sizing.crop) == ("stretch", 1)
            notes.append(
                f"The model scales the images from {described(old)} to the backbone's "
                f"{described(new)}{'' if is_whole else ', with a centre crop'}."
            )
            shares = kept_shares(old, new, sizing.crop, sizing.framing)
            box = (np.array(shares) * np.tile(old[::-1], 2)).tolist()
            as_bytes = self._needs_bytes or data.has_byte_images
            x = layers.Resample(*new, box, sizing.interpolation, as_bytes, dtype="float32")(x)
        if (x.shape[3], channels) == (1, 3):
            x = keras.layers.Concatenate(dtype="float32")([x] * 3)
        if len(self._row_shape) == 2 and x.shape[3] == 1:
            x = keras.layers.Reshape(x.shape[1:3], dtype="float32")(x)
        return x


def _pooled(x: keras.KerasTensor) -> keras.KerasTensor:
    """The mean over all the positions of a feature map or a sequence."""
    if len(x.shape) == 4:
        return keras.layers.GlobalAveragePooling2D(dtype="float32")(x)
    if len(x.shape) == 3:
        return keras.layers.GlobalAveragePooling1D(dtype="float32")(x)
    return keras.layers.Reshape((math.prod(x.shape[1:]),), dtype="float32")(x)
