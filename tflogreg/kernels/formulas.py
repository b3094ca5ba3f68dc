"""Adapters from the labels that users pass to the mathematics of the families."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from tflogreg import checks
from tflogreg.families import BinaryLoss, Family
from tflogreg.kernels import columns as label_columns
from tflogreg.kernels import softmax
from tflogreg.kernels.gradients import Tensors
from tflogreg.kernels.primitives import row_marks, row_min, row_sum, stored, width


class Targets(NamedTuple):
    """Labels in the form that a family takes, and which of the given ones were valid."""

    labels: Any
    valid: tf.Tensor


class Formula(ABC):
    """A loss of a float32 or float64 matrix of scores, hashable so that its traces are reused."""

    sparse: bool = False
    """Whether the labels are a vector of class indices, as opposed to a matrix."""

    @property
    def per_row(self) -> bool:
        """Whether there is one loss a row, as opposed to one a score."""
        return True

    @abstractmethod
    def targets(self, operands: Tensors, scores: tf.Tensor) -> Targets:
        """The labels as the methods below take them."""

    @abstractmethod
    def value(self, targets: Targets, scores: tf.Tensor) -> Sequence[tf.Tensor]:
        """The losses, which of them have valid labels, and any sums that `gradient` can reuse."""

    @abstractmethod
    def gradient(
        self, targets: Targets, scores: tf.Tensor, summary: Sequence[tf.Tensor], scale: tf.Tensor
    ) -> tf.Tensor:
        """The gradient times `scale`, and 0 where that is 0."""

    @abstractmethod
    def curvature_product(
        self, targets: Targets, scores: tf.Tensor, direction: tf.Tensor
    ) -> tf.Tensor:
        """Each row's Hessian times its direction."""

    def operand_gradients(
        self, operands: Tensors, scores: tf.Tensor, scale: tf.Tensor, direction: tf.Tensor | None
    ) -> Tensors:
        """The gradients of `scale · loss` for the labels and parameters, before broadcasting.

        With a `direction`, those of its derivative along that direction in the scores.
        """
        return {}


def _smoothed(labels: tf.Tensor, operands: Tensors, num_classes: int | tf.Tensor) -> tf.Tensor:
    if "smoothing" not in operands:
        return labels
    smoothing = operands["smoothing"]
    return labels * (1.0 - smoothing) + smoothing / tf.cast(num_classes, labels.dtype)


def _before_smoothing(
    gradient: tf.Tensor, labels: tf.Tensor, operands: Tensors, num_classes: int | tf.Tensor
) -> Tensors:
    """The gradients for labels and smoothing, from the one for the smoothed labels."""
    if "smoothing" not in operands:
        return {"labels": gradient}
    uniform = 1.0 / tf.cast(num_classes, labels.dtype)
    return {
        "labels": gradient * (1.0 - operands["smoothing"]),
        "smoothing": tf.math.multiply_no_nan(uniform - labels, gradient),
    }


