"""Checks on tensors that work eagerly, in graphs and under XLA.

In a TensorFlow 1 graph `==` compares tensors by identity, so the losses use `tf.equal` throughout.
"""

from typing import Any

import numpy as np
import tensorflow as tf

ROUNDING_SLACK = 1e-5
"""How far arithmetic on valid labels or probabilities may have carried them out of range."""


class InvalidArgument(tf.errors.InvalidArgumentError, ValueError):
    """A bad shape or value.

    TensorFlow raises either parent for these, depending on the function and on whether it is
    being traced, so code written for it may catch either.
    """

    def __init__(self, node_def: Any, op: Any = None, message: Any = None, *args: Any) -> None:
        # AutoGraph keeps an error's type only under these names. Keras passes a message alone.
        if message is None:
            node_def, message = None, node_def
        super().__init__(node_def, op, message, *args)

    def __str__(self) -> str:
        return self.message


def inside_xla() -> bool:
    """Whether the caller is being traced for XLA, which can't raise."""
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


def require_all(valid: tf.Tensor, message: str, received: tf.Tensor | None) -> list[tf.Operation]:
    """Raise unless all of `valid`, whose axes are the leading ones of `received`, is true.

    XLA drops assertions, so callers also turn their result into NaN where it is not. A session
    runs only those that a result depends on: pass what this returns to `after`.
    """
    if tf.executing_eagerly():
        if not (flags := np.asarray(valid)).all():
            place = np.unravel_index(flags.argmin(), flags.shape)
            found = "a bad value" if received is None else np.asarray(received)[place]
            at = f" at index {list(map(int, place))}" if place else ""
            raise InvalidArgument(f"{message} Received: {found!s}{at}")
    elif not inside_xla():
        return [tf.raw_ops.Assert(condition=tf.reduce_all(valid), data=[message])]
    return []


def after(assertions: list[tf.Operation], x: tf.Tensor) -> tf.Tensor:
    """`x`, which a session computes only with the assertions. A `tf.function` runs them anyway."""
    if not assertions or tf.inside_function():
        return x
    with tf.control_dependencies(assertions):
        return tf.identity(x)


def guard(x: tf.Tensor, condition: tf.Tensor, message: str, *shapes: Any) -> tf.Tensor:
    """`x`, once a condition on shapes has held at run time. Under XLA, NaN if it has not."""
    if tf.executing_eagerly():
        if not condition:
            found = " and ".join(str(np.asarray(shape).tolist()) for shape in shapes)
            raise InvalidArgument(f"{message} Received: {found}")
        return x
    if inside_xla():
        x = x if x.dtype.is_floating else tf.cast(x, tf.float32)
        return x * nan_unless(condition, tf.ones((), x.dtype))
    data = [f"{message} Received:", *shapes]
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=data, summarize=8)]):
        return tf.identity(x)


def as_dtype(x: Any, dtype: tf.DType) -> tf.Tensor:
    """`x` as a tensor of `dtype`. `tf.cast` alone would round a Python float to float32 first."""
    return tf.cast(tf.convert_to_tensor(x, dtype_hint=dtype), dtype)


def nan_unless(valid: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """`values` where `valid`, NaN elsewhere."""
    return tf.where(valid, values, tf.constant(np.nan, values.dtype))


def in_unit_interval(values: tf.Tensor) -> tf.Tensor:
    """Which values are in [0, 1], up to rounding."""
    return tf.abs(values - 0.5) <= 0.5 + ROUNDING_SLACK


def cannot_be_probabilities(values: tf.Tensor) -> tf.Tensor:
    """Which values are outside [0, 1]. NaN isn't: a diverged model just gets a NaN loss."""
    slack = 2.0**-6 if values.dtype.size == 2 else ROUNDING_SLACK
    return (values < -slack) | (values > 1.0 + slack)


def differs(labels: tf.Tensor, value: int) -> tf.Tensor:
    """Which labels aren't `value`, which their own dtype may be unable to hold."""
    wide = tf.float64 if labels.dtype.is_floating else tf.int64
    return tf.not_equal(tf.cast(labels, wide), value)


def class_indices(labels: tf.Tensor, num_classes: int | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Labels of any numeric type as int32 indices within range, and which of them name a class."""
    clipped = tf.maximum(tf.minimum(tf.cast(labels, tf.int32), num_classes - 1), 0)
    return clipped, tf.equal(tf.cast(clipped, labels.dtype), labels)
