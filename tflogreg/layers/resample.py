"""Scaling images inside a model, as Pillow scales them outside."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image


@keras.saving.register_keras_serializable("tflogreg")
class Resample(keras.layers.Layer):
    """Scales a part of each image to a given size, as Pillow's `Image.resize` does.

    Pretrained networks have learned from Pillow's antialiased images, which differ from those of
    `keras.layers.Resizing`. This layer is two matrix products, so it also compiles and exports.

    Args:
        height, width: the size of the output.
        box: the left, top, right and bottom edges of the part to keep, in pixels of the input.
        interpolation: the name of one of Pillow's filters, such as `"bilinear"` or `"bicubic"`.
        as_bytes: whether to round to whole numbers from 0 to 255, as Pillow does for a photo.

    >>> images = np.arange(4.0).reshape(1, 1, 4, 1)
    >>> Resample(1, 1, (0, 0, 4, 1), "bilinear")(images).numpy()
    array([[[[1.5]]]], dtype=float32)
    """

    def __init__(
        self,
        height: int,
        width: int,
        box: Sequence[float],
        interpolation: str = "bicubic",
        as_bytes: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.height, self.width, self.box = height, width, tuple(box)
        self.interpolation, self.as_bytes = interpolation, as_bytes

    def build(self, input_shape: tuple[int, ...]) -> None:
        left, top, right, bottom = self.box
        self._across = self._matrix(input_shape[2], self.width, left, right)
        self._down = self._matrix(input_shape[1], self.height, top, bottom)

    def call(self, images: Any) -> Any:
        images = ops.cast(images, self.compute_dtype)
        return separably(images, self._across, self._down, self.as_bytes)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape[0], self.height, self.width, input_shape[3]

    def get_config(self) -> dict[str, Any]:
        names = ("height", "width", "box", "interpolation", "as_bytes")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}

    def _matrix(self, old: int, new: int, start: float, end: float) -> np.ndarray:
        """The share of each old pixel in each new one. Scaling the identity matrix reveals it."""
        identity = Image.fromarray(np.eye(old, dtype=np.float32))
        method = Image.Resampling[self.interpolation.upper()]
        return np.array(identity.resize((new, old), method, (start, 0, end, old)))


def separably(images: Any, across: np.ndarray, down: np.ndarray, as_bytes: bool = False) -> Any:
    """Images whose rows and then columns are multiplied by matrices of shape (old, new)."""
    channels = images.shape[3]
    x = ops.transpose(images, (0, 3, 1, 2))
    for matrix in (across, down):
        lines, length = x.shape[2:]
        x = ops.matmul(ops.reshape(x, (-1, length)), ops.convert_to_tensor(matrix, x.dtype))
        if as_bytes:
            x = ops.clip(ops.floor(x + 0.5), 0.0, 255.0)
        x = ops.transpose(ops.reshape(x, (-1, channels, lines, matrix.shape[1])), (0, 1, 3, 2))
    return ops.transpose(x, (0, 2, 3, 1))