@dataclass(frozen=True)
class BinaryFormula(Formula):
    """A binary loss of labels in [0, 1], with an optional `smoothing` and `pos_weight`."""

    loss: BinaryLoss
    averaged: bool = False
    """Whether to give the mean of each row."""
    hard: bool = False
    """Whether only 0 and 1 are valid."""

    @property
    def per_row(self) -> bool:
        return self.averaged

    def targets(self, operands: Tensors, scores: tf.Tensor) -> Targets:
        labels = tf.cast(operands["labels"], scores.dtype)
        if self.hard:
            valid = tf.equal(labels, 0.0) | tf.equal(labels, 1.0)
        else:
            valid = checks.in_unit_interval(labels)
        labels = _smoothed(labels, operands, 2)
        positive = labels * operands["pos_weight"] if "pos_weight" in operands else labels
        return Targets((positive, 1.0 - labels), valid)

    def value(self, targets: Targets, scores: tf.Tensor) -> Sequence[tf.Tensor]:
        positive, negative = targets.labels
        losses = self.loss.terms(positive, negative, scores, 0).value
        if not self.averaged:
            return losses, targets.valid
        # No loss is -inf, so that mark carries an invalid label through the sum at no cost.
        marked = tf.where(targets.valid, losses, tf.constant(-math.inf, losses.dtype))
        means = self._per_column(tf.squeeze(row_sum(stored(marked, scores)), -1), scores)
        return means, tf.not_equal(means, -math.inf)

    def gradient(
        self, targets: Targets, scores: tf.Tensor, summary: Sequence[tf.Tensor], scale: tf.Tensor
    ) -> tf.Tensor:
        positive, negative = targets.labels
        gradient = self.loss.terms(positive, negative, scores, 1).gradient
        return tf.math.multiply_no_nan(gradient, self._per_column(scale, scores))

    def curvature_product(
        self, targets: Targets, scores: tf.Tensor, direction: tf.Tensor
    ) -> tf.Tensor:
        positive, negative = targets.labels
        curvature = self.loss.terms(positive, negative, scores).curvature
        return self._per_column(curvature * direction, scores)

    def operand_gradients(
        self, operands: Tensors, scores: tf.Tensor, scale: tf.Tensor, direction: tf.Tensor | None
    ) -> Tensors:
        scale = self._per_column(scale if direction is None else scale * direction, scores)
        sides = self.loss.values(scores) if direction is None else self.loss.gradients(scores)
        positive, negative = (tf.math.multiply_no_nan(side, scale) for side in sides)
        labels = tf.cast(operands["labels"], scores.dtype)
        found = {}
        if "pos_weight" in operands:
            found["pos_weight"] = tf.math.multiply_no_nan(positive, _smoothed(labels, operands, 2))
            positive *= operands["pos_weight"]
        return found | _before_smoothing(positive - negative, labels, operands, 2)

    def _per_column(self, x: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        if not self.averaged or scores.shape[-1] == 1:
            return x
        return tf.math.divide_no_nan(x, tf.cast(width(scores), x.dtype))


@dataclass(frozen=True)
class SoftmaxFormula(Formula):
    """The softmax loss of class indices or of non-negative rows, with an optional `smoothing`."""

    sparse: bool = False

    def targets(self, operands: Tensors, scores: tf.Tensor) -> Targets:
        if self.sparse:
            labels, valid = checks.class_indices(operands["labels"], width(scores))
            if "smoothing" in operands:
                labels = tf.cast(row_marks(scores, labels), scores.dtype)
        else:
            labels = tf.cast(operands["labels"], scores.dtype)
            # A minimum may skip NaN, which the sum shows.
            valid = (row_min(labels) >= -checks.ROUNDING_SLACK) & (row_sum(labels) < math.inf)
            valid = stored(tf.squeeze(valid, -1), scores)
        return Targets(_smoothed(labels, operands, width(scores)), valid)

    def value(self, targets: Targets, scores: tf.Tensor) -> Sequence[tf.Tensor]:
        losses, summary = softmax.value(targets.labels, scores)
        return losses, targets.valid, *summary

    def gradient(
        self, targets: Targets, scores: tf.Tensor, summary: Sequence[tf.Tensor], scale: tf.Tensor
    ) -> tf.Tensor:
        return softmax.gradient(targets.labels, scores, softmax.Summary(*summary), scale)

    def curvature_product(
        self, targets: Targets, scores: tf.Tensor, direction: tf.Tensor
    ) -> tf.Tensor:
        return softmax.curvature_product(targets.labels, scores, direction)

    def operand_gradients(
        self, operands: Tensors, scores: tf.Tensor, scale: tf.Tensor, direction: tf.Tensor | None
    ) -> Tensors:
        if direction is None:
            slope = softmax.log_softmax(scores)
        else:
            slope = softmax.center(softmax.softmax(scores), direction)
        labels = row_marks(scores, operands["labels"]) if self.sparse else operands["labels"]
        gradient = -tf.math.multiply_no_nan(slope, scale)
        found = _before_smoothing(gradient, tf.cast(labels, scores.dtype), operands, width(scores))
        if self.sparse:
            del found["labels"]
        return found


@dataclass(frozen=True)
class FamilyFormula(Formula):
    """Any family's loss, of labels of one of the kinds in `tflogreg.labels`."""

    family: Family
    kind: str

    def targets(self, operands: Tensors, scores: tf.Tensor) -> Targets:
        return Targets(*label_columns.decode(self.family, self.kind, operands["labels"], scores))

    def value(self, targets: Targets, scores: tf.Tensor) -> Sequence[tf.Tensor]:
        return self.family.value(targets.labels, scores), targets.valid

    def gradient(
        self, targets: Targets, scores: tf.Tensor, summary: Sequence[tf.Tensor], scale: tf.Tensor
    ) -> tf.Tensor:
        return tf.math.multiply_no_nan(self.family.gradient(targets.labels, scores), scale)

    def curvature_product(
        self, targets: Targets, scores: tf.Tensor, direction: tf.Tensor
    ) -> tf.Tensor:
        return self.family.curvature_product(targets.labels, scores, direction)
