"""Finds the logits behind predictions that come straight from a sigmoid or a softmax."""

import warnings
from typing import Any

import keras
import tensorflow as tf

from tflogreg.kernels import internals


def scores_of(
    y_pred: tf.Tensor, from_logits: bool, softmax_axis: int | None
) -> tuple[tf.Tensor, float | None]:
    """The logits and `None` or, if there are no logits, the probabilities and Keras's epsilon.

    The logits are `y_pred` if `from_logits`, or the input of the loss's own activation if that
    made `y_pred`. It is a softmax along `softmax_axis`, or a sigmoid if that is `None`.
    """
    cached = logits_behind(y_pred, softmax_axis)
    if cached is None:
        return y_pred, None if from_logits else keras.config.epsilon()
    if from_logits:
        warnings.warn(
            "The loss has `from_logits=True`, but the predictions come out of a sigmoid or a "
            "softmax. Its input is used in their place. Drop the activation or `from_logits`.",
            stacklevel=2,
        )
    return cached, None


def logits_behind(y_pred: tf.Tensor, softmax_axis: int | None) -> tf.Tensor | None:
    """The input of the softmax along that axis, or of the sigmoid, that made `y_pred`."""

    def is_axis(axis: Any) -> bool:
        if axis is None or softmax_axis is None:
            return axis is softmax_axis
        rank = y_pred.shape.rank
        return axis == softmax_axis or (rank is not None and (axis - softmax_axis) % rank == 0)

    if origin := getattr(y_pred, "_tflogreg_origin", None):
        return origin.logits if not tf.is_tensor(origin.axis) and is_axis(origin.axis) else None
    logits = internals.cached_logits(y_pred)
    if not tf.is_symbolic_tensor(y_pred):
        if logits is None:
            return None
        logits = tf.cast(logits, y_pred.dtype)
        again = tf.sigmoid(logits) if softmax_axis is None else tf.nn.softmax(logits, softmax_axis)
        return logits if tf.reduce_all((again == y_pred) | tf.math.is_nan(y_pred)) else None
    op = y_pred.op
    if op.type in ("Sigmoid", "Softmax"):
        return op.inputs[0] if is_axis(None if op.type == "Sigmoid" else -1) else None
    if logits is not None and op.type == "Transpose" and op.inputs[0].op.type == "Softmax":
        # A softmax along another axis swaps it with the last.
        order = internals.folded(op.inputs[1])
        return logits if order is not None and is_axis(order[-1]) else None
    return None
