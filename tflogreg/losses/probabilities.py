"""Predictions that are probabilities: their check, and the logits that may lie behind them."""

import warnings
from typing import Any

import keras

from tflogreg.families import labels as label_rules
from tflogreg.families.arrays import Array
from tflogreg.kernels import activations, conversion, internals, shapes
from tflogreg.kernels.backend import graphs, xp
from tflogreg.kernels.dtypes import widened

NOT_PROBABILITIES = (
    "With `from_logits=False` the predictions must be probabilities, from 0 to 1. "
    "If the model outputs scores, pass `from_logits=True`."
)


def may_be_probabilities(x: Array) -> Array:
    """Which entries are from 0 to 1, up to the rounding of their dtype, or are NaN."""
    wide = widened(x)
    return label_rules.may_be_probabilities(wide, half_precision=wide.dtype != x.dtype)


def scores_of(
    y_pred: Array, from_logits: bool, softmax_axis: int | None
) -> tuple[Array, float | None]:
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


def logits_behind(y_pred: Array, softmax_axis: int | None) -> Array:
    """The input of the softmax along that axis, or of the sigmoid, that made `y_pred`."""

    def is_axis(axis: Any) -> bool:
        if axis is None or softmax_axis is None:
            return axis is softmax_axis
        rank = shapes.rank(y_pred)
        return axis == softmax_axis or (rank is not None and (axis - softmax_axis) % rank == 0)

    if origin := activations.origin_of(y_pred):
        is_same = not conversion.is_tensor(origin.axis) and is_axis(origin.axis)
        return origin.logits if is_same else None
    logits = internals.cached_logits(y_pred)
    if graphs and graphs.is_symbolic(y_pred):
        found = graphs.logits_behind(y_pred, logits)
        return found[0] if found and is_axis(found[1]) else None
    if logits is None:
        return None
    # Keras doesn't say which activation it was, so the loss's own is tried.
    logits = xp.astype(logits, y_pred.dtype)
    fixed = xp.stop_gradient(logits)
    if softmax_axis is None:
        again = keras.activations.sigmoid(fixed)
    else:
        again = keras.activations.softmax(fixed, softmax_axis)
    is_different = ~xp.all(xp.equal(again, y_pred) | xp.isnan(y_pred))
    return logits if xp.is_known_to_fail(is_different) else None
