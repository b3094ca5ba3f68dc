"""Losses of tensors of any shape, with their value checks held back until the weights are known."""

from typing import Any, NamedTuple

import tensorflow as tf

from tflogreg import checks, shapes
from tflogreg.kernels import passes, routes
from tflogreg.kernels.formulas import Formula
from tflogreg.kernels.gradients import with_gradient
from tflogreg.kernels.primitives import width


class Check(NamedTuple):
    """Which losses pass a check, and what to say about one that doesn't."""

    valid: tf.Tensor
    message: str
    received: tf.Tensor | None


class Losses(NamedTuple):
    """Float32 or float64 losses that are NaN wherever a check fails."""

    values: tf.Tensor
    checks: tuple[Check, ...]
    kept: tf.Tensor | None = None
    """False where the label is one to ignore."""

    def checked(self, skipped: tf.Tensor | None = None) -> tf.Tensor:
        """The values, or an error if a check fails for a loss that isn't skipped."""
        assertions = []
        for valid, message, received in self.checks:
            is_fine = valid if skipped is None else valid | skipped
            assertions += checks.require_all(is_fine, message, received)
        return checks.after(assertions, self.values)

    def reporting(self, received: tf.Tensor | None) -> "Losses":
        """These losses, with errors that quote other labels, or none."""
        return self._replace(checks=tuple(c._replace(received=received) for c in self.checks))

    def also_checking(self, check: Check) -> "Losses":
        """These losses with one more check, which comes first."""
        return self.nan_unless(check.valid)._replace(checks=(check, *self.checks))

    def nan_unless(self, valid: tf.Tensor) -> "Losses":
        """These losses, and the gradients of those that count, made NaN where not `valid`."""
        factor = checks.nan_unless(valid, tf.ones((), self.values.dtype))
        [values] = with_gradient(
            {"values": self.values},
            lambda inputs: [inputs["values"] * factor],
            lambda upstream, _: {"values": tf.math.multiply_no_nan(factor, upstream)},
        )
        return self._replace(values=values)


def evaluate(
    formula: Formula, labels: tf.Tensor, scores: tf.Tensor, message: str, **parameters: Any
) -> Losses:
    """`formula` along the last axis of `scores`; `message` says what valid labels are.

    `labels` has the rank of `scores`, or one less. Parameters that aren't `None` broadcast
    against `scores`.
    """
    dtype = passes.compute_dtype(scores.dtype)
    # With a loss for each score any layout will do, and a known width allows blocks.
    as_column = not formula.per_row and (scores.shape.rank in (0, 1) or scores.shape[-1] is None)

    def as_matrix(x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, [-1, 1]) if as_column else shapes.as_rows(x)

    by_row = {"scores": as_matrix(scores)}
    by_row["labels"] = shapes.as_vector(labels) if formula.sparse else as_matrix(labels)
    shared = {}
    for name, parameter in parameters.items():
        if parameter is not None:
            parameter = checks.as_dtype(parameter, dtype)
            _check_broadcast(name, parameter.shape, scores.shape)
            if parameter.shape.rank == 0:
                shared[name] = parameter
            elif parameter.shape.rank == 1 and not as_column:
                shared[name] = tf.broadcast_to(parameter, [width(scores)])
            else:
                by_row[name] = as_matrix(tf.broadcast_to(parameter, shapes.of(scores)))
    values, valid = passes.losses(formula, by_row, shared, routes.runner(scores.shape))
    if as_column or scores.shape.rank != 2:
        values, valid = (shapes.like(x, scores, per_row=formula.per_row) for x in (values, valid))
    return Losses(values, (Check(valid, message, labels),))


def _check_broadcast(name: str, own: tf.TensorShape, target: tf.TensorShape) -> None:
    if not shapes.may_broadcast(own, target):
        raise checks.InvalidArgument(
            f"`{name}` must broadcast to the shape of the logits. Received: {own} and {target}"
        )
