"""Families that apply one binary loss to every score, under a code of +1, -1 and 0."""

import dataclasses
import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tflogreg.families import hessians, predictions
from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.base import Family
from tflogreg.families.binary import BinaryLoss, Link, Sides
from tflogreg.families.hinge import NO_PROBABILITIES
from tflogreg.families.softmax import log_softmax
from tflogreg.families.terms import Terms

MAX_ONE_VS_ONE_CLASSES = 256
"""One-vs-one has a score for each pair of classes: 32,640 at this limit."""


@dataclass(frozen=True)
class CodedFamily(Family):
    """A row's loss is the sum, over its scores, of `loss` against that row's code."""

    loss: BinaryLoss

    separable: ClassVar[bool] = True

    @abstractmethod
    def score_terms(self, labels: Array, scores: Array, order: int) -> Terms:
        """The terms of `loss` for each score, before they are summed."""

    @property
    def convex(self) -> bool:
        return self.loss.convex

    @property
    def symmetric(self) -> bool:
        return self.loss.symmetric

    @property
    def has_margin(self) -> bool:
        return self.loss.has_margin

    @property
    def has_kink(self) -> bool:
        return self.loss.has_kink

    @property
    def link(self) -> Link | None:
        return self.loss.link

    @property
    def has_probabilities(self) -> bool:
        return self.link is not None

    def smoothed(self, smoothing: float) -> CodedFamily:
        return dataclasses.replace(self, loss=self.loss.smoothed(smoothing))

    def terms(self, labels: Array, scores: Array, order: int = 2) -> Terms:
        value, gradient, curvature = self.score_terms(labels, scores, order)
        value = namespace(scores).row_sum(value)[..., 0]
        return Terms(value, gradient, hessians.Diagonal(curvature) if order == 2 else None)

    def _required_link(self) -> Link:
        if self.link is None:
            raise ValueError(NO_PROBABILITIES)
        return self.link


@dataclass(frozen=True)
class TwoClass(CodedFamily):
    """One score, for class 1 against class 0. A float label is the share of class 1."""

    num_classes: ClassVar[int] = 2
    num_scores: ClassVar[int] = 1

    @property
    def is_likelihood(self) -> bool:
        return self.link is self.loss

    def score_terms(self, labels: Array, scores: Array, order: int) -> Terms:
        positive = namespace(scores).astype(labels, scores.dtype)[..., None]
        return self.loss.terms(positive, 1.0 - positive, scores, order)

    def log_probabilities(self, scores: Array) -> Array:
        return namespace(scores).concat(self._required_link().log_probabilities(scores)[::-1])

    def probabilities(self, scores: Array) -> Array:
        return namespace(scores).concat(self._required_link().probabilities(scores)[::-1])

    def decision_values(self, scores: Array) -> Array:
        return scores[..., 0] - self.loss.threshold

    def classes(self, scores: Array) -> Array:
        xp = namespace(scores)
        return xp.astype(scores[..., 0] > self.loss.threshold, xp.int32)


@dataclass(frozen=True)
class MultiLabel(CodedFamily):
    """Independent labels from 0 to 1, with one score each. Its probabilities are those of a 1."""

    num_labels: int
    pos_weight: float | tuple[float, ...] = 1.0

    multilabel: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = np.asarray(self.pos_weight, float)
        if weights.shape not in [(), (1,), (self.num_labels,)] or not (
            np.isfinite(weights).all() and (weights >= 0).all()
        ):
            raise ValueError(
                "`pos_weight` must be one finite, non-negative number, or one for each of the "
                f"{self.num_labels} labels. Received: pos_weight={self.pos_weight}"
            )

    @property
    def num_classes(self) -> int:
        return self.num_labels

    @property
    def symmetric(self) -> bool:
        return self.loss.symmetric and bool(np.all(np.equal(self.pos_weight, 1)))

    def score_terms(self, labels: Array, scores: Array, order: int) -> Terms:
        xp = namespace(scores)
        labels = xp.astype(labels, scores.dtype)
        positive = labels * xp.astype(self.pos_weight, scores.dtype)
        return self.loss.terms(positive, 1.0 - labels, scores, order)

    def log_probabilities(self, scores: Array) -> Array:
        return self._required_link().log_probabilities(scores)[0]

    def probabilities(self, scores: Array) -> Array:
        return self._required_link().probabilities(scores)[0]

    def decision_values(self, scores: Array) -> Array:
        return scores - self.loss.threshold

    def classes(self, scores: Array) -> Array:
        xp = namespace(scores)
        return xp.astype(scores > self.loss.threshold, xp.int32)


