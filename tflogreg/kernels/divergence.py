"""Kernels that compare two distributions: the labels `p` and the scores `q`."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from tflogreg.families import Terms, clipped, divergence, namespace
from tflogreg.kernels.base import Kernel, Operands, Rule
from tflogreg.kernels.binary import may_be_probabilities


@dataclass(frozen=True)
class LogitDivergence(Kernel):
    """The KL divergence between the softmaxes of two rows of logits, over any `temperature`."""

    narrow: ClassVar[int] = 16

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        teacher = tf.cast(operands.labels, scores.dtype)
        return divergence.logit_terms(teacher, scores, order, operands.temperature)


@dataclass(frozen=True)
class ProbabilityDivergence(Kernel):
    """The KL divergence of two rows of probabilities, or their cross-entropy."""

    names: tuple[str, str]
    """What errors call the labels and the scores."""
    advice: str
    """What errors say to do with logits."""
    is_cross_entropy: bool = False
    epsilon: float = 0.0
    """Smaller probabilities are raised to this."""

    narrow: ClassVar[int] = 16

    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        p, _ = clipped.clip(tf.cast(operands.labels, scores.dtype), self.epsilon, 1.0)
        q, is_free = clipped.clip(scores, self.epsilon, 1.0)
        if self.is_cross_entropy:
            value, gradient, _ = divergence.cross_entropy_terms(p, q)
        else:
            value, gradient, _ = divergence.probability_terms(p, q)
        return Terms(value, tf.math.multiply_no_nan(gradient, is_free))

    def rules(self, scores: tf.Tensor, labels: tf.Tensor) -> Iterator[Rule]:
        for name, x, about_scores in zip(self.names, (labels, scores), (False, True), strict=True):
            message = f"`{name}` must hold probabilities, from 0 to 1. {self.advice}"
            yield Rule(functools.partial(_holds_probabilities, x), message, about_scores)


def _holds_probabilities(rows: tf.Tensor) -> tf.Tensor:
    return namespace(rows).row_all(may_be_probabilities(rows))
