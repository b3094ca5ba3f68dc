"""Families that apply one binary loss to every score, under a code of +1, -1 and 0."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tflogreg.families.base import Family
from tflogreg.families.binary import BinaryLoss, Pair
from tflogreg.families.hinge import NO_PROBABILITIES, MarginLoss
from tflogreg.families.softmax import log_softmax

MAX_ONE_VS_ONE_CLASSES = 256
"""One-vs-one has a score for each pair of classes: 32,640 at this limit."""


@dataclass(frozen=True)
class CodedFamily(Family):
    """A row's loss is the sum over its scores of `loss`, each against that row's code."""

    loss: BinaryLoss

    separable: ClassVar[bool] = True

    @abstractmethod
    def sides(self, labels: tf.Tensor, dtype: tf.DType) -> Pair:
        """How much each row counts as positive and as negative, for each of its scores."""

    @property
    def has_probabilities(self) -> bool:
        return not isinstance(self.loss, MarginLoss)

    def value(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.loss.value(*self.sides(labels, scores.dtype), scores), -1)

    def gradient(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return self.loss.gradient(*self.sides(labels, scores.dtype), scores)

    def curvature(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        return self.loss.curvature(*self.sides(labels, scores.dtype), scores)

    def _log_link(self, scores: tf.Tensor) -> Pair:
        """Each score's log-probability of the positive label, and of the negative one."""
        if not self.has_probabilities:
            raise ValueError(NO_PROBABILITIES)
        positive, negative = self.loss.values(scores)
        return -positive, -negative


def _is_class(labels: tf.Tensor, classes: np.ndarray, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.equal(tf.cast(labels, tf.int32)[..., None], classes.astype(np.int32)), dtype)


@dataclass(frozen=True)
class TwoClass(CodedFamily):
    """One score, for class 1 against class 0."""

    @property
    def num_classes(self) -> int:
        return 2

    @property
    def num_scores(self) -> int:
        return 1

    def sides(self, labels: tf.Tensor, dtype: tf.DType) -> Pair:
        positive = tf.cast(labels, dtype)[..., None]
        return positive, 1.0 - positive

    def log_probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        positive, negative = self._log_link(scores)
        return tf.concat([negative, positive], -1)

    def classes(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.cast(scores[..., 0] > self.loss.threshold, tf.int32)


@dataclass(frozen=True)
class MultiLabel(CodedFamily):
    """Independent labels in [0, 1], one score each. Its probabilities are those of a 1."""

    num_labels: int
    pos_weight: float | tuple[float, ...] = 1.0

    @property
    def num_classes(self) -> int:
        return self.num_labels

    @property
    def num_scores(self) -> int:
        return self.num_labels

    def sides(self, labels: tf.Tensor, dtype: tf.DType) -> Pair:
        labels = tf.cast(labels, dtype)
        return labels * tf.constant(self.pos_weight, dtype), 1.0 - labels

    def log_probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        return self._log_link(scores)[0]

    def classes(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.cast(scores > self.loss.threshold, tf.int32)


@dataclass(frozen=True)
class OneVsRest(CodedFamily):
    """One score a class, for that class against all the others."""

    num_classes: int

    @property
    def num_scores(self) -> int:
        return self.num_classes

    def sides(self, labels: tf.Tensor, dtype: tf.DType) -> Pair:
        positive = _is_class(labels, np.arange(self.num_classes), dtype)
        return positive, 1.0 - positive

    def log_probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        # Normalised as logarithms: every class's own probability may underflow.
        return log_softmax(self._log_link(scores)[0])

    def classes(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.argmax(scores, axis=-1, output_type=tf.int32)


@dataclass(frozen=True)
class OneVsOne(CodedFamily):
    """One score for each pair of classes `i < j`, positive for `j`, in the order of `pairs`."""

    num_classes: int

    def __post_init__(self) -> None:
        if self.num_classes > MAX_ONE_VS_ONE_CLASSES:
            raise ValueError(
                f"One-vs-one takes at most {MAX_ONE_VS_ONE_CLASSES} classes, as it needs a score "
                f'for every pair. Use multiclass="ovr". Received: {self.num_classes} classes, '
                f"which make {self.num_scores:,} pairs."
            )
        if self.loss.threshold != 0.0:
            raise ValueError(
                "One-vs-one needs a symmetric link, or its result would depend on the order of "
                'the classes. Use link="logit" or "probit", or multiclass="ovr". '
                f'Received: link="{type(self.loss).__name__.lower()}".'
            )

    @property
    def num_scores(self) -> int:
        return self.num_classes * (self.num_classes - 1) // 2

    @property
    def has_probabilities(self) -> bool:
        return False

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each score's negative class and its positive class: (0, 1), (0, 2), …, (1, 2), …"""
        negative, positive = np.triu_indices(self.num_classes, 1)
        return negative, positive

    def sides(self, labels: tf.Tensor, dtype: tf.DType) -> Pair:
        negative, positive = self.pairs
        return _is_class(labels, positive, dtype), _is_class(labels, negative, dtype)

    def log_probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        raise ValueError(
            "A one-vs-one classifier has no probabilities: its pairs of classes vote. Predict "
            'classes, or use multiclass="multinomial" or "ovr" logistic regression.'
        )

    def tally(self, scores: tf.Tensor) -> Pair:
        """Each class's votes, a score of 0 giving half to both, and the sum of its scores."""
        negative, positive = self.pairs
        # Every score appears twice: for its positive class, and negated for its negative one.
        by_class = np.argsort(np.concatenate([positive, negative]), kind="stable")
        duels = tf.gather(
            tf.concat([scores, -scores], -1), by_class.reshape(self.num_classes, -1), axis=-1
        )
        return tf.reduce_sum(0.5 + 0.5 * tf.sign(duels), -1), tf.reduce_sum(duels, -1)

    def classes(self, scores: tf.Tensor) -> tf.Tensor:
        votes, confidence = self.tally(scores)
        leading = tf.equal(votes, tf.reduce_max(votes, -1, keepdims=True))
        # A leader's confidence may be infinite or, with both infinities, NaN.
        confidence = tf.where(confidence > scores.dtype.min, confidence, scores.dtype.min)
        ranking = tf.where(leading, confidence, tf.constant(-np.inf, scores.dtype))
        return tf.argmax(ranking, axis=-1, output_type=tf.int32)