@dataclass(frozen=True)
class OneVsRest(CodedFamily):
    """One score a class, for that class against all the others."""

    num_classes: int

    symmetric: ClassVar[bool] = True

    def score_terms(self, labels: Array, scores: Array, order: int) -> Terms:
        xp = namespace(scores)
        signs = xp.put(xp.zeros_like(scores) - 1.0, labels, 1.0)
        return self.loss.signed_terms(signs, scores, order)

    def log_probabilities(self, scores: Array) -> Array:
        # They are normalised as logarithms, because every class's own probability may underflow.
        return log_softmax(self._required_link().log_probabilities(scores)[0])


@dataclass(frozen=True)
class OneVsOne(CodedFamily):
    """One score for each pair of classes `i < j`, positive for `j`, in the order of `pairs`."""

    num_classes: int

    has_probabilities: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_classes > MAX_ONE_VS_ONE_CLASSES:
            raise ValueError(
                f"One-vs-one takes at most {MAX_ONE_VS_ONE_CLASSES} classes, as it needs a score "
                f'for every pair. Use multiclass="ovr". Received: {self.num_classes} classes, '
                f"which make {self.num_scores:,} pairs."
            )
        if not self.loss.symmetric:
            raise ValueError(
                "One-vs-one needs a symmetric link, or its result would depend on the order of "
                'the classes. Use link="logit" or "probit", or multiclass="ovr". '
                f'Received: link="{type(self.loss).__name__.lower()}".'
            )

    @property
    def num_scores(self) -> int:
        return self.num_classes * (self.num_classes - 1) // 2

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Each score's negative class and its positive class: (0, 1), (0, 2), …, (1, 2), …"""
        negative, positive = np.triu_indices(self.num_classes, 1)
        return negative, positive

    def score_terms(self, labels: Array, scores: Array, order: int) -> Terms:
        xp, (negative, positive) = namespace(scores), self.pairs
        one_hot = xp.astype(xp.marks(labels, self.num_classes), scores.dtype)
        signs = xp.take(one_hot, positive) - xp.take(one_hot, negative)
        return self.loss.signed_terms(signs, scores, order)

    def log_probabilities(self, scores: Array) -> Array:
        raise ValueError(
            "A one-vs-one classifier has no probabilities: its pairs of classes vote. Predict "
            'classes, or use multiclass="multinomial" or "ovr" logistic regression.'
        )

    @quiet
    def tally(self, scores: Array) -> Sides:
        """Each class's votes, with half a vote for a score of 0, and the sum of its scores."""
        xp, (negative, positive) = namespace(scores), self.pairs
        # Every score appears twice: for its positive class, and negated for its negative one.
        by_class = np.argsort(np.concatenate([positive, negative]), kind="stable")
        pair_scores = xp.take(xp.concat([scores, -scores]), by_class.reshape(self.num_classes, -1))
        wins = xp.row_sum(xp.sign(pair_scores))[..., 0]
        return 0.5 * (wins + (self.num_classes - 1.0)), xp.row_sum(pair_scores)[..., 0]

    def decision_values(self, scores: Array) -> Array:
        """Each class's votes, plus a fraction within ±0.2 that grows with its confidence."""
        votes, confidence = self.tally(scores)
        fraction = namespace(scores).atan(confidence) * (0.4 / math.pi)
        return predictions.with_winner_on_top(votes + fraction, _winner(votes, confidence))

    def classes(self, scores: Array) -> Array:
        return _winner(*self.tally(scores))


def _winner(votes: Array, confidence: Array) -> Array:
    """Of the classes with the most votes, the one with the largest sum of scores."""
    xp = namespace(votes)
    # A leader's sum may be infinite or, with both infinities in it, NaN.
    lowest = xp.finfo(confidence).min
    confidence = xp.where(confidence > lowest, confidence, lowest)
    return xp.argmax(xp.where(xp.equal(votes, xp.row_max(votes)), confidence, -math.inf))
