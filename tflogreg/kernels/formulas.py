"""Adapters from the labels that users pass to the mathematics of the families."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tflogreg import checks
from tflogreg import labels as label_kinds
from tflogreg.families import BinaryLoss, Family, softmax
from tflogreg.families.primitives import row_marks, row_min, row_sum, width
from tflogreg.kernels.gradients import Tensors


class Formula(ABC):
    """A loss of a float32 or float64 matrix of scores, hashable so that its traces are reused."""

    sparse: bool = False
    """Whether the labels are a vector of class indices, as opposed to a matrix."""

    @property
    def per_row(self) -> bool:
        """Whether there is one loss a row, as opposed to one a score."""
        return True

    @abstractmethod
    def targets(self, operands: Tensors, scores: tf.Tensor) -> tuple[Any, tf.Tensor]:
        """What the methods below take as labels, and which losses have valid labels."""

    @abstractmethod
    def value(self, targets: Any, scores: tf.Tensor) -> tuple[tf.Tensor, Sequence[tf.Tensor]]:
        """The losses, and any sums by row that `gradient` can reuse."""

    @abstractmethod
    def gradient(
        self, targets: Any, scores: tf.Tensor, summary: Sequence[tf.Tensor], scale: tf.Tensor
    ) -> tf.Tensor:
        """The gradient times `scale`, and 0 where that is 0."""

    @abstractmethod
    def curvature_product(self, targets: Any, scores: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
        """Each row's Hessian times its direction."""


def _smoothed(labels: tf.Tensor, operands: Tensors, num_classes: int | tf.Tensor) -> tf.Tensor:
    if "smoothing" not in operands:
        return labels
    smoothing = operands["smoothing"]
    return labels * (1.0 - smoothing) + smoothing / tf.cast(num_classes, labels.dtype)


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

    def targets(self, operands: Tensors, scores: tf.Tensor) -> tuple[Any, tf.Tensor]:
        labels = tf.cast(operands["labels"], scores.dtype)
        # Negative outside the valid labels. A minimum of floats is faster than one of booleans.
        room = labels * (1.0 - labels)
        room = -tf.abs(room) if self.hard else room
        room = tf.squeeze(row_min(room), -1) if self.averaged else room
        valid = room >= (0.0 if self.hard else -checks.ROUNDING_SLACK)
        labels = _smoothed(labels, operands, 2)
        positive = labels * operands["pos_weight"] if "pos_weight" in operands else labels
        return (positive, 1.0 - labels), valid

    def value(self, targets: Any, scores: tf.Tensor) -> tuple[tf.Tensor, Sequence[tf.Tensor]]:
        losses = self.loss.value(targets[0], targets[1], scores)
        if self.averaged:
            losses = self._per_column(tf.squeeze(row_sum(losses), -1), scores)
        return losses, ()

    def gradient(
        self, targets: Any, scores: tf.Tensor, summary: Sequence[tf.Tensor], scale: tf.Tensor
    ) -> tf.Tensor:
        gradient = self.loss.gradient(targets[0], targets[1], scores)
        return tf.math.multiply_no_nan(gradient, self._per_column(scale, scores))

    def curvature_product(self, targets: Any, scores: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
        curvature = self.loss.curvature(targets[0], targets[1], scores)
        return self._per_column(curvature * direction, scores)

    def _per_column(self, x: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return x / tf.cast(tf.maximum(width(scores), 1), x.dtype) if self.averaged else x


@dataclass(frozen=True)
class SoftmaxFormula(Formula):
    """The softmax loss of class indices or of non-negative rows, with an optional `smoothing`."""

    sparse: bool = False

    def targets(self, operands: Tensors, scores: tf.Tensor) -> tuple[Any, tf.Tensor]:
        if self.sparse:
            labels, valid = checks.class_indices(operands["labels"], width(scores))
            if "smoothing" in operands:
                labels = tf.cast(row_marks(scores, labels), scores.dtype)
        else:
            labels = tf.cast(operands["labels"], scores.dtype)
            valid = tf.squeeze(row_min(labels), -1) >= -checks.ROUNDING_SLACK
        return _smoothed(labels, operands, width(scores)), valid

    def value(self, targets: Any, scores: tf.Tensor) -> tuple[tf.Tensor, Sequence[tf.Tensor]]:
        return softmax.value(targets, scores)

    def gradient(
        self, targets: Any, scores: tf.Tensor, summary: Sequence[tf.Tensor], scale: tf.Tensor
    ) -> tf.Tensor:
        return softmax.gradient(targets, scores, softmax.Summary(*summary), scale)

    def curvature_product(self, targets: Any, scores: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
        return softmax.curvature_product(targets, scores, direction)


@dataclass(frozen=True)
class FamilyFormula(Formula):
    """Any family's loss, of labels of one of the kinds in `tflogreg.labels`."""

    family: Family
    kind: str

    def targets(self, operands: Tensors, scores: tf.Tensor) -> tuple[Any, tf.Tensor]:
        return label_kinds.decode(self.family, self.kind, operands["labels"], scores)

    def value(self, targets: Any, scores: tf.Tensor) -> tuple[tf.Tensor, Sequence[tf.Tensor]]:
        return self.family.value(targets, scores), ()

    def gradient(
        self, targets: Any, scores: tf.Tensor, summary: Sequence[tf.Tensor], scale: tf.Tensor
    ) -> tf.Tensor:
        return tf.math.multiply_no_nan(self.family.gradient(targets, scores), scale)

    def curvature_product(self, targets: Any, scores: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
        return self.family.curvature_product(targets, scores, direction)
