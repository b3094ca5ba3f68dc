"""Reads what `fit` and `predict` take, arrays or a batched dataset, as batches of arrays."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy import sparse

from tflogreg import validation
from tflogreg.layers import sources, tensors
from tflogreg.layers.sources import is_dataset
from tflogreg.matrices import dense, slices

VALUES_PER_BATCH = 2**20
"""Enough values to hide the cost of a call to the backend, in a few megabytes."""

_NUMBER_THE_CLASSES = (
    "Number the classes with `names, y = np.unique(y, return_inverse=True)` or, in a dataset, with "
    "`keras.layers.StringLookup` and `num_oov_indices=0`."
)


class Examples(NamedTuple):
    """Inputs (an array, a CSR matrix or a structure of them), labels, and weights or None."""

    x: Any
    y: np.ndarray
    weights: np.ndarray | None


def examples(x: Any, y: Any = None, sample_weight: Any = None) -> Iterator[Examples]:
    """The labelled batches of a dataset, or arrays as one batch."""
    if not is_dataset(x):
        if y is None:
            raise ValueError(
                "`y` is required unless `x` is a dataset, such as a `tf.data.Dataset`, of "
                "(inputs, labels). "
                f"Received: y=None and `x` of type {type(x).__name__}"
            )
        return iter([_examples((x, y, sample_weight))])
    return map(_examples, elements_of(x, y, sample_weight))


def elements_of(dataset: Any, y: Any, sample_weight: Any) -> Iterator[Any]:
    """The elements of a dataset, beside which no labels or weights may be given."""
    if y is not None or sample_weight is not None:
        raise ValueError(
            "A dataset holds its own labels and weights, as (inputs, labels) or (inputs, labels, "
            "weights): leave out `y` and `sample_weight`."
        )
    return sources.elements(dataset)


def inputs(x: Any, size: int | None = None, *, is_structure: bool = False) -> Iterator[Any]:
    """The inputs of arrays or of a dataset, as dense batches of at most `size` rows.

    A list is a list of rows, unless `is_structure` says that it has one array for each input.
    """
    if is_dataset(x):
        elements = sources.elements(x)
        wholes = (_as_inputs(e[0] if isinstance(e, tuple | list) else e) for e in elements)
    else:
        is_structure = is_structure or isinstance(x, Mapping)
        wholes = (_as_inputs(x) if is_structure else as_array(x, "x") for x in [x])
    for whole in wholes:
        parts = keras.tree.flatten(whole)
        # The limit on values keeps the dense copy of a wide sparse matrix small.
        limit = rows_per_batch(whole) if size is None or any(map(sparse.issparse, parts)) else size
        for batch in split(whole, min(size or limit, limit)):
            yield keras.tree.map_structure(dense, batch)


def finite_batches(data: Any) -> Iterator[np.ndarray]:
    """The batches of data to adapt a layer to. There must be some rows, all of them finite."""
    count = 0
    for batch in inputs(data):
        rows = range(count, count + len(batch))
        validation.check_finite(batch, rows=rows, subject="The data to adapt to")
        count += len(batch)
        yield batch
    if not count:
        raise ValueError("The data to adapt to must have at least one row. Received: none")


def rows_per_batch(x: Any) -> int:
    """The number of rows of the inputs `x` that hold about `VALUES_PER_BATCH` values."""
    values = sum(math.prod(n or 1 for n in part.shape[1:]) for part in keras.tree.flatten(x))
    return max(1, VALUES_PER_BATCH // values)


def split(arrays: Any, size: int) -> Iterator[Any]:
    """A structure of arrays in pieces of at most `size` rows. An entry that is None stays None."""
    parts = keras.tree.flatten(arrays)
    for rows in slices(_count_rows(x=[part for part in parts if part is not None]), size):
        pieces = [part if part is None else part[rows] for part in parts]
        yield keras.tree.pack_sequence_as(arrays, pieces)


def as_array(values: Any, argument: str) -> Any:
    """Real numbers as an array or a CSR matrix. Inputs may also be text, or ragged."""
    if tensors.is_ragged(values):
        return values
    array = tensors.to_numpy(values)
    if array.dtype.kind in "biuf":
        return array
    first_row = np.atleast_1d(array)[:1].flat
    if argument == "x" and all(isinstance(value, str | bytes) for value in first_row):
        return array
    return validation.as_numbers(array, argument, _NUMBER_THE_CLASSES if argument == "y" else "")


def _as_inputs(x: Any) -> Any:
    if isinstance(x, Mapping):
        return {name: as_array(part, "x") for name, part in x.items()}
    if isinstance(x, list | tuple) and x and all(getattr(part, "shape", ()) for part in x):
        return type(x)(as_array(part, "x") for part in x) if len(x) > 1 else as_array(x[0], "x")
    return as_array(x, "x")


def _examples(element: Any) -> Examples:
    if not isinstance(element, tuple | list) or len(element) not in (2, 3):
        raise ValueError(
            "The dataset must yield (inputs, labels) or (inputs, labels, weights). "
            f"Received: {keras.tree.map_structure(lambda value: type(value).__name__, element)}"
        )
    x, y, weights = keras.utils.unpack_x_y_sample_weight(element)
    x, y = _as_inputs(x), dense(as_array(y, "y"))
    weights = None if weights is None else as_array(weights, "sample_weight")
    _count_rows(x=x, y=y, sample_weight=[] if weights is None else weights)
    return Examples(x, y, weights)


def _count_rows(**arguments: Any) -> int:
    """The number of rows, which all the arrays of all the arguments must share."""
    shapes = [(name, part.shape) for name, x in arguments.items() for part in keras.tree.flatten(x)]
    return common_rows(shapes)


def common_rows(shapes: list[tuple[str, tuple]]) -> int:
    """The size of the first axis of these named shapes, which must all agree on it."""
    for name, shape in shapes:
        if not shape:
            raise ValueError(
                f"`{name}` needs a first axis of rows. If the data is a dataset, call its `batch`. "
                f"Received: `{name}` of shape {shape}"
            )
        if shape[0] != shapes[0][1][0]:
            raise ValueError(
                f"`{name}` must have one entry for each of the {shapes[0][1][0]} rows of `x`. "
                f"Received: `{name}` of shape {shape}"
            )
    return shapes[0][1][0]
