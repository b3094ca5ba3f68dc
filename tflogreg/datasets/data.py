"""The arrays that every source is turned into, and their checks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import psutil
from numpy.typing import ArrayLike

TEST_FRACTION = 0.2  # of the rows, for a source that has no test part
VALIDATION_FRACTION = 0.1  # of the training rows, held out to choose settings on
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """A classification data set in memory. Build one with `load` or `from_arrays`.

    Attributes:
        name: what it was loaded from.
        x_train, x_test: images (N, height, width[, channels]) or feature vectors (N, features).
        y_train, y_test: int32 indices into `class_names`, of shape (N,).
        class_names: the name of each class.
        notes: sentences on whatever the loader decided by itself, such as a split.
    """

    name: str
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    class_names: tuple[str, ...]
    notes: tuple[str, ...] = ()

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.x_train.shape[1:]

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """(height, width, channels) if the rows are grey or colour images, else None."""
        shape = (*self.input_shape, 1) if len(self.input_shape) == 2 else self.input_shape
        return shape if len(shape) == 3 and shape[2] in (1, 3, 4) else None

    def __repr__(self) -> str:
        return (
            f"{self.name}: {len(self.y_train):,} training and {len(self.y_test):,} test rows "
            f"of shape {self.input_shape}, {self.num_classes} classes"
        )


def from_arrays(
    x_train: ArrayLike,
    y_train: ArrayLike,
    x_test: ArrayLike,
    y_test: ArrayLike,
    *,
    name: str = "arrays",
    class_names: Sequence[str] | None = None,
    notes: Sequence[str] = (),
) -> Data:
    """Check four arrays and number their labels.

    Labels have shape (N,) or (N, 1) and are whole numbers, booleans or strings; the classes are
    the distinct training labels, sorted. With `class_names`, labels are indices into it.

    >>> data = from_arrays([[0.0], [1.0]], ["no", "yes"], [[0.9]], ["yes"])
    >>> data.class_names, data.y_test.tolist()
    (('no', 'yes'), [1])
    """
    x_train, y_train = _checked_part("train", x_train, y_train)
    x_test, y_test = _checked_part("test", x_test, y_test)
    if x_train.shape[1:] != x_test.shape[1:]:
        raise ValueError(
            "Rows of `x_train` and `x_test` must have one shape. "
            f"Received: {x_train.shape[1:]} and {x_test.shape[1:]}."
        )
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


def from_unsplit(
    x: np.ndarray, y: np.ndarray, name: str, class_names: Sequence[str], notes: Sequence[str] = ()
) -> Data:
    """Data from a source with no test part: a fixed share of each class becomes one."""
    train, test = stratified_split(y, TEST_FRACTION, seed=0)
    note = (
        f"There is no test part, so a seeded, stratified split holds out {len(test):,} of the "
        f"{len(y):,} rows as the test set."
    )
    return from_arrays(
        x[train], y[train], x[test], y[test], name=name, class_names=class_names,
        notes=[*notes, note],
    )  # fmt: skip


def stratified_split(
    labels: np.ndarray, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted indices of the rows kept and of the `fraction` held out, class by class.

    Unlike scikit-learn's split it takes rare classes: one row of every class is always kept.

    >>> labels = np.array([0] * 10 + [1] * 20 + [2])
    >>> kept, held = stratified_split(labels, 0.1, seed=0)
    >>> labels[held].tolist()
    [0, 1, 1]
    """
    order = np.random.default_rng(seed).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    _, starts, counts = np.unique(labels[order], return_index=True, return_counts=True)
    rank, size = np.arange(len(labels)) - np.repeat(starts, counts), np.repeat(counts, counts)
    # Each class is spread evenly over (0, 1), so the lowest positions are a proportional sample.
    position = np.where(rank == size - 1, np.inf, (rank + 0.5) / size)
    count = min(max(1, round(fraction * len(labels))), len(labels) - len(counts))
    if count < 1:
        raise ValueError(
            "Rows can't be held out unless some class has two or more. "
            f"Received: {len(labels)} rows in {len(counts)} classes."
        )
    order = order[np.argsort(position, kind="stable")]
    return np.sort(order[count:]), np.sort(order[:count])


def require_memory(size: float, what: str, fix: str) -> None:
    """Refuse `size` bytes above a third of the free memory: training makes working copies."""
    limit = psutil.virtual_memory().available / 3
    if size > limit:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, and the limit is {limit / 1e9:,.1f} GB, "
            f"a third of the free memory. {fix}"
        )


def _checked_part(part: str, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x, y = _checked_rows(f"x_{part}", np.asarray(x)), _checked_labels(f"y_{part}", np.asarray(y))
    if len(x) != len(y):
        raise ValueError(
            f"`x_{part}` and `y_{part}` must have one length. Received: {len(x)} and {len(y)}."
        )
    return x, y


def _checked_rows(name: str, x: np.ndarray) -> np.ndarray:
    if x.ndim < 2 or x.size == 0 or x.dtype.kind not in "biuf":
        raise ValueError(
            f"`{name}` must be numbers, as images or as rows of shape (N, features). "
            f"Received: shape {x.shape}, dtype {x.dtype}."
        )
    if x.dtype.kind == "f":
        # The extremes show NaN and infinity with no copy of the data.
        largest = float(np.abs([x.min(), x.max()]).max())
        if not np.isfinite(largest):
            row = np.isfinite(x).reshape(len(x), -1).all(axis=1).argmin()
            raise ValueError(f"`{name}` must be finite. Received: NaN or infinity in row {row}.")
        if largest > _FLOAT32_MAX:
            raise ValueError(f"`{name}` must fit in float32: rescale it. Received: {largest:g}.")
    elif x.min() >= 0 and x.max() <= 255:
        return x.astype(np.uint8, copy=False)
    return x.astype(x.dtype.newbyteorder("="), copy=False)


def _checked_labels(name: str, y: np.ndarray) -> np.ndarray:
    if y.ndim == 0 or y.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"`{name}` must have shape (N,) or (N, 1). Received: shape {y.shape}. "
            "For one-hot labels, take `argmax(axis=1)`."
        )
    y = y.reshape(-1)
    if y.dtype.kind == "O":
        if (missing := next((i for i, v in enumerate(y) if v is None or v != v), None)) is not None:
            raise ValueError(f"`{name}` must be complete. Received: no label in row {missing}.")
        y = np.array(y.tolist())
    if y.dtype.kind == "S":
        return np.char.decode(y)
    if y.dtype.kind == "f":
        whole = np.isfinite(y) & (y == np.round(y))
        if not whole.all():
            row = whole.argmin()
            raise ValueError(
                f"`{name}` must hold classes: whole numbers or strings. "
                f"Received: {y[row]} in row {row}."
            )
        return y.astype(np.int64)
    return y
