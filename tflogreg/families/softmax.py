"""The softmax family."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import tensorflow as tf

from tflogreg.families.base import Family


class Summary(NamedTuple):
    """Each row's loss, and the sums that its gradient shares with it. All keep the class axis."""

    loss: tf.Tensor
    peak: tf.Tensor
    rest: tf.Tensor
    mass: tf.Tensor


def _sum(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x, axis=-1, keepdims=True)


def _peak(scores: tf.Tensor) -> tf.Tensor:
    # A row of masked classes gets a finite peak, so that its exponentials are 0 and not NaN.
    return tf.maximum(tf.reduce_max(scores, axis=-1, keepdims=True), scores.dtype.min)


def _shift(scores: tf.Tensor, peak: tf.Tensor) -> tf.Tensor:
    # An infinite peak minus itself would be NaN.
    return tf.where(tf.equal(scores, peak), tf.zeros((), scores.dtype), scores - peak)


def _rest(shifted: tf.Tensor) -> tf.Tensor:
    """`Σ exp(shifted) - 1`, without ever adding the small terms to the peak's 1."""
    at_peak = tf.cast(tf.equal(shifted, 0.0), shifted.dtype)
    return _sum(tf.exp(shifted) - at_peak) + tf.maximum(_sum(at_peak) - 1.0, 0.0)


def log_softmax(scores: tf.Tensor) -> tf.Tensor:
    """The log-probabilities along the last axis."""
    shifted = _shift(scores, _peak(scores))
    return shifted - tf.math.log1p(_rest(shifted))


def softmax(scores: tf.Tensor) -> tf.Tensor:
    """The probabilities along the last axis."""
    exponentials = tf.exp(_shift(scores, _peak(scores)))
    return exponentials / tf.maximum(_sum(exponentials), 1.0)


def center(probabilities: tf.Tensor, direction: tf.Tensor) -> tf.Tensor:
    """`direction` minus its mean under `probabilities`."""
    # Measured from the likeliest class, the mean keeps the terms that its own would absorb.
    likeliest = tf.cast(probabilities > 0.5, direction.dtype)
    direction -= _sum(tf.math.multiply_no_nan(direction, likeliest))
    return direction - _sum(tf.math.multiply_no_nan(direction, probabilities))


def _targets(labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    if labels.dtype.is_floating:
        return labels
    columns = tf.range(tf.shape(scores, labels.dtype)[-1])
    return tf.cast(tf.equal(labels[..., None], columns), scores.dtype)


def summarize(labels: tf.Tensor, scores: tf.Tensor) -> Summary:
    """The loss `-Σ y log softmax(z)`, for class indices or for any non-negative `y`."""
    peak = _peak(scores)
    shifted = _shift(scores, peak)
    rest = _rest(shifted)
    targets = _targets(labels, scores)
    mass = _sum(targets)
    loss = mass * tf.math.log1p(rest) - _sum(tf.math.multiply_no_nan(shifted, targets))
    return Summary(loss, peak, rest, mass)


def gradient(labels: tf.Tensor, scores: tf.Tensor, summary: Summary) -> tf.Tensor:
    """`p · Σy - y`, arranged so that `p - 1` doesn't round to 0."""
    targets = _targets(labels, scores)
    exponentials = tf.exp(_shift(scores, summary.peak))
    return (summary.mass * exponentials - targets - targets * summary.rest) / (1.0 + summary.rest)


@dataclass(frozen=True)
class Softmax(Family):
    """Multinomial logistic regression.

    With a `reference_class`, that class's score is fixed at 0 and left out of the scores.
    """

    num_classes: int
    reference_class: int | None = None

    separable: ClassVar[bool] = False

    @property
    def num_scores(self) -> int:
        return self.num_classes - (self.reference_class is not None)

    def value(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(summarize(labels, self.class_scores(scores)).loss, -1)

    def gradient(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        scores = self.class_scores(scores)
        return self._free(gradient(labels, scores, summarize(labels, scores)))

    def curvature(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        log_p = self._free(self.log_probabilities(scores))
        p = tf.exp(log_p)
        weighted = p * _sum(labels) if labels.dtype.is_floating else p
        outer = -weighted[..., :, None] * p[..., None, :]
        return tf.linalg.set_diag(outer, -weighted * tf.math.expm1(log_p))

    def curvature_product(
        self, labels: tf.Tensor, scores: tf.Tensor, direction: tf.Tensor
    ) -> tf.Tensor:
        p = self.probabilities(scores)
        product = self._free(p * center(p, self.class_scores(direction)))
        return product * _sum(labels) if labels.dtype.is_floating else product

    def log_probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        return log_softmax(self.class_scores(scores))

    def probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        return softmax(self.class_scores(scores))

    def classes(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.argmax(self.class_scores(scores), axis=-1, output_type=tf.int32)

    def class_scores(self, scores: tf.Tensor) -> tf.Tensor:
        """One score a class: the free ones, and 0 for the reference class."""
        k = self.reference_class
        if k is None:
            return scores
        return tf.concat([scores[..., :k], tf.zeros_like(scores[..., :1]), scores[..., k:]], -1)

    def _free(self, by_class: tf.Tensor) -> tf.Tensor:
        k = self.reference_class
        return by_class if k is None else tf.concat([by_class[..., :k], by_class[..., k + 1 :]], -1)
