"""The base of the Keras losses that average one binary loss for each prediction along an axis."""

from typing import Any

import numpy as np
import tensorflow as tf

from tflogreg.kernels import shapes
from tflogreg.kernels.checks import Check
from tflogreg.kernels.reduction import Divisor, Losses
from tflogreg.losses.base import Call, Loss


class ElementwiseLoss(Loss):
    """A sample's loss is the mean of its predictions' losses along `axis`."""

    _has_class_axis = False

    def _each(self, call: Call) -> Losses:
        """The loss of each prediction."""
        raise NotImplementedError

    def _losses(self, call: Call) -> Losses:
        each = self._each(call)
        rank = each.values.shape.rank
        if isinstance(self.axis, int):
            shapes.is_last(self.axis, each.values)  # Refuses an axis that isn't there.
        is_mean = call.divisor in (Divisor.COUNT, Divisor.WEIGHTS)
        if is_mean and call.weights is None and call.mask is None:
            return each  # The mean of the samples' means is the mean of all the losses.
        if not weighs_each_prediction(call, each.values):
            return _mean_along(self.axis, each)
        if call.divisor is not Divisor.ONE or rank == 1:
            return each
        # "sum" adds up the samples' means, also when each prediction has a weight.
        count = tf.reduce_prod(tf.gather(tf.shape(each.values), np.mod(self.axis, rank)))
        return each._replace(values=each.values / tf.cast(count, each.values.dtype))


def _mean_along(axis: Any, each: Losses) -> Losses:
    def by_sample(check: Check) -> Check:
        valid = check.valid if each.kept is None else check.valid | ~each.kept
        return Check(
            tf.reduce_all(valid, axis), check.message, check.received if axis == -1 else None
        )

    checks = tuple(map(by_sample, each.checks))
    if each.kept is None:
        return Losses(tf.reduce_mean(each.values, axis), checks)
    kept = tf.cast(each.kept, each.values.dtype)
    shares = tf.reduce_mean(kept, axis)
    values = tf.reduce_mean(tf.math.multiply_no_nan(each.values, kept), axis)
    return Losses(values, checks, kept=shares > 0.0, shares=shares)


def weighs_each_prediction(call: Call, scores: tf.Tensor) -> bool:
    """Whether the weights or the mask run along the axis that the mean would remove.

    They do for a sequence of single predictions, with labels of shape (batch, time).
    """
    rank = scores.shape.rank
    is_sequence = rank == 1 or call.y_pred.shape.rank != call.y_true.shape.rank
    return any(
        x is not None
        and rank
        and x.shape.rank == rank
        and x.shape[-1] != 1
        and (is_sequence or x.shape[-1] is not None)
        and scores.shape[-1] != 1
        for x in (call.weights, call.mask)
    )
