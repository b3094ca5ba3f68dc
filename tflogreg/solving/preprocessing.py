"""Applies a KerasHub task's preprocessor, which its `fit` runs but a call of the model doesn't."""

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import keras
import numpy as np

from tflogreg.layers import batches, sources, tensors

_BATCH_SIZE = 32  # As in `fit`. The raw rows don't show how large the preprocessor makes them.


def preprocessor_of(model: keras.Model) -> Callable | None:
    """The function of inputs, labels and weights that the model's `fit` applies, if it has one."""
    preprocess = getattr(model, "preprocess_samples", None)
    is_inherited = getattr(preprocess, "__module__", "").startswith("keras_hub.")
    return None if is_inherited and getattr(model, "preprocessor", None) is None else preprocess


def examples(
    preprocess: Callable, x: Any, y: Any, sample_weight: Any
) -> Iterator[batches.Examples]:
    """The preprocessed batches of a dataset or of arrays."""
    raw = (
        batches.elements_of(x, y, sample_weight)
        if sources.is_dataset(x)
        else _pieces(x, y, sample_weight)
    )
    # `fit` preprocesses in `tf.data` unless Grain is installed. There Keras makes images float
    # before it resizes them, whereas a direct call would round the result to whole numbers.
    as_floats = "grain" not in sys.modules or tensors.is_instance(x, "tensorflow", "data.Dataset")
    for element in raw:
        inputs, *others = keras.utils.unpack_x_y_sample_weight(element)
        inputs = _map(_with_float_images, inputs) if as_floats else inputs
        prepared = preprocess(*(_map(_with_plain_text, part) for part in (inputs, *others)))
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
    for start in range(0, batches.common_rows(shapes), _BATCH_SIZE):
        yield tuple(_map(itemgetter(slice(start, start + _BATCH_SIZE)), part) for part in whole)


def _map(function: Callable, data: Any) -> Any:
    """Applies `function` to each array. To KerasHub a list is one array, perhaps a ragged one."""
    if isinstance(data, Mapping):
        return {name: _map(function, part) for name, part in data.items()}
    if isinstance(data, tuple):
        # A PyTorch `DataLoader` gives a batch of texts as a tuple.
        is_text = all(isinstance(part, str | bytes) for part in data)
        return function(list(data)) if is_text else tuple(_map(function, part) for part in data)
    return None if data is None else function(data)


def _with_float_images(values: Any) -> Any:
    if isinstance(values, list) and all(getattr(row, "ndim", 0) == 3 for row in values):
        return [tensors.to_numpy(image).astype(np.float32) for image in values]
    if getattr(values, "ndim", 0) == 4 and not tensors.is_ragged(values):
        array = tensors.to_numpy(values)
        return array.astype(np.float32) if array.dtype.kind in "iu" else array
    return values


def _with_plain_text(values: Any) -> Any:
    """Preprocessors take text as lists of strings, and not as NumPy arrays."""
    is_text = isinstance(values, np.ndarray) and values.dtype.kind in "OSTU"
    return values.tolist() if is_text else values
