"""A Keras model whose `fit`, `evaluate` and `predict` keep float64 inputs in float64.

Keras rounds float arrays to float32 as it splits them into batches, whatever the model's dtype.
That turns a column such as seconds since 1970 into steps of 128. It leaves integers alone, so the
arrays make that trip as their bit patterns, in halves, since JAX would narrow an int64.
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from tflogreg.layers import tensors
from tflogreg.layers.batches import as_array

_BITS = "float64_bits"


@keras.saving.register_keras_serializable("tflogreg")
class Float64Model(keras.Model):
    """A functional model with one float64 input, built like `keras.Model(inputs, outputs)`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not tensors.has_float64():  # It was saved where there was float64.
            tensors.warn_of_float32(stacklevel=2)
        super().__init__(*args, **kwargs)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(_from_bits(inputs), *args, **kwargs)

    def stateless_call(self, trainable: Any, others: Any, inputs: Any, **kwargs: Any) -> Any:
        return super().stateless_call(trainable, others, _from_bits(inputs), **kwargs)

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(held_out := kwargs.get("validation_data"), tuple | list):
            kwargs["validation_data"] = (_as_bits(held_out[0]), *held_out[1:])
        return super().fit(_as_bits(x), *args, **kwargs)

    def evaluate(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().evaluate(_as_bits(x), *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().predict(_as_bits(x), *args, **kwargs)


def functional(inputs: Any, outputs: Any) -> keras.Model:
    """`keras.Model(inputs, outputs)`, of a class that doesn't round a float64 input."""
    is_float64 = getattr(inputs, "dtype", None) == "float64"
    return (Float64Model if is_float64 else keras.Model)(inputs, outputs)


def _from_bits(x: Any) -> Any:
    if isinstance(x, Mapping) and _BITS in x:
        return keras.ops.view(x[_BITS], "float64")[..., 0]
    return tensors.to_tensors(x)


def _as_bits(x: Any) -> Any:
    if isinstance(x, list | tuple) and len(x) == 1:
        x = x[0] if hasattr(x[0], "shape") else x
    if not (hasattr(x, "__array__") and tensors.has_float64()):
        return x
    array = as_array(x, "x")
    is_rounded = isinstance(array, np.ndarray) and array.dtype == np.float64
    return {_BITS: array[..., None].view(np.int32)} if is_rounded else x
