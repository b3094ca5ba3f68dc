"""Checks on tensors that work eagerly, in graphs and under XLA.

In a TensorFlow 1 graph `==` compares tensors by identity, so the losses use `tf.equal` throughout.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tflogreg.kernels.internals import inside_xla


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


class Check(NamedTuple):
    """Which entries pass a check, and what to say about one that doesn't."""

    valid: tf.Tensor
    message: str
    received: tf.Tensor | None
    """The values to quote. Their leading axes are those of `valid`."""


def require(checks: Iterable[Check]) -> tf.Tensor | None:
    """Raises unless every entry passes. XLA can't raise, so there it does nothing.

    In a graph the result is a `True` that exists only once the checks have passed.
    """
    if tf.executing_eagerly():
        for valid, message, received in checks:
            if not (flags := np.asarray(valid)).all():
                place = np.unravel_index(flags.argmin(), flags.shape)
                found = "a bad value" if received is None else np.asarray(received)[place]
                at = f" at index {list(map(int, place))}" if place else ""
                raise InvalidArgument(f"{message} Received: {found!s}{at}")
        return None
    if inside_xla():
        return None
    passed = None
    for valid, message, _ in checks:
        # Each check waits for the one before it, so that the first to fail is the one reported.
        condition = tf.reduce_all(valid) if passed is None else passed & tf.reduce_all(valid)
        with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
            passed = tf.identity(condition)
    return passed


def after(passed: tf.Tensor | None, x: tf.Tensor) -> tf.Tensor:
    """`x`, made to wait in a graph for the checks whose result `require` gave as `passed`."""
    if passed is None:
        return x
    with tf.control_dependencies([passed]):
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
        return x * tf.cast(tf.where(condition, 1.0, math.nan), x.dtype)
    data = [f"{message} Received:", *shapes]
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=data, summarize=8)]):
        return tf.identity(x)


def differs(labels: tf.Tensor, value: int) -> tf.Tensor:
    """Which labels aren't `value`, which their own dtype may be unable to hold."""
    wide = tf.float64 if labels.dtype.is_floating else tf.int64
    return tf.not_equal(tf.cast(labels, wide), value)
