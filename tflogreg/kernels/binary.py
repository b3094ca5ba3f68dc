"""Kernels with one loss for each score."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from tflogreg.families import BinaryLoss, Logit, Terms, clipped
from tflogreg.families import labels as label_rules
from tflogreg.kernels.base import Kernel, Operands, Rule, widened

NOT_PROBABILITIES = (
    "With `from_logits=False` the predictions must be probabilities, from 0 to 1. "
    "If the model outputs scores, pass `from_logits=True`."
)


def may_be_probabilities(x: tf.Tensor) -> tf.Tensor:
    """Which entries are from 0 to 1, up to the rounding of their dtype, or are NaN."""
    return label_rules.may_be_probabilities(widened(x), half_precision=x.dtype.size == 2)


@dataclass(frozen=True)
class SoftBinary(Kernel):
    """A binary loss of labels that may be soft, with an optional `smoothing` and `pos_weight`."""

    loss: BinaryLoss = Logit()  # noqa: RUF009
    reduces: bool = False
    """Whether the losses will be summed, after which the caller can't mask a placeholder label."""
    epsilon: float | None = None
    """If given, the scores are probabilities, which are kept this far from 0 and 1."""

    per_row: ClassVar[bool] = False

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        labels = tf.cast(operands.labels, scores.dtype)
        if operands.smoothing is not None:
            labels = labels * (1.0 - operands.smoothing) + 0.5 * operands.smoothing
        positive = labels if operands.pos_weight is None else labels * operands.pos_weight

        def of_logits(logits: tf.Tensor) -> Terms:
            return self.loss.terms(positive, 1.0 - labels, logits, order)

        if self.epsilon is None:
            return of_logits(scores)
        return clipped.of_log_odds(of_logits, scores, self.epsilon)

    def rules(self, scores: tf.Tensor, labels: tf.Tensor) -> Iterator[Rule]:
        if self.epsilon is not None:
            yield Rule(lambda: may_be_probabilities(scores), NOT_PROBABILITIES, about_scores=True)
        if not self.reduces:
            yield Rule(
                lambda: tf.math.is_finite(widened(labels)), "Labels must be finite.", gives_nan=True
            )
            return
        yield Rule(
            lambda: label_rules.near_unit_interval(widened(labels)),
            "Binary labels must be between 0 and 1, or at most 0.5 outside. Divide a mask of 0 and "
            "255 by 255. For labels of -1 and +1 use `nn.logistic_loss`. To skip a label, name it "
            "as `ignore_class` or give it weight 0.",
        )


@dataclass(frozen=True)
class LogLoss(SoftBinary):
    """TensorFlow 1's loss of probabilities, which adds `epsilon` to them."""

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        labels = tf.cast(operands.labels, scores.dtype)
        return clipped.log_loss_terms(labels, scores, self.epsilon or 0.0)

    def rules(self, scores: tf.Tensor, labels: tf.Tensor) -> Iterator[Rule]:
        message = "`predictions` must be from 0 to 1. For logits use `sigmoid_cross_entropy`."
        for rule in super().rules(scores, labels):
            yield rule._replace(message=message) if rule.about_scores else rule


@dataclass(frozen=True)
class HardBinary(Kernel):
    """A binary loss of labels that are 1 or one of `negatives`. `message` says so in an error."""

    loss: BinaryLoss
    negatives: tuple[float, ...]
    message: str

    per_row: ClassVar[bool] = False

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        is_positive = tf.cast(widened(operands.labels) > 0.0, scores.dtype)
        return self.loss.signed_terms(2.0 * is_positive - 1.0, scores, order)

    def rules(self, scores: tf.Tensor, labels: tf.Tensor) -> Iterator[Rule]:
        def test() -> tf.Tensor:
            is_each = (tf.equal(widened(labels), value) for value in (1.0, *self.negatives))
            return functools.reduce(tf.logical_or, is_each)

        yield Rule(test, self.message)
