"""Sigmoid, softmax and log-softmax, with gradients that stay exact where the output saturates."""

import math
from typing import Any

import tensorflow as tf

from tflogreg.kernels import activations, conversion


@conversion.entry_point
def sigmoid(x: Any, name: str | None = None) -> tf.Tensor:
    """`1 / (1 + exp(-x))`.

    >>> sigmoid([-20.0, 0.0]).numpy()
    array([2.061153...e-09, 5.000000...e-01], dtype=float32)
    """
    if isinstance(x, tf.RaggedTensor):
        return x.with_flat_values(sigmoid(x.flat_values, name))
    x = conversion.as_floats(x, "x")
    return activations.sigmoid(x, lambda result: _named(result, x, name))


@conversion.entry_point
def softmax(logits: Any, axis: int | None = None, name: str | None = None) -> tf.Tensor:
    """`exp(z) / Σ exp(z)` along `axis`, the last by default. A logit of `-inf` gets 0.

    >>> softmax([1000.0, 1000.0, -float("inf")]).numpy()
    array([0.5, 0.5, 0. ], dtype=float32)
    """
    if isinstance(logits, tf.RaggedTensor):
        padded = softmax(logits.to_tensor(-math.inf), axis, name)
        return tf.RaggedTensor.from_tensor(padded, logits.nested_row_lengths())
    logits = conversion.as_floats(logits)
    axis = -1 if axis is None else axis
    return activations.softmax(logits, axis, lambda result: _named(result, logits, name))


@conversion.entry_point
def log_softmax(logits: Any, axis: int | None = None, name: str | None = None) -> tf.Tensor:
    """`z - log Σ exp(z)` along `axis`, the last by default.

    >>> log_softmax([20.0, 0.0]).numpy()
    array([-2.061153...e-09, -2.000000...e+01], dtype=float32)
    """
    logits = conversion.as_floats(logits)
    return _named(activations.log_softmax(logits, -1 if axis is None else axis), logits, name)


def _named(result: tf.Tensor, like: tf.Tensor, name: str | None) -> tf.Tensor:
    result = tf.identity(result, name) if name else result
    result.set_shape(like.shape)
    return result
