"""The data set that every source is turned into."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tflogreg import memory
from tflogreg.datasets import arrays, duplicates
from tflogreg.datasets.decoding.images import ImageFormat, ImageSource
from tflogreg.datasets.image_set import ImageSet, open_images
from tflogreg.datasets.sizing import Sizing, described
from tflogreg.datasets.splits import TEST_FRACTION, stratified_split

type ArrayOrImages = np.ndarray | ImageSet

_SHOWN_AT_EACH_END = 6


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """A classification data set. Build one with `load` or `from_arrays`.

    Attributes:
        name: what it was loaded from.
        x_train, x_test: images (N, height, width[, channels]) or feature vectors (N, features).
            In the result of a run with `features`, images may be decoded only when indexed.
        y_train, y_test: int32 indices into `class_names`, of shape (N,).
        class_names: the name of each class.
        notes: sentences on whatever the loader decided by itself, such as a split.
        image_format: how the rows were made from images, if they were.
        test_files: the file of each test row, if the rows come from a folder.
        train_groups: if some training images are identical, a number for each training row that
            it shares with its copies. `stratified_split` takes it as `groups`.
        train_files: the file of each training row, if the rows come from a folder.
        source_rows: if the source had no test part, the position in it of each training row and
            then of each test row.
    """

    name: str
    x_train: ArrayOrImages
    y_train: np.ndarray
    x_test: ArrayOrImages
    y_test: np.ndarray
    class_names: tuple[str, ...]
    notes: tuple[str, ...] = ()
    image_format: ImageFormat | None = None
    test_files: tuple[str, ...] = ()
    train_groups: np.ndarray | None = None
    train_files: tuple[str, ...] = ()
    source_rows: np.ndarray | None = None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.x_train.shape[1:]

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """(height, width, channels) if the rows are grey or colour images, else None."""
        return image_shape_of(self.input_shape)

    @property
    def has_byte_images(self) -> bool:
        """Whether the rows are images on the 0–255 scale, as those from files are."""
        return self.image_shape is not None and self.x_train.dtype == np.uint8

    def in_memory(self) -> Data:
        """The same data set with all its images decoded."""
        if not isinstance(self.x_train, ImageSet):
            return self
        count = len(self.y_train) + len(self.y_test)
        memory.require(
            count * math.prod(self.input_shape),
            f"The {count:,} images of {described(self.input_shape)} in {self.name}",
            "Use fewer images, or a smaller --image-size (`image_size` in Python).",
        )
        return replace(self, x_train=self.x_train[:], x_test=self.x_test[:])

    def class_sentences(self) -> list[str]:
        """The classes with their numbers of rows, and any that the test scores leave out."""
        tested = np.bincount(self.y_test, minlength=self.num_classes)
        counts = np.bincount(self.y_train, minlength=self.num_classes) + tested
        # Largest first, so that a shortened list still ends with any class that is a stray folder.
        order = np.argsort(-counts, kind="stable")
        sizes = shortened([f"{self.class_names[i]!r} ({counts[i]:,})" for i in order])
        sentences = [f"The classes, with their numbers of rows, are {sizes}."]
        if untested := [repr(self.class_names[i]) for i in order if not tested[i]]:
            sentences.append(
                f"The test scores say nothing about the {len(untested):,} class(es) with no test "
                f"rows: {shortened(untested)}."
            )
        return sentences

    def __repr__(self) -> str:
        return (
            f"{self.name}: {len(self.y_train):,} training and {len(self.y_test):,} test rows "
            f"of shape {self.input_shape}, {self.num_classes} classes"
        )


def shortened(items: list[str]) -> str:
    """The items with commas between them. Of a long list, only the two ends are shown."""
    if (hidden := len(items) - 2 * _SHOWN_AT_EACH_END) > 1:
        items = [*items[:_SHOWN_AT_EACH_END], f"… {hidden:,} more …", *items[-_SHOWN_AT_EACH_END:]]
    return ", ".join(items)


def image_shape_of(row_shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """(height, width, channels) if a row of this shape can be an image, else None."""
    shape = (*row_shape, 1) if len(row_shape) == 2 else row_shape
    return shape if len(shape) == 3 and shape[2] in (1, 3, 4) else None


def from_arrays(
    x_train: ArrayLike,
    y_train: ArrayLike,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    name: str = "arrays",
    class_names: Sequence[str] | None = None,
    notes: Sequence[str] = (),
) -> Data:
    """Check the arrays or data frames, and number their labels.

    Labels have shape (N,) or (N, 1), and are whole numbers, booleans or strings. The classes are
    the distinct training labels, sorted. With `class_names`, labels are indices into it.
    Without test arrays, a seeded, stratified fifth of the rows becomes the test set.
    Identical images stay on one side of it. Repeated feature vectors count as separate rows.

    >>> data = from_arrays([[0.0], [1.0]], ["no", "yes"], [[0.9]], ["yes"])
    >>> data.class_names, data.y_test.tolist()
    (('no', 'yes'), [1])
    """
    x, y = arrays.checked_part("train", x_train, y_train)
    are_images = image_shape_of(x.shape[1:]) is not None
    if x_test is None and y_test is None:
        groups = duplicates.find_groups(x) if are_images else None
        train, test, note = _split(y, groups)
        data = _numbered(name, x[train], y[train], x[test], y[test], class_names, [*notes, note])
        data = replace(data, source_rows=np.concatenate([train, test]))
        if groups is None:
            return data
        return _with_duplicates(data, groups[train], duplicates.describe(groups, y, len(y), x))
    if x_test is None or y_test is None:
        raise ValueError("Give both `x_test` and `y_test`, or neither. Received: only one of them.")
    x_test, y_test = arrays.checked_part("test", arrays.in_column_order(x_test, x_train), y_test)
    if x.shape[1:] != x_test.shape[1:]:
        raise ValueError(
            "Rows of `x_train` and `x_test` must have one shape. "
            f"Received: {x.shape[1:]} and {x_test.shape[1:]}."
        )
    data = _numbered(name, x, y, x_test, y_test, class_names, notes)
    if not are_images:
        return data
    rows, labels = [*x, *x_test], np.concatenate([data.y_train, data.y_test])
    groups = duplicates.find_groups(rows)
    found = duplicates.describe(groups, labels, len(y), rows)
    return _with_duplicates(data, groups[: len(y)], found)


def from_images(
    sources: Sequence[ImageSource],
    y_train: np.ndarray,
    y_test: np.ndarray | None,
    sizing: Sizing,
    name: str,
    class_names: Sequence[str],
    notes: Sequence[str],
) -> Data:
    """A data set of images, with the training images first. They are decoded when needed."""
    x, image_format, size_notes = open_images(sources, sizing)
    notes = [*notes, *size_notes]
    # Where the pixels are at hand, comparing them is quicker than reading the files again.
    groups = duplicates.find_groups(sources if isinstance(x, ImageSet) else x)
    labels = y_train if y_test is None else np.concatenate([y_train, y_test])
    found = duplicates.describe(groups, labels, len(y_train), sources)
    train: Any = slice(len(y_train))
    test: Any = slice(len(y_train), None)
    source_rows = None
    if y_test is None:
        train, test, note = _split(y_train, groups)
        source_rows = np.concatenate([train, test])
        y_train, y_test, notes = y_train[train], y_train[test], [*notes, note]
    data = _numbered(name, _take(x, train), y_train, _take(x, test), y_test, class_names, notes)

    def files(part: Any) -> tuple[str, ...]:
        chosen = (sources[row] for row in np.arange(len(sources))[part])
        return tuple(source for source in chosen if isinstance(source, str))

    return replace(
        _with_duplicates(data, groups[train], found),
        image_format=image_format,
        test_files=files(test),
        train_files=files(train),
        source_rows=source_rows,
    )


def resized(data: Data, sizing: Sizing) -> Data:
    """A data set whose images have the size that `sizing` requests, if it requests one."""
    if sizing.requested is None or (data.image_shape or ())[:2] == sizing.requested:
        return data
    if data.image_shape is None or not data.x_train.dtype == data.x_test.dtype == np.uint8:
        raise ValueError(
            "`image_size` applies to images of whole numbers from 0 to 255. Received: rows of "
            f"shape {data.input_shape} and dtype {data.x_train.dtype}. Leave it out."
        )
    sizing = replace(sizing, channels=data.image_shape[2])
    x, image_format, notes = open_images([*data.x_train[:], *data.x_test[:]], sizing)
    # Files that arrive later need the same scale as those that these rows were decoded from.
    if data.image_format:
        image_format = replace(image_format, value_range=data.image_format.value_range)
    return replace(
        data,
        x_train=_take(x, slice(len(data.y_train))),
        x_test=_take(x, slice(len(data.y_train), None)),
        notes=(*data.notes, *notes),
        image_format=image_format,
    )


def _take(x: ArrayOrImages, rows: Any) -> ArrayOrImages:
    return x.subset(rows) if isinstance(x, ImageSet) else x[rows]


def _with_duplicates(data: Data, train_groups: np.ndarray, notes: Sequence[str]) -> Data:
    has_copies = len(np.unique(train_groups)) < len(train_groups)
    return replace(
        data, notes=(*data.notes, *notes), train_groups=train_groups if has_copies else None
    )


def _split(labels: np.ndarray, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, str]:
    train, test = stratified_split(labels, TEST_FRACTION, seed=0, groups=groups)
    note = (
        f"There is no test part, so a seeded, stratified split sets aside {len(test):,} of the "
        f"{len(labels):,} rows as the test set."
    )
    return train, test, note


def _numbered(
    name: str,
    x_train: ArrayOrImages,
    y_train: np.ndarray,
    x_test: ArrayOrImages,
    y_test: np.ndarray,
    class_names: Sequence[str] | None,
    notes: Sequence[str],
) -> Data:
    """The data set with each label replaced by its position among the training classes."""
    classes = np.unique(y_train)
    if len(classes) < 2:
        raise ValueError(f"The training rows must have two classes or more. Received: {classes}.")
    if class_names is None:
        names = {label: str(label) for label in classes.tolist()}
    else:
        names = dict(enumerate(class_names))
        if unnamed := [label for label in classes.tolist() if label not in names]:
            raise ValueError(
                f"`y_train` must hold indices into the {len(names)} `class_names`. "
                f"Received: {unnamed[0]!r}."
            )
    if unseen := sorted(set(y_test.tolist()) - set(classes.tolist())):
        raise ValueError(
            f"Class {names.get(unseen[0], unseen[0])!r} has test rows but no training rows. "
            "Add training rows for it, or remove its test rows."
        )
    if classes.dtype.kind in "iu" and not np.array_equal(classes, np.arange(len(classes))):
        notes = [*notes, f"The labels are renumbered 0 to {len(classes) - 1}, in rising order."]
    return Data(
        name,
        x_train,
        np.searchsorted(classes, y_train).astype(np.int32),
        x_test,
        np.searchsorted(classes, y_test).astype(np.int32),
        tuple(names[label] for label in classes.tolist()),
        tuple(notes),
    )
