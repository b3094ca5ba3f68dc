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

from tflogreg.datasets import npz
from tflogreg.datasets.decoding.images import UnreadableImage
from tflogreg.datasets.image_set import decode_each
from tflogreg.experiments import options
from tflogreg.experiments.predicting.input_files import Location, is_array_file, list_inputs
from tflogreg.experiments.predicting.label_table import LabelTable, RowOrigin
from tflogreg.experiments.predicting.saved_model import SavedModel, open_model
from tflogreg.experiments.predicting.scorer import Scorer
from tflogreg.experiments.progress import progress_bar
from tflogreg.experiments.results import writing
from tflogreg.matrices import slices


@dataclass(frozen=True)
class PredictResult:
    """What `predict` did.

    Attributes:
        model_file: the .keras file that it used.
        labelled: how many images and rows it labelled.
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
    top: int = 1,
    min_probability: float = 0.0,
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
        top: how many classes to write for each input, best first, each on a line of its own.
        min_probability: the class is left empty on a line whose probability is below this.
        overwrite: whether to replace an existing file at `out`.
        progress: whether to show a progress bar.
    """
    top, min_probability = options.checked_ranking(top, min_probability)
    files, notes = list_inputs(model, inputs)
    with ExitStack() as stack:
        if isinstance(out, str | os.PathLike):
            writing.check_not_input(out, [model, *files])
            path = stack.enter_context(writing.result_file(out, overwrite))
            out = stack.enter_context(path.open("w", encoding="utf-8", newline=""))
        opened = open_model(Path(model).expanduser())
        labeller = _Labeller(opened, files, top, min_probability)
        table = LabelTable(out, files)
        total = None if any(map(is_array_file, files)) else len(files)
        with progress_bar(progress, desc="Labelling", total=total, unit=" rows") as bar:
            for sources, rows in labeller.batches():
                table.write(labeller.label(sources, rows))
                bar.update(len(sources))
        if labeller.unreadable and not labeller.labelled:
            name, cause = next(iter(labeller.unreadable.items()))
            raise ValueError(f"None of the inputs can be labelled. The first is {name}: {cause}")
    if not labeller.family.has_probabilities:
        notes.append("This model gives no probabilities, so that column is empty.")
    return PredictResult(
        opened.path, labeller.labelled, labeller.unreadable, (*opened.notes, *notes)
    )


class _Labeller:
    """Reads files in batches and labels their rows. It records those that it can't label."""

    def __init__(
        self, opened: SavedModel, files: Sequence[str], top: int, min_probability: float
    ) -> None:
        self._opened, self._files = opened, files
        self._top, self._min_probability = top, min_probability
        self._scorer = Scorer(opened)
        self.family = self._scorer.family
        self.labelled = 0
        self.unreadable: dict[str, str] = {}
        if not all(map(is_array_file, files)):
            self._image_format = self._scorer.image_format()
        if min_probability and not self.family.has_probabilities:
            raise ValueError(
                "`min_probability` needs a model that gives probabilities. Received: "
                f"{opened.path}, which gives none. Use a softmax, ovr or lda model."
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
                for some in slices(len(files), self._scorer.batch_size):
                    yield self._image_batch(files[some])

    def label(
        self, sources: list[RowOrigin], rows: np.ndarray
    ) -> Iterator[tuple[RowOrigin, str, str]]:
        """Each source with its likeliest classes and their probabilities."""
        if not sources:
            return
        scores = self._scorer.scores(rows)
        is_valid: Any = np.isfinite(scores).all(axis=1)
        scores[~is_valid] = 0
        ranked = self._scorer.ranked(scores, self._top)
        probabilities = np.full(ranked.shape, np.nan)
        if self.family.has_probabilities:
            probabilities = np.take_along_axis(self.family.probabilities(scores), ranked, axis=1)
        answers = zip(sources, is_valid, ranked.tolist(), probabilities.tolist(), strict=True)
        for source, valid, classes, values in answers:
            if not valid:
                name = source[0] if source[1] == "" else f"{source[0]}, row {source[1]}"
                self.unreadable[name] = "it has missing, infinite or overflowing values"
                continue
            self.labelled += 1
            for index, value in zip(classes, values, strict=True):
                name = "" if value < self._min_probability else self._opened.class_names[index]
                yield source, name, "" if math.isnan(value) else f"{value:.6f}"

    def _image_batch(self, files: list[str]) -> tuple[list[RowOrigin], np.ndarray]:
        sources: list[RowOrigin] = []
        rows = []
        for file, image in zip(files, decode_each(files, self._image_format), strict=True):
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
        if self._scorer.takes(array.shape) and not self._scorer.takes(array.shape[1:]):
            array = array[None]
        for rows in slices(len(array), self._scorer.batch_size):
            origins: list[RowOrigin] = [(file, row) for row in range(len(array))[rows]]
            yield origins, self._scorer.shaped(np.array(array[rows]))
