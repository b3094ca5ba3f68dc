"""The parts of a report that show a data set's images."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from html import escape

import numpy as np

from tflogreg.datasets import Data
from tflogreg.datasets.decoding import images
from tflogreg.experiments.results import page

_MOST_MISTAKES = 10
_PICTURE_SIDE = 160


def mistakes(
    data: Data, predicted: np.ndarray, confidence: np.ndarray | None, certainty: np.ndarray
) -> Iterable[str]:
    """The section with the wrongly `predicted` test images of the highest `certainty`.

    `confidence` holds the probabilities to show, if the model has any.
    """
    wrong = np.flatnonzero(predicted != data.y_test)
    if data.image_shape is None or not len(wrong):
        return
    yield "<h2>The most confident mistakes</h2>"
    yield page.paragraph("These are the test images that the model gets wrong most firmly.")
    items = []
    for row in wrong[np.argsort(-certainty[wrong], kind="stable")[:_MOST_MISTAKES]]:
        true, guess = (data.class_names[labels[row]] for labels in (data.y_test, predicted))
        probability = "" if confidence is None else f" ({confidence[row]:.0%})"
        caption = f"“{true}” taken for “{guess}”{probability}"
        items.append((len(data.y_train) + row, f"test row {row}", caption))
    yield from pictures(data, items)


def pictures(data: Data, items: Iterable[tuple[int, str, str]]) -> Iterable[str]:
    """Images side by side. Each item is a row, a name for it if it has no file, and a caption.

    Rows are numbered through the training rows and then the test rows.
    """
    folders = {os.path.dirname(os.path.abspath(f)) for f in (*data.train_files, *data.test_files)}
    top = os.path.commonpath(folders or ["."])
    yield '<div class="pictures">'
    for row, name, caption in items:
        x, files = data.x_train, data.train_files
        if row >= len(data.y_train):
            x, files, row = data.x_test, data.test_files, row - len(data.y_train)
        values = _from_file(data, files[row]) if files else None
        values = _from_row(data, x[row]) if values is None else values
        name = os.path.relpath(files[row], top) if files else name
        yield (
            f"<figure>{page.picture(values, name, _PICTURE_SIDE)}<figcaption>{escape(caption)}"
            f"<br><small>{escape(name)}</small></figcaption></figure>"
        )
    yield "</div>"


def _from_file(data: Data, file: str) -> np.ndarray | None:
    """An image read again at a viewable size, with values from 0 to 1."""
    if data.image_format:
        height, width = data.input_shape[:2]
        scale = _PICTURE_SIDE / max(height, width)
        height, width = max(1, round(height * scale)), max(1, round(width * scale))
        with contextlib.suppress(images.UnreadableImage):  # It may have been moved since.
            larger = dataclasses.replace(data.image_format, height=height, width=width)
            return images.decode(file, larger) / 255
    return None


def _from_row(data: Data, row: np.ndarray) -> np.ndarray:
    pixels = row.reshape(data.image_shape or ())[..., :3].astype(np.float64)
    if data.has_byte_images:
        return pixels / 255
    return (pixels - pixels.min()) / (np.ptp(pixels) or 1)
