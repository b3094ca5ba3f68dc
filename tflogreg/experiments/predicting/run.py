"""Labelling new images or arrays with a saved model, as rows of CSV."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from tqdm import tqdm

from tflogreg import models
from tflogreg.datasets import npz
from tflogreg.datasets.data import image_shape_of
from tflogreg.datasets.image_set import decode_each
from tflogreg.datasets.images import UnreadableImage
from tflogreg.experiments.predicting.input_files import Location, is_array_file, list_inputs
from tflogreg.experiments.predicting.label_table import LabelTable, RowOrigin
from tflogreg.experiments.predicting.saved_model import SavedModel, open_model
from tflogreg.experiments.results import keras_models, writing

_VALUES_PER_BATCH = 2**21
_MOST_ROWS_PER_BATCH = 4096
_MOST_IMAGES_PER_BATCH = 64  # A model may enlarge its images, and its activations are larger still.


@dataclass(frozen=True)
class PredictResult:
    """What `predict` did.

    Attributes:
        model_file: the .keras file that it used.
        labelled: how many rows it wrote.
        unreadable: the cause for each file or row that it left out.
        notes: sentences on skipped files, and on whatever had to be assumed.
    """

    model_file: Path
    labelled: int
    unreadable: dict[str, str]
    notes: tuple[str, ...]


def predict(
    model: Location,
    inputs: Location | Iterable[Location],
    out: Location | TextIO,
    *,
    overwrite: bool = False,
    progress: bool = True,
) -> PredictResult:
    """Write the predicted class of each image or array row, and its probability, as CSV.

    Images are read exactly as they were for training, a batch at a time. An unreadable file is
    left out and listed in the result, and the others are still labelled.

    Args:
        model: a folder that `sweep` or `compare` wrote, or one of its .keras files.
        inputs: image files, folders of images, .npy files or .npz files.
        out: the CSV file to write, or an open text stream.
        overwrite: whether to replace an existing file at `out`.
        progress: whether to show a progress bar.
    """
    files, notes = list_inputs(model, inputs)
    with ExitStack() as stack:
        if isinstance(out, str | os.PathLike):
            path = stack.enter_context(writing.result_file(out, overwrite))
            out = stack.enter_context(path.open("w", encoding="utf-8", newline=""))
        opened = open_model(Path(model).expanduser())
        labeller = _Labeller(opened, files)
        table = LabelTable(out, files)
        total = None if any(map(is_array_file, files)) else len(files)
        with tqdm(desc="Labelling", total=total, unit=" rows", disable=not progress) as bar:
            for sources, rows in labeller.batches():
                table.write(labeller.label(sources, rows))
                bar.update(len(sources))
        if labeller.unreadable and not table.count:
            name, cause = next(iter(labeller.unreadable.items()))
            raise ValueError(f"None of the inputs can be labelled. The first is {name}: {cause}")
    if not labeller.family.has_probabilities:
        notes.append("This model gives no probabilities, so that column is empty.")
    return PredictResult(opened.path, table.count, labeller.unreadable, (*opened.notes, *notes))


class _Labeller:
    """Reads files in batches and labels their rows. It records those that it can't label."""

    def __init__(self, opened: SavedModel, files: Sequence[str]) -> None:
        self._opened, self._files = opened, files
        self._scores = keras_models.batch_function(opened.model)
        self._shape = tuple(opened.model.inputs[0].shape[1:])
        self.family = models.head_of(opened.model).family
        self.unreadable: dict[str, str] = {}
        most = _MOST_IMAGES_PER_BATCH if image_shape_of(self._shape) else _MOST_ROWS_PER_BATCH
        size = _VALUES_PER_BATCH // max(math.prod(self._shape), self.family.num_scores)
        self._batch_size = min(most, max(1, size))
        if opened.image_format is None and not all(map(is_array_file, files)):
            raise ValueError(
                f"{opened.path} was trained on arrays that aren't images from 0 to 255, so it "
                f"can't read image files. Give it an .npy file with rows of shape {self._shape}."
            )

    def batches(self) -> Iterator[tuple[list[RowOrigin], np.ndarray]]:
        for is_array, group in itertools.groupby(self._files, is_array_file):
            files = list(group)
            if is_array:
                for file in files:
                    try:
                        yield from self._array_batches(file)
                    except (ValueError, OSError, MemoryError) as error:
                        self.unreadable[file] = str(error)
            else:
                for start in range(0, len(files), self._batch_size):
                    yield self._image_batch(files[start : start + self._batch_size])

    def label(
        self, sources: list[RowOrigin], rows: np.ndarray
    ) -> Iterator[tuple[RowOrigin, str, str]]:
        """Each source with its class and that class's probability."""
        if not sources:
            return
        scores = self._scores(rows.reshape(-1, *self._shape)).astype(np.float64)
        is_valid: Any = np.isfinite(scores).all(axis=1)
        scores[~is_valid] = 0
        classes = self.family.classes(scores)
        texts = [""] * len(scores)
        if self.family.has_probabilities:
            probabilities = self.family.probabilities(scores)[np.arange(len(scores)), classes]
            texts = [f"{probability:.6f}" for probability in probabilities.tolist()]
        for source, valid, index, text in zip(sources, is_valid, classes, texts, strict=True):
            if valid:
                yield source, self._opened.class_names[index], text
            else:
                name = source[0] if source[1] == "" else f"{source[0]}, row {source[1]}"
                self.unreadable[name] = "it has missing, infinite or overflowing values"

    def _image_batch(self, files: list[str]) -> tuple[list[RowOrigin], np.ndarray]:
        assert self._opened.image_format is not None
        sources: list[RowOrigin] = []
        rows = []
        for file, image in zip(files, decode_each(files, self._opened.image_format), strict=True):
            if isinstance(image, UnreadableImage):
                self.unreadable[file] = str(image)
            else:
                sources.append((file, ""))
                rows.append(image)
        return sources, np.array(rows)

    def _array_batches(self, file: str) -> Iterator[tuple[list[RowOrigin], np.ndarray]]:
        array = npz.rows_to_label(Path(file))
        if array.dtype.kind not in "biuf" or not array.shape:
            raise ValueError(f"it must hold rows of numbers, but its dtype is {array.dtype}")
        if self._matches(array.shape) and not self._matches(array.shape[1:]):
            array = array[None]
        for start in range(0, len(array), self._batch_size):
            rows = np.array(array[start : start + self._batch_size])
            yield [(file, start + i) for i in range(len(rows))], self._shaped(rows)

    def _matches(self, row_shape: tuple[int, ...]) -> bool:
        """Whether this is the model's shape, with or without an axis for a single channel."""
        return self._shape in (row_shape, (*row_shape, 1)) or row_shape == (*self._shape, 1)

    def _shaped(self, rows: np.ndarray) -> np.ndarray:
        """Array rows for the model. Byte images of another size are scaled, as files are."""
        if self._matches(rows.shape[1:]):
            return rows
        image_format = self._opened.image_format
        is_bytes = rows.dtype.kind in "iu" and rows.size and rows.min() >= 0 and rows.max() <= 255
        if image_format and is_bytes and image_shape_of(rows.shape[1:]):
            return np.array(list(decode_each(list(rows.astype(np.uint8)), image_format)))
        raise ValueError(
            f"the model takes rows of shape {self._shape}, but these have shape {rows.shape[1:]}"
        )
