"""Checks and shapes that have to wait until a graph runs.

The functions that `kernels.shapes` also has are its counterparts for unknown lengths and ranks. In
a TensorFlow 1 graph `==` compares tensors by identity, so the losses use `equal` throughout.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tflogreg.kernels.internals import folded, inside_xla

entry_point = tf.autograph.experimental.do_not_convert
RaggedTensor, is_symbolic, ensure_shape = tf.RaggedTensor, tf.is_symbolic_tensor, tf.ensure_shape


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


def require(checks: Iterable[Any]) -> tf.Tensor | None:
    """A `True` that exists only once the checks have passed, in a graph that can raise."""
    if tf.executing_eagerly() or inside_xla():
        return None
    passed = None
    for valid, message, _ in checks:
        # Each check waits for the one before it, so that the first to fail is the one reported.
        condition = tf.reduce_all(valid) if passed is None else passed & tf.reduce_all(valid)
        passed = after(tf.raw_ops.Assert(condition=condition, data=[message]), condition)
    return passed


def after(passed: Any, x: tf.Tensor) -> tf.Tensor:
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
    return after(tf.raw_ops.Assert(condition=condition, data=data, summarize=8), x)


def equal(a: Any, b: Any) -> tf.Tensor:
    """Whether two vectors of integers, of any lengths, are the same."""
    a, b = tf.convert_to_tensor(a, tf.int32), tf.convert_to_tensor(b, tf.int32)
    if a.shape[0] is None or a.shape != b.shape:
        # Both sides get one length whatever theirs are, so the comparison can't broadcast.
        a, b = tf.concat([tf.shape(a), a, b], 0), tf.concat([tf.shape(b), b, a], 0)
    return tf.reduce_all(tf.equal(a, b))


def matched(labels: tf.Tensor, scores: tf.Tensor, own: slice, other: slice, message: str) -> Any:
    """`scores`, once a slice of the labels' shape is found to equal a slice of theirs."""
    found, expected = tf.shape(labels), tf.shape(scores)
    parts = (x if part == slice(None) else x[part] for x, part in ((found, own), (expected, other)))
    return guard(scores, equal(*parts), message, found, expected)


def repeat_single_row(labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    own, other = tf.shape(labels), tf.shape(scores)
    if labels.shape.rank is None or labels.shape.rank != scores.shape.rank:
        missing = tf.maximum(tf.rank(scores) - tf.rank(labels), 0)
        own = tf.pad(own, [[missing, 0]], constant_values=1)
    single = tf.equal(tf.size(labels), own[-1]) & tf.equal(own[-1], other[-1])
    return tf.broadcast_to(labels, tf.where(single, other, own))


def broadcast(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Both tensors in the shape that they broadcast to."""
    if a.shape.is_fully_defined() and a.shape == b.shape:
        return a, b
    shape = tf.broadcast_dynamic_shape(tf.shape(a), tf.shape(b))
    known = tf.broadcast_static_shape(a.shape, b.shape)
    return tuple(tf.ensure_shape(tf.broadcast_to(x, shape), known) for x in (a, b))


def same_rank(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    low, high = tf.minimum(tf.rank(a), tf.rank(b)), tf.maximum(tf.rank(a), tf.rank(b))
    rank = tf.where(tf.equal(low, 1), high, low)
    a, b = (tf.reshape(x, tf.concat([tf.shape(x), [1]], 0)[:rank]) for x in (a, b))
    return a, b


def at_most_rank_of(like: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`x` without a trailing axis too many."""
    return tf.reshape(x, tf.shape(x)[: tf.rank(like)])


def drop_label_axis(labels: tf.Tensor, scores: tf.Tensor, axis: int) -> tf.Tensor:
    shape = tf.shape(labels)
    is_axis = tf.equal(tf.range(tf.rank(labels)), axis % tf.rank(scores))
    dropped = is_axis & tf.equal(shape, 1) & tf.equal(tf.rank(labels), tf.rank(scores))
    return tf.reshape(labels, tf.boolean_mask(shape, ~dropped))


def move_to_last(x: tf.Tensor, axis: Any, undo: bool) -> tf.Tensor:
    rank = tf.rank(x)
    axis = tf.cast(axis, tf.int32) % rank
    order = tf.concat([tf.range(axis), tf.range(axis + 1, rank), [axis]], 0)
    return tf.transpose(x, tf.math.invert_permutation(order) if undo else order)


def as_rows(x: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(x)
    return tf.reshape(x, [tf.reduce_prod(shape[:-1]), x.shape[-1] or shape[-1]])


def like(x: tf.Tensor, model: tf.Tensor, axes: slice) -> tf.Tensor:
    if model.shape.rank is None or x.shape.rank != len(model.shape[axes]):
        x = tf.reshape(x, tf.shape(model)[axes])
    if model.shape.rank is not None:
        x.set_shape(model.shape[axes])
    return x


def if_shaped_like(model: tf.Tensor, x: tf.Tensor, otherwise: Any) -> tf.Tensor:
    # Both choices get the shape of `model`, because XLA refuses branches whose shapes differ.
    shape, size = tf.shape(model), tf.size(model)
    padded = tf.concat([tf.reshape(x, [-1]), tf.zeros([size], x.dtype)], 0)
    resized = tf.reshape(padded[:size], shape)
    return tf.where(equal(tf.shape(x), shape), resized, tf.cast(otherwise, x.dtype))


def held_constant(x: tf.Tensor) -> tf.Tensor:
    """A result of `backend.constant`, which in a graph autodiff would still follow.

    `tf.vectorized_map` drops every custom gradient, and then has to follow it. So this is a custom
    gradient too, where `tf.stop_gradient` would stay and lose a part of the second derivatives.
    """
    return x if tf.executing_eagerly() else tf.custom_gradient(lambda x: (x, lambda _: None))(x)


def replicas() -> int:
    """The number of replicas whose gradients are summed."""
    return tf.distribute.get_strategy().num_replicas_in_sync


def logits_behind(y_pred: tf.Tensor, cached: Any) -> tuple[tf.Tensor, int | None] | None:
    """The input of the sigmoid or softmax that made a graph's tensor, and the softmax's axis."""
    op = y_pred.op
    if op.type in ("Sigmoid", "Softmax"):
        return op.inputs[0], None if op.type == "Sigmoid" else -1
    if cached is not None and op.type == "Transpose" and op.inputs[0].op.type == "Softmax":
        # A softmax along another axis swaps it with the last.
        order = folded(op.inputs[1])
        return None if order is None else (cached, order[-1])
    return None
