"""A Keras model whose `fit`, `evaluate` and `predict` keep float64 inputs in float64.

Keras rounds float arrays to float32 as it splits them into batches, whatever the model's dtype.
That turns a column such as seconds since 1970 into steps of 128. It leaves integers alone, so the
arrays make that trip as their bit patterns.
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tflogreg.layers.batches import as_array

_BITS = "float64_bits"


@keras.saving.register_keras_serializable("tflogreg")
class Float64Model(keras.Model):
    """A functional model with one float64 input, built like `keras.Model(inputs, outputs)`."""

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, Mapping) and _BITS in inputs:
            inputs = tf.bitcast(inputs[_BITS], tf.float64)
        return super().__call__(inputs, *args, **kwargs)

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


def _as_bits(x: Any) -> Any:
    if isinstance(x, list | tuple) and len(x) == 1:
        x = x[0] if hasattr(x[0], "shape") else x
    if not hasattr(x, "__array__"):  # Keras doesn't round the batches of a `tf.data.Dataset`.
        return x
    array = as_array(x, "x")
    return {_BITS: array.view(np.int64)} if array.dtype == np.float64 else x
