"""Losses of one score against a positive or a negative label."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import tensorflow as tf

from tflogreg.families.primitives import log1p_unit

Pair = tuple[tf.Tensor, tf.Tensor]
"""A quantity for a positive label, and the same for a negative one."""


class BinaryLoss(ABC):
    """An elementwise loss `positive · L₊(z) + negative · L₋(z)`.

    The two weights cover hard labels, soft labels, a weight on the positives and the zeros of a
    code matrix. For a link, `L₊` and `L₋` are minus the log-probabilities of the two labels.
    """

    threshold: ClassVar[float] = 0.0
    """The score above which the positive label is predicted."""

    @abstractmethod
    def values(self, z: tf.Tensor) -> Pair:
        """`L₊` and `L₋`."""

    @abstractmethod
    def gradients(self, z: tf.Tensor) -> Pair:
        """Their first derivatives."""

    @abstractmethod
    def curvatures(self, z: tf.Tensor) -> Pair:
        """Their second derivatives."""

    def value(self, positive: tf.Tensor, negative: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
        """The weighted loss."""
        return _mix(positive, negative, self.values(z))

    def gradient(self, positive: tf.Tensor, negative: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
        """Its derivative by the score."""
        return _mix(positive, negative, self.gradients(z))

    def curvature(self, positive: tf.Tensor, negative: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
        """Its second derivative."""
        return _mix(positive, negative, self.curvatures(z))


def _mix(positive: tf.Tensor, negative: tf.Tensor, pair: Pair) -> tf.Tensor:
    # The side that a label doesn't take may be infinite.
    return tf.math.multiply_no_nan(pair[0], positive) + tf.math.multiply_no_nan(pair[1], negative)


@dataclass(frozen=True)
class Logit(BinaryLoss):
    """The logistic link: `L₊ = log(1 + e⁻ᶻ)` and `L₋ = log(1 + eᶻ)`.

    Everything is built from `exp(-|z|)`, which can't overflow, and nothing is subtracted from 1,
    so both tails keep their relative precision.
    """

    def values(self, z: tf.Tensor) -> Pair:
        shared = log1p_unit(_odds_of_less_likely(z))
        # Autodiff follows the first argument of a tie; at 0 every term takes the side z > 0.
        zero = tf.constant(0, z.dtype)
        return shared - tf.minimum(zero, z), shared + tf.maximum(z, zero)

    def gradients(self, z: tf.Tensor) -> Pair:
        positive, negative = self.probabilities(z)
        return -negative, positive

    def curvatures(self, z: tf.Tensor) -> Pair:
        positive, negative = self.probabilities(z)
        return positive * negative, positive * negative

    def probabilities(self, z: tf.Tensor) -> Pair:
        """`sigmoid(z)` and `sigmoid(-z)`."""
        odds = _odds_of_less_likely(z)
        large = 1.0 / (1.0 + odds)
        small = odds * large
        return tf.where(z >= 0.0, large, small), tf.where(z >= 0.0, small, large)


def _odds_of_less_likely(z: tf.Tensor) -> tf.Tensor:
    # Not `-tf.abs(z)`: autodiff gives that slope 0 at z = 0, where the loss has no kink.
    return tf.exp(tf.minimum(-z, z))
