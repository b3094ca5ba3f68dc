"""The rows of a source that a trained model is scored on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from tflogreg.datasets import npz, sources
from tflogreg.datasets.decoding.images import ImageSource
from tflogreg.datasets.image_set import ImageSet
from tflogreg.datasets.sizing import Sizing


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """An array's rows, or images that are still to be decoded, each with the name of its class."""

    name: str
    rows: np.ndarray | Sequence[ImageSource]
    labels: list[str]
    notes: list[str]


def open_labelled(request: sources.Request, class_names: Collection[str]) -> LabelledRows:
    """The test part of a source or, if it has none, all of it. One class is enough.

    `class_names` tells the folder of a single class from one that is wrapped around the data.
    """
    path = request.locate()
    if path is None:
        data = sources.open_source(request.source, Sizing())
        labels = [data.class_names[label] for label in data.y_test]
        rows = data.x_test.sources if isinstance(data.x_test, ImageSet) else data.x_test
        return LabelledRows(data.name, rows, labels, [_only_test_note(len(data.y_train))])
    if path.is_file():
        x, y, note = npz.labelled_rows(path)
        return LabelledRows(path.name, x, np.asarray(y, str).tolist(), [note])
    listing = request.listing(path, class_names)
    part = dict(sorted((listing.test or listing.train).items()))
    notes = list(listing.notes)
    if listing.test:
        notes.append(_only_test_note(sum(map(len, listing.train.values()))))
    paths = [file for files in part.values() for file in files]
    labels = [name for name, files in part.items() for _ in files]
    return LabelledRows(listing.name, paths, labels, notes)


def _only_test_note(training_rows: int) -> str:
    return f"Only the test part is scored, and not the {training_rows:,} training rows."
