"""The base of the Keras losses that average one binary loss for each prediction along an axis."""

import math
from typing import Any

import numpy as np

from tflogreg.families.arrays import Array
from tflogreg.kernels import shapes
from tflogreg.kernels.backend import xp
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
        rank = shapes.rank(each.values)
        if isinstance(self.axis, int):
            shapes.is_last(self.axis, each.values)  # Refuses an axis that isn't there.
        is_mean = call.divisor in (Divisor.COUNT, Divisor.WEIGHTS)
        if call.is_final and is_mean and call.weights is None and call.mask is None:
            return each  # The mean of the samples' means is the mean of all the losses.
        if not weighs_each_prediction(call, each.values):
            return _mean_along(self.axis, each)
        if call.divisor is not Divisor.ONE or rank == 1:
            return each
        # "sum" adds up the samples' means, also when each prediction has a weight.
        lengths = xp.shape(each.values)
        axes = range(rank) if self.axis is None else np.ravel(self.axis).tolist()
        count = math.prod(lengths[axis] for axis in axes)
        return each._replace(values=each.values / xp.astype(count, each.values.dtype))


def _mean_along(axis: Any, each: Losses) -> Losses:
    def by_sample(check: Check) -> Check:
        valid = check.valid if each.kept is None else check.valid | ~each.kept
        return Check(xp.all(valid, axis), check.message, check.received if axis == -1 else None)

    checks = tuple(map(by_sample, each.checks))
    if each.kept is None:
        return Losses(xp.mean(each.values, axis), checks)
    kept = xp.astype(each.kept, each.values.dtype)
    shares = xp.mean(kept, axis)
    values = xp.mean(xp.multiply_no_nan(each.values, kept), axis)
    return Losses(values, checks, kept=shares > 0.0, shares=shares)


def weighs_each_prediction(call: Call, scores: Array) -> bool:
    """Whether the weights or the mask run along the axis that the mean would remove.

    They do for a sequence of single predictions, with labels of shape (batch, time).
    """
    rank = shapes.rank(scores)
    is_sequence = rank == 1 or shapes.rank(call.y_pred) != shapes.rank(call.y_true)
    return any(
        x is not None
        and rank
        and shapes.rank(x) == rank
        and x.shape[-1] != 1
        and (is_sequence or x.shape[-1] is not None)
        and scores.shape[-1] != 1
        for x in (call.weights, call.mask)
    )
