"""Applies a KerasHub task's preprocessor, which its `fit` runs but a call of the model doesn't."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import keras
import numpy as np

from tflogreg.layers import batches, sources, tensors
from tflogreg.matrices import slices

_BATCH_SIZE = 32  # As in `fit`. The raw rows don't show how large the preprocessor makes them.


def preprocessor_of(model: keras.Model, x: Any) -> Callable | None:
    """The function of inputs, labels and weights that `fit` would apply to `x`, if there is one."""
    preprocess = getattr(model, "preprocess_samples", None)
    if preprocess is None or not tensors.is_instance(model, "keras_hub", "models.Task"):
        return preprocess
    if model.preprocessor is None and preprocess.__module__.startswith("keras_hub."):
        return None
    # Under every backend, a task's `fit` preprocesses in `tf.data` unless it can use Grain.
    uses_grain = "grain" in sys.modules and not tensors.is_instance(x, "tensorflow", "data.Dataset")
    return preprocess if uses_grain or "tensorflow" not in sys.modules else _in_graph(preprocess)


def _in_graph(preprocess: Callable) -> Callable:
    """Runs it as `tf.data` does. A direct call would resize images differently, and round them."""
    tf = sys.modules["tensorflow"]
    graph = tf.function(preprocess, reduce_retracing=True)

    def as_tensor(values: Any) -> Any:
        if isinstance(values, list):
            if len({np.shape(row) for row in values}) > 1:
                raise ValueError(
                    "As in `fit`, the rows of a list must have one shape. Resize the images, or "
                    f"pass a dataset. Received: shapes {sorted({np.shape(r) for r in values})[:4]}"
                )
            return tf.constant(np.stack(values) if np.ndim(values[0]) else values)
        return values if tf.is_tensor(values) else tf.constant(tensors.to_numpy(values))

    def run(*parts: Any) -> Any:
        with tf.device("CPU"):
            return graph(*(_map(as_tensor, part) for part in parts))

    return run


def examples(
    preprocess: Callable, x: Any, y: Any, sample_weight: Any
) -> Iterator[batches.Examples]:
    """The preprocessed batches of a dataset or of arrays."""
    read = batches.elements_of if sources.is_dataset(x) else _pieces
    for element in read(x, y, sample_weight):
        parts = keras.utils.unpack_x_y_sample_weight(element)
        prepared = preprocess(*(_map(_with_plain_text, part) for part in parts))
        yield from batches.examples(*keras.utils.unpack_x_y_sample_weight(prepared))


def _pieces(x: Any, y: Any, sample_weight: Any) -> Iterator[tuple]:
    shapes: list[tuple[str, tuple]] = []

    def noted(name: str, values: Any) -> Any:
        if not (isinstance(values, list) or tensors.is_ragged(values)):
            values = tensors.to_numpy(values)
        shapes.append((name, (len(values),) if isinstance(values, list) else tuple(values.shape)))
        return values

    given = {"x": x, "y": y, "sample_weight": sample_weight}
    whole = [_map(partial(noted, name), part) for name, part in given.items()]
    for rows in slices(batches.common_rows(shapes), _BATCH_SIZE):
        yield tuple(_map(itemgetter(rows), part) for part in whole)


def _map(function: Callable, data: Any) -> Any:
    """Applies `function` to each array. To KerasHub a list is one array, perhaps a ragged one."""
    if isinstance(data, Mapping):
        return {name: _map(function, part) for name, part in data.items()}
    if isinstance(data, tuple):
        # A PyTorch `DataLoader` gives a batch of texts as a tuple.
        is_text = all(isinstance(part, str | bytes) for part in data)
        return function(list(data)) if is_text else tuple(_map(function, part) for part in data)
    return None if data is None else function(data)


def _with_plain_text(values: Any) -> Any:
    """Preprocessors take text as lists of strings, and not as NumPy arrays."""
    is_text = isinstance(values, np.ndarray) and values.dtype.kind in "OSTU"
    return values.tolist() if is_text else values
