"""Checks on tensors that work eagerly, in graphs and under XLA."""

from typing import Any

import tensorflow as tf

ROUNDING_SLACK = 1e-5
"""How far arithmetic on valid labels or probabilities may have carried them out of range."""


def inside_xla() -> bool:
    """Whether the caller is being traced for XLA, which can't raise."""
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def require(condition: tf.Tensor, message: str, *received: Any) -> None:
    """Raise `InvalidArgumentError` unless the scalar `condition` holds.

    XLA drops assertions, so callers also turn their result into NaN with `nan_unless`.
    """
    if tf.executing_eagerly():
        if not condition:
            details = [str(tf.convert_to_tensor(value).numpy()) for value in received]
            raise tf.errors.InvalidArgumentError(None, None, " ".join([message, *details]))
    elif not inside_xla():
        tf.raw_ops.Assert(condition=condition, data=[message, *received], summarize=8)


def nan_unless(valid: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`values` where `valid`, NaN elsewhere."""
    return tf.where(valid, values, tf.constant(float("nan"), values.dtype))


def in_unit_interval(values: tf.Tensor, slack: float = ROUNDING_SLACK) -> tf.Tensor:
    """Which values are in [0, 1], up to rounding."""
    return (values >= -slack) & (values <= 1.0 + slack)


def class_indices(labels: tf.Tensor, num_classes: int | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Labels of any numeric type as int32 indices, and which of them name a class."""
    if labels.dtype.is_bool:
        labels = tf.cast(labels, tf.int32)
    indices = tf.cast(labels, tf.int32)
    clipped = tf.minimum(tf.maximum(indices, 0), num_classes - 1)
    return clipped, tf.equal(tf.cast(clipped, labels.dtype), labels)
