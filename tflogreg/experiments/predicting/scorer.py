"""Running a saved model on batches of new rows."""

import math

import numpy as np

from tflogreg import models
from tflogreg.datasets import ImageFormat
from tflogreg.datasets.data import image_shape_of
from tflogreg.datasets.image_set import decode_each
from tflogreg.experiments.predicting.saved_model import SavedModel
from tflogreg.experiments.results import keras_models

_VALUES_PER_BATCH = 2**21
_MOST_ROWS_PER_BATCH = 4096
_MOST_IMAGES_PER_BATCH = 64  # A model may enlarge its images, and its activations are larger still.


class Scorer:
    """Fits rows to a model's input, and computes their scores, `batch_size` rows at a time."""

    def __init__(self, opened: SavedModel) -> None:
        self._opened = opened
        self._compute = keras_models.batch_function(opened.model)
        self._shape = tuple(opened.model.inputs[0].shape[1:])
        self.family = models.head_of(opened.model).family
        most = _MOST_IMAGES_PER_BATCH if image_shape_of(self._shape) else _MOST_ROWS_PER_BATCH
        size = _VALUES_PER_BATCH // max(math.prod(self._shape), self.family.num_scores)
        self.batch_size = min(most, max(1, size))

    def image_format(self) -> ImageFormat:
        """How to read image files for the model."""
        if self._opened.image_format is None:
            raise ValueError(
                f"{self._opened.path} was trained on arrays that aren't images from 0 to 255, so "
                f"it can't read image files. Give it arrays with rows of shape {self._shape}."
            )
        return self._opened.image_format

    def takes(self, row_shape: tuple[int, ...]) -> bool:
        """Whether this is the model's shape, with or without an axis for a single channel."""
        return self._shape in (row_shape, (*row_shape, 1)) or row_shape == (*self._shape, 1)

    def shaped(self, rows: np.ndarray) -> np.ndarray:
        """Array rows for the model. Byte images of another size are scaled, as files are."""
        if self.takes(rows.shape[1:]):
            return rows
        image_format = self._opened.image_format
        is_bytes = rows.dtype.kind in "iu" and rows.size and rows.min() >= 0 and rows.max() <= 255
        if image_format and is_bytes and image_shape_of(rows.shape[1:]):
            return np.array(list(decode_each(list(rows.astype(np.uint8)), image_format)))
        raise ValueError(
            f"The model takes rows of shape {self._shape}, but these have shape {rows.shape[1:]}."
        )

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self._compute(rows.reshape(-1, *self._shape)).astype(np.float64)

    def ranked(self, scores: np.ndarray, top: int) -> np.ndarray:
        """The indices of each row's `top` classes, starting with the predicted one."""
        predicted = self.family.classes(scores)[:, None]
        if top == 1:
            return predicted
        if self.family.has_probabilities:
            merit = np.array(self.family.log_probabilities(scores))
        else:  # Two classes share one value, and the prediction alone puts them in order.
            merit = self.family.decision_values(scores).reshape(len(scores), -1)
            merit = merit + np.zeros(self.family.num_classes)
        np.put_along_axis(merit, predicted, np.inf, axis=1)
        return np.argsort(-merit, axis=1, kind="stable")[:, :top]
