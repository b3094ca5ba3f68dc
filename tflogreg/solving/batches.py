"""Reads what `fit` would take, arrays or a batched dataset, once, as batches of arrays."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from tflogreg.solvers import rows

_MERGED_VALUES = 2**20


class Batch(NamedTuple):
    """Inputs (an array, a CSR matrix or a structure of them), labels, and weights or None."""

    x: Any
    y: np.ndarray
    weights: np.ndarray | None


def is_stream(x: Any) -> bool:
    """Whether `x` yields batches that hold their own labels."""
    return isinstance(x, tf.data.Dataset | tf.distribute.DistributedDataset | keras.utils.PyDataset)


def read(x: Any, y: Any = None, sample_weight: Any = None) -> Iterator[Batch]:
    """The batches of a dataset, or arrays as one batch."""
    if not is_stream(x):
        if y is None:
            raise ValueError(
                "`y` is required unless `x` is a `tf.data.Dataset` of (inputs, labels). "
                f"Received: y=None and `x` of type {type(x).__name__}"
            )
        return iter([_batch(x, y, sample_weight)])
    if y is not None or sample_weight is not None:
        raise ValueError(
            "A dataset holds its own labels and weights, as (inputs, labels) or (inputs, labels, "
            "weights): leave out `y` and `sample_weight`."
        )
    return map(_unpack, _elements(x))


def _is_endless(dataset: Any) -> bool:
    cardinality = dataset.cardinality()
    if cardinality != tf.data.UNKNOWN_CARDINALITY:
        return bool(cardinality == tf.data.INFINITE_CARDINALITY)
    # A step such as `filter` hides the `repeat` before it.
    sources = dataset._inputs()
    return bool(sources) and "Take" not in type(dataset).__name__ and all(map(_is_endless, sources))


def _elements(x: Any) -> Iterator[Any]:
    is_python = isinstance(x, keras.utils.PyDataset)
    if is_python:
        is_endless = x.num_batches is None
    elif isinstance(x, tf.data.Dataset):
        is_endless = _is_endless(x)
    else:
        is_endless = x.cardinality == tf.data.INFINITE_CARDINALITY
    if is_endless:
        raise ValueError(
            "The dataset must be finite, as every row is read once. Remove its `repeat()`, or "
            "end it with `take(n)`. Received: an infinite dataset"
        )
    if isinstance(x, tf.distribute.DistributedDataset):
        for element in x:
            yield from x._strategy.experimental_local_results(element)
    else:
        yield from (x[index] for index in range(x.num_batches)) if is_python else x


def _unpack(element: Any) -> Batch:
    if not isinstance(element, tuple | list) or len(element) not in (2, 3):
        raise ValueError(
            "The dataset must yield (inputs, labels) or (inputs, labels, weights). "
            f"Received: {keras.tree.map_structure(lambda value: type(value).__name__, element)}"
        )
    return _batch(*element)


def as_array(values: Any, argument: str) -> Any:
    """A tensor, data frame or the like as an array or a CSR matrix. Text and ragged rows stay."""
    if isinstance(values, tf.RaggedTensor):
        return values
    if isinstance(values, tf.SparseTensor):
        *leading, width = values.dense_shape.numpy()
        indices = values.indices.numpy().T
        if len(leading) != 1:
            raise ValueError(f"A sparse `{argument}` must be a matrix. Received: {values.shape}")
        values = sparse.coo_array((values.values.numpy(), tuple(indices)), (*leading, width))
    if not sparse.issparse(values):
        values = np.asarray(values)
        first_row = np.atleast_1d(values)[:1].flat
        if argument == "x" and all(isinstance(value, str | bytes) for value in first_row):
            return values
    return rows.as_numbers(values, argument)


def _batch(x: Any, y: Any, weights: Any = None) -> Batch:
    if isinstance(x, list | tuple) and x and all(getattr(part, "shape", ()) for part in x):
        x = type(x)(as_array(part, "x") for part in x) if len(x) > 1 else as_array(x[0], "x")
    elif isinstance(x, Mapping):
        x = {name: as_array(part, "x") for name, part in x.items()}
    else:
        x = as_array(x, "x")
    y = as_array(y, "y")
    y = y.toarray() if sparse.issparse(y) else y
    weights = None if weights is None else as_array(weights, "sample_weight")
    first, *others = keras.tree.flatten(x)
    if not y.shape or not first.shape:
        raise ValueError(
            "The inputs and labels need a first axis of rows: if this is a dataset, call its "
            f"`batch`. Received: inputs of shape {first.shape} and labels of shape {y.shape}"
        )
    rows.check_lengths(first.shape[0], y=y, sample_weight=weights)
    for other in others:
        rows.check_lengths(first.shape[0], x=other)
    return Batch(x, y, weights)


def merged(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows in fewer batches, as each costs a few calls to TensorFlow."""
    waiting: list[Batch] = []
    size, layout = 0, None
    for batch in batches:
        is_plain = isinstance(batch.x, np.ndarray) or sparse.issparse(batch.x)
        shapes = [getattr(part, "shape", ())[1:] for part in batch]
        if waiting and (size >= _MERGED_VALUES or not is_plain or shapes != layout):
            yield _joined(waiting)
            waiting, size = [], 0
        waiting.append(batch)
        size, layout = size + getattr(batch.x, "size", _MERGED_VALUES) + batch.y.size, shapes
    if waiting:
        yield _joined(waiting)


def _joined(batches: list[Batch]) -> Batch:
    x, y, weights = zip(*batches, strict=True)
    return Batch(rows.join(x), rows.join(y), None if weights[0] is None else rows.join(weights))


def split(batch: Batch, size: int) -> Iterator[Batch]:
    """`batch` in batches of at most `size` rows."""
    for start in range(0, len(batch.y), size):
        part = slice(start, start + size)
        yield Batch(
            keras.tree.map_structure(lambda array, part=part: array[part], batch.x),
            batch.y[part],
            None if batch.weights is None else batch.weights[part],
        )
