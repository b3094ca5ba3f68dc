"""Unreduced cross-entropies of logits, with the arguments of `tf.nn`."""

from typing import Any

import tensorflow as tf

from tflogreg.families import Logit
from tflogreg.kernels import checks, conversion, reduction, shapes
from tflogreg.kernels.base import Kernel
from tflogreg.kernels.evaluate import evaluate
from tflogreg.kernels.tensorflow import graphs
from tflogreg.losses.binary import SoftBinary
from tflogreg.losses.categorical import DenseSoftmax, SparseSoftmax
from tflogreg.losses.margins import HardBinary


def _unreduced(
    kernel: Kernel, labels: tf.Tensor, logits: tf.Tensor, name: str | None, pos_weight: Any = None
) -> tf.Tensor:
    losses = evaluate(kernel, labels, logits, pos_weight=pos_weight)
    if kernel.per_row:
        values = reduction.reduce(losses, None)
    else:
        # `reduce` would also hold the gradient back, with two more passes over all the losses.
        values = graphs.after(checks.require(losses.checks), losses.values)
    if values.dtype != logits.dtype:
        values = tf.cast(values, logits.dtype)
    return tf.identity(values, name) if name else values


@conversion.entry_point
def sigmoid_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, name: str | None = None
) -> tf.Tensor:
    """`-y log σ(z) - (1 - y) log σ(-z)` for each logit `z` and its label `y`.

    The labels, the logits and the result have one shape. Any finite label has a loss.

    >>> sigmoid_cross_entropy_with_logits([1.0, 0.0, 0.0], [0.0, -20.0, float("inf")]).numpy()
    array([6.93147...e-01, 2.061153...e-09, inf], dtype=float32)
    """
    if isinstance(logits, tf.RaggedTensor):
        return tf.ragged.map_flat_values(sigmoid_cross_entropy_with_logits, labels, logits, name)
    logits = conversion.as_floats(logits)
    return _unreduced(SoftBinary(), conversion.as_labels(labels, logits), logits, name)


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
    pos_weight = conversion.as_labels(pos_weight, logits, "pos_weight")
    if pos_weight.shape.rank != 0:
        logits, pos_weight = graphs.broadcast(shapes.matched(labels, logits), pos_weight)
        labels, _ = graphs.broadcast(labels, logits)
    return _unreduced(SoftBinary(), labels, logits, name, pos_weight)


@conversion.entry_point
def logistic_loss(labels: Any, logits: Any, name: str | None = None) -> tf.Tensor:
    """`log(1 + exp(-y·z))` for each logit `z` and its label `y`, which is +1 or -1.

    >>> logistic_loss([1, -1], [2.0, 2.0]).numpy().round(3)
    array([0.127, 2.127], dtype=float32)
    """
    logits = conversion.as_floats(logits)
    signs = conversion.as_labels(labels, logits)
    message = "`labels` must be +1 or -1. For 0 and 1 use `sigmoid_cross_entropy_with_logits`."
    return _unreduced(HardBinary(Logit(), (-1.0,), message), signs, logits, name)


@conversion.entry_point
def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: int | None = -1, name: str | None = None
) -> tf.Tensor:
    """`-Σ y log softmax(z)` along `axis`, which the result drops.

    The labels are shaped like the logits, or are one row that serves for all. They may be any
    finite numbers, and they get a gradient. A logit of `-inf` masks its class.

    >>> softmax_cross_entropy_with_logits([[1, 0, 0]], [[2, -float("inf"), 0.5]]).numpy().round(4)
    array([0.2014], dtype=float32)
    """
    logits = conversion.as_floats(logits)
    labels = shapes.move_to_last(conversion.as_labels(labels, logits), axis)
    logits = shapes.move_to_last(logits, axis)
    return _unreduced(DenseSoftmax(), shapes.repeat_single_row(labels, logits), logits, name)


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
    return _unreduced(SparseSoftmax(), labels, logits, name)
