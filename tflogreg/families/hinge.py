"""The margin losses of support vector machines."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from tflogreg.families.base import Family
from tflogreg.families.binary import BinaryLoss, Pair

NO_PROBABILITIES = (
    "A support vector machine has no probabilities: its scores are margins. Predict classes, or "
    "use logistic regression."
)


class MarginLoss(BinaryLoss):
    """A loss of the shortfall `1 - y·z` for `y = ±1`, which is 0 once the margin is met."""

    @abstractmethod
    def _value(self, shortfall: tf.Tensor) -> tf.Tensor: ...

    @abstractmethod
    def _slope(self, shortfall: tf.Tensor) -> tf.Tensor: ...

    @abstractmethod
    def _curvature(self, shortfall: tf.Tensor) -> tf.Tensor: ...

    def values(self, z: tf.Tensor) -> Pair:
        return self._value(1.0 - z), self._value(1.0 + z)

    def gradients(self, z: tf.Tensor) -> Pair:
        return -self._slope(1.0 - z), self._slope(1.0 + z)

    def curvatures(self, z: tf.Tensor) -> Pair:
        return self._curvature(1.0 - z), self._curvature(1.0 + z)


def _positive_part(x: tf.Tensor) -> tf.Tensor:
    # Unlike a maximum, this keeps NaN on every device.
    return tf.where(x < 0.0, tf.zeros((), x.dtype), x)


@dataclass(frozen=True)
class Hinge(MarginLoss):
    """`max(0, 1 - y·z)`, with the slope of the falling side at the kink, as in Keras.

    A `smoothing` replaces the first stretch of that length by a parabola, which lowers the loss
    by at most `smoothing / 2` and gives Newton's method a curvature.
    """

    smoothing: float = 0.0

    def _value(self, shortfall: tf.Tensor) -> tf.Tensor:
        if not self.smoothing:
            return _positive_part(shortfall)
        slope = self._slope(shortfall)
        return slope * (_positive_part(shortfall) - 0.5 * self.smoothing * slope)

    def _slope(self, shortfall: tf.Tensor) -> tf.Tensor:
        if not self.smoothing:
            return tf.cast(shortfall >= 0.0, shortfall.dtype)
        return tf.clip_by_value(shortfall / self.smoothing, 0.0, 1.0)

    def _curvature(self, shortfall: tf.Tensor) -> tf.Tensor:
        if not self.smoothing:
            return tf.zeros_like(shortfall)
        on_parabola = (shortfall >= 0.0) & (shortfall <= self.smoothing)
        return tf.cast(on_parabola, shortfall.dtype) / self.smoothing


@dataclass(frozen=True)
class SquaredHinge(MarginLoss):
    """`max(0, 1 - y·z)²`."""

    def _value(self, shortfall: tf.Tensor) -> tf.Tensor:
        return tf.square(_positive_part(shortfall))

    def _slope(self, shortfall: tf.Tensor) -> tf.Tensor:
        return 2.0 * _positive_part(shortfall)

    def _curvature(self, shortfall: tf.Tensor) -> tf.Tensor:
        return 2.0 * tf.cast(shortfall >= 0.0, shortfall.dtype)


@dataclass(frozen=True)
class MulticlassHinge(Family):
    """`Σ_{j≠y} L₊(z_y - z_j)`: for the hinge, `Σ_{j≠y} max(0, z_j - z_y + 1)`."""

    loss: MarginLoss
    num_classes: int

    separable: ClassVar[bool] = False

    @property
    def num_scores(self) -> int:
        return self.num_classes

    @property
    def has_probabilities(self) -> bool:
        return False

    def value(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        own = self._own(labels)
        return tf.reduce_sum(_others(own, self.loss.values(_leads(own, scores))[0]), -1)

    def gradient(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        own = self._own(labels)
        return _by_score(own, self.loss.gradients(_leads(own, scores))[0])

    def curvature(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        basis = tf.eye(self.num_classes, batch_shape=tf.shape(labels), dtype=scores.dtype)
        return self.curvature_product(labels[..., None], scores[..., None, :], basis)

    def curvature_product(
        self, labels: tf.Tensor, scores: tf.Tensor, direction: tf.Tensor
    ) -> tf.Tensor:
        own = self._own(labels)
        curvatures = self.loss.curvatures(_leads(own, scores))[0]
        return _by_score(own, curvatures * _leads(own, direction))

    def log_probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        raise ValueError(NO_PROBABILITIES)

    def classes(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.argmax(scores, axis=-1, output_type=tf.int32)

    def _own(self, labels: tf.Tensor) -> tf.Tensor:
        return tf.equal(tf.cast(labels, tf.int32)[..., None], tf.range(self.num_classes))


def _others(own: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return tf.where(own, tf.zeros((), x.dtype), x)


def _leads(own: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """The labelled class's score minus each class's."""
    return tf.reduce_sum(_others(~own, scores), -1, keepdims=True) - scores


def _by_score(own: tf.Tensor, by_lead: tf.Tensor) -> tf.Tensor:
    """Carries derivatives by the leads back to the scores."""
    by_lead = _others(own, by_lead)
    return tf.where(own, tf.reduce_sum(by_lead, -1, keepdims=True), -by_lead)
