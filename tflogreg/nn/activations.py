"""Sigmoid, softmax and log-softmax, with gradients that stay exact where the output saturates."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tflogreg.kernels import activations, shapes
from tflogreg.kernels.base import widened
from tflogreg.nn import conversion


class Origin(NamedTuple):
    """The logits behind probabilities, and the softmax's axis (`None` for a sigmoid)."""

    logits: tf.Tensor
    axis: Any


@conversion.entry_point
def sigmoid(x: Any, name: str | None = None) -> tf.Tensor:
    """`1 / (1 + exp(-x))`.

    >>> sigmoid([-20.0, 0.0]).numpy()
    array([2.061153...e-09, 5.000000...e-01], dtype=float32)
    """
    if isinstance(x, tf.RaggedTensor):
        return x.with_flat_values(sigmoid(x.flat_values, name))
    x = conversion.as_floats(x, "x")
    result = shapes.like(
        activations.sigmoid(tf.reshape(widened(x), shapes.for_elementwise(x.shape))), x
    )
    result = tf.identity(tf.cast(result, x.dtype), name)
    result._tflogreg_origin = Origin(x, None)
    return result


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
    result = _along(axis, activations.softmax, logits, name)
    result._tflogreg_origin = Origin(logits, -1 if axis is None else axis)
    return result


@conversion.entry_point
def log_softmax(logits: Any, axis: int | None = None, name: str | None = None) -> tf.Tensor:
    """`z - log Σ exp(z)` along `axis`, the last by default.

    >>> log_softmax([20.0, 0.0]).numpy()
    array([-2.061153...e-09, -2.000000...e+01], dtype=float32)
    """
    return _along(axis, activations.log_softmax, conversion.as_floats(logits), name)


def _along(axis: int | None, function: Callable, logits: tf.Tensor, name: str | None) -> tf.Tensor:
    moved = widened(shapes.move_to_last(logits, -1 if axis is None else axis))
    result = shapes.like(function(shapes.as_rows(moved)), moved)
    result = tf.identity(tf.cast(shapes.move_to_last(result, axis, undo=True), logits.dtype), name)
    result.set_shape(logits.shape)
    return result
