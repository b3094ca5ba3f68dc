"""Unreduced cross-entropies of logits, with the arguments of `tf.nn`."""

from typing import Any

import tensorflow as tf

from tflogreg import shapes
from tflogreg.families import Logit
from tflogreg.kernels import Losses
from tflogreg.nn import conversion, unchecked


def _result(losses: Losses, logits: tf.Tensor, name: str | None) -> tf.Tensor:
    values = losses.checked()
    if values.dtype != logits.dtype:
        values = tf.cast(values, logits.dtype)
    return tf.identity(values, name) if name else values


@conversion.entry_point
def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> tf.Tensor:
    """`-y log σ(z) - (1 - y) log σ(-z)` for each logit `z` and its label `y` in [0, 1].

    The labels, the logits and the result have one shape.

    >>> sigmoid_cross_entropy_with_logits([1.0, 0.0, 0.0], [0.0, -20.0, float("inf")]).numpy()
    array([6.93147...e-01, 2.061153...e-09, inf], dtype=float32)
    """
    if isinstance(logits, tf.RaggedTensor):
        return tf.ragged.map_flat_values(sigmoid_cross_entropy_with_logits, labels, logits, name)
    logits = conversion.as_floats(logits)
    return _result(unchecked.binary(conversion.as_labels(labels, logits), logits), logits, name)


@conversion.entry_point
def weighted_cross_entropy_with_logits(
    labels: Any, logits: Any, pos_weight: Any, name: str | None = None
) -> tf.Tensor:
    """`-pos_weight · y log σ(z) - (1 - y) log σ(-z)`; `pos_weight` broadcasts against the logits.

    >>> weighted_cross_entropy_with_logits([1.0, 0.0], [0.0, 0.0], pos_weight=3).numpy().round(3)
    array([2.079, 0.693], dtype=float32)
    """
    logits = conversion.as_floats(logits)
    labels = conversion.as_labels(labels, logits)
    pos_weight = conversion.as_labels(pos_weight, logits)
    if pos_weight.shape.rank != 0:
        shape = tf.broadcast_dynamic_shape(tf.shape(logits), tf.shape(pos_weight))
        known = tf.broadcast_static_shape(logits.shape, pos_weight.shape)
        logits = shapes.matched(labels, logits)
        labels, logits = (
            tf.ensure_shape(tf.broadcast_to(x, shape), known) for x in (labels, logits)
        )
    return _result(unchecked.binary(labels, logits, pos_weight=pos_weight), logits, name)


@conversion.entry_point
def logistic_loss(labels: Any, logits: Any, name: str | None = None) -> tf.Tensor:
    """`log(1 + exp(-y·z))` for each logit `z` and its label `y`, which is +1 or -1.

    >>> logistic_loss([1, -1], [2.0, 2.0]).numpy().round(3)
    array([0.127, 2.127], dtype=float32)
    """
    logits = conversion.as_floats(logits)
    signs = conversion.as_labels(labels, logits)
    message = "`labels` must be +1 or -1. For 0 and 1 use `sigmoid_cross_entropy_with_logits`."
    losses = unchecked.hard_binary(Logit(), (tf.cast(signs, tf.float32) + 1) / 2, logits, message)
    return _result(losses.reporting(signs), logits, name)


@conversion.entry_point
def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: int | None = -1, name: str | None = None
) -> tf.Tensor:
    """`-Σ y log softmax(z)` along `axis`, which the result drops.

    The labels are non-negative and shaped like the logits, or one row that serves for all. They
    need not sum to 1, and they get a gradient. A logit of `-inf` masks its class.

    >>> softmax_cross_entropy_with_logits([[1, 0, 0]], [[2, -float("inf"), 0.5]]).numpy().round(4)
    array([0.2014], dtype=float32)
    """
    logits = conversion.as_floats(logits)
    labels = shapes.move_to_last(conversion.as_labels(labels, logits), axis)
    logits = shapes.move_to_last(logits, axis)
    return _result(
        unchecked.softmax(shapes.repeat_single_row(labels, logits), logits), logits, name
    )


@conversion.entry_point
def softmax_cross_entropy_with_logits_v2(
    labels: Any,
    logits: Any,
    axis: int | None = None,
    name: str | None = None,
    dim: int | None = None,
) -> tf.Tensor:
    """TensorFlow 1's name for `softmax_cross_entropy_with_logits`; `dim` is its word for `axis`."""
    if axis is not None and dim is not None:
        raise ValueError(f"Give `axis` or `dim`, not both. Received: axis={axis}, dim={dim}")
    return softmax_cross_entropy_with_logits(labels, logits, dim if axis is None else axis, name)


@conversion.entry_point
def sparse_softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, name: str | None = None
) -> tf.Tensor:
    """`-log softmax(z)[y]` for logits of shape `(..., classes)` and class indices `(...)`.

    >>> sparse_softmax_cross_entropy_with_logits([0, 1], [[20.0, 0.0], [20.0, 0.0]]).numpy()
    array([2.061153...e-09, 2.000000...e+01], dtype=float32)
    """
    logits = conversion.as_floats(logits)
    labels = conversion.as_tensor(labels, "labels")
    return _result(unchecked.sparse_softmax(labels, logits), logits, name)
