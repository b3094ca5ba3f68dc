"""Predictions that are probabilities: finding the logits behind them, or clipping them."""

import warnings
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.framework.smart_cond import smart_constant_value

from tflogreg import checks
from tflogreg.kernels.evaluate import Check, Losses
from tflogreg.kernels.passes import compute_dtype


def logits_of(y_pred: tf.Tensor, from_logits: bool, softmax_axis: int | None) -> tf.Tensor | None:
    """The logits, if they are given or the loss's own activation made `y_pred` from them.

    That activation is a softmax along `softmax_axis`, or a sigmoid if that is `None`.
    """
    cached = _cached_logits(y_pred, softmax_axis)
    if cached is None:
        return y_pred if from_logits else None
    if from_logits:
        warnings.warn(
            "The loss has `from_logits=True`, but the predictions come out of a sigmoid or a "
            "softmax. Its input is used in their place. Drop the activation or `from_logits`.",
            stacklevel=2,
        )
    return cached


def _cached_logits(y_pred: tf.Tensor, softmax_axis: int | None) -> tf.Tensor | None:
    def is_axis(axis: Any) -> bool:
        if axis is None or softmax_axis is None:
            return axis is softmax_axis
        rank = y_pred.shape.rank
        return axis == softmax_axis or (rank is not None and (axis - softmax_axis) % rank == 0)

    if origin := getattr(y_pred, "_tflogreg_origin", None):
        return origin.logits if not tf.is_tensor(origin.axis) and is_axis(origin.axis) else None
    # Keras caches the logits of either activation under one name, and doesn't say which it was.
    logits = getattr(y_pred, "_keras_logits", None)
    if isinstance(y_pred, tf.__internal__.EagerTensor):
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
        order = smart_constant_value(op.inputs[1])
        return logits if order is not None and is_axis(order[-1]) else None
    return None


def losses(y_pred: tf.Tensor, loss: Callable[[tf.Tensor], Losses], per_row: bool = True) -> Losses:
    """`loss` of `y_pred` in float32 at least, with the check that it holds probabilities."""
    outside, missing = checks.cannot_be_probabilities(y_pred), tf.math.is_nan(y_pred)
    p = tf.cast(y_pred, compute_dtype(y_pred.dtype))
    # Bad values move inside, and come back as NaN below: the gradient of a skipped row stays 0.
    result = loss(tf.where(missing | outside, tf.constant(0.5, p.dtype), p))
    if per_row:
        outside, missing = tf.reduce_any(outside, -1), tf.reduce_any(missing, -1)
    message = (
        "With `from_logits=False` the predictions must be probabilities, from 0 to 1. "
        "If the model outputs scores, pass `from_logits=True`."
    )
    return result.nan_unless(~missing).also_checking(Check(~outside, message, y_pred))


def clip(p: tf.Tensor) -> tf.Tensor:
    """`p` kept away from 0 and 1, as in Keras."""
    return tf.clip_by_value(p, keras.config.epsilon(), 1.0 - keras.config.epsilon())
