"""Losses of one score against a positive or a negative label, and links to probabilities."""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.terms import HashableFields, Terms

type Sides = tuple[Array, Array]
"""A quantity for a positive label, and the same quantity for a negative one."""


class BinaryLoss(HashableFields, ABC):
    """An elementwise loss `positive · L₊(z) + negative · L₋(z)`.

    The two weights cover hard labels, soft labels, a weight on the positives and the zeros of a
    code matrix. A subclass is a frozen dataclass that defines `values`, `gradients` and
    `curvatures`. A loss says what to minimise, and its `link` says what the score means.
    """

    symmetric: ClassVar[bool] = False
    """Whether `L₋(z) = L₊(-z)`, so that swapping the labels only changes the score's sign."""
    has_margin: ClassVar[bool] = False
    """Whether the loss is exactly 0 once the score is far enough on the right side."""

    @property
    def link(self) -> Link | None:
        """The map from a score to a probability: by default the logit, and `None` for margins."""
        return Logit()

    @property
    def has_kink(self) -> bool:
        """Whether the gradient jumps. Such a loss provides `smoothed`."""
        return False

    @functools.cached_property
    @quiet
    def convex(self) -> bool:
        """Whether both sides are convex. Unless a subclass says, a grid of scores decides."""
        return not (np.array(self.curvatures(np.linspace(-12.0, 12.0, 481))) < -1e-9).any()

    if TYPE_CHECKING:  # This is a class attribute in some losses and is computed in others.
        threshold: ClassVar[float]
    else:

        @property
        def threshold(self) -> float:
            """The score above which the positive label is predicted."""
            return 0.0 if self.link is None else self.link.threshold

    @abstractmethod
    def values(self, z: Array) -> Sides:
        """`L₊` and `L₋`."""

    @abstractmethod
    def gradients(self, z: Array) -> Sides:
        """Their first derivatives."""

    @abstractmethod
    def curvatures(self, z: Array) -> Sides:
        """Their second derivatives."""

    @quiet
    def terms(self, positive: Array, negative: Array, z: Array, order: int = 2) -> Terms:
        """The weighted loss and its derivatives up to `order`."""
        xp = namespace(z)
        methods = (self.values, self.gradients, self.curvatures)[: order + 1]
        sides = zip(*(method(z) for method in methods), strict=True)
        side, other = (Terms(*(xp.astype(term, z.dtype) for term in side)) for side in sides)
        return weighted_sum(positive, negative, side, other, order)

    def signed_terms(self, signs: Array, z: Array, order: int = 2) -> Terms:
        """`terms` for labels of +1 and -1. A label of 0 has no loss."""
        positive = namespace(z).maximum(signs, 0.0)
        return self.terms(positive, positive - signs, z, order)

    def smoothed(self, smoothing: float) -> BinaryLoss:
        """This loss with each kink replaced by a parabola of that length."""
        raise NotImplementedError(f"{self} has no kink to smooth.")


class Link(BinaryLoss):
    """A rising map from a score to the probability of the positive label.

    `L₊` and `L₋` are minus the log-probabilities of the two labels, so as a loss a link is minus
    the log-likelihood.
    """

    exports_in_float64: ClassVar[bool] = False
    """Whether `in_float64` holds in a float32 model's exported graph. That rules out TFLite."""

    @property
    def link(self) -> Link:
        return self

    if not TYPE_CHECKING:

        @functools.cached_property
        @quiet
        def threshold(self) -> float:
            """The score at which both labels are equally likely, found by bisection."""
            if self.symmetric:
                return 0.0
            low, high = -64.0, 64.0
            for _ in range(64):
                middle = 0.5 * (low + high)
                is_below = self.values(np.array([middle]))[0][0] > math.log(2.0)
                low, high = (middle, high) if is_below else (low, middle)
            return high

    @quiet
    def log_probabilities(self, z: Array) -> Sides:
        """The log-probabilities of the positive and of the negative label."""
        positive, negative = self.values(z)
        return -positive, -negative

    @quiet
    def probabilities(self, z: Array) -> Sides:
        """The probabilities of the positive and of the negative label."""
        positive, negative = self.log_probabilities(z)
        return namespace(z).exp(positive), namespace(z).exp(negative)


class FromTerms(BinaryLoss):
    """A loss that defines `terms` alone, because its value and derivatives share their work."""

    def values(self, z: Array) -> Sides:
        return self._sides(z, 0)

    def gradients(self, z: Array) -> Sides:
        return self._sides(z, 1)

    def curvatures(self, z: Array) -> Sides:
        return self._sides(z, 2)

    def _sides(self, z: Array, order: int) -> Sides:
        one, zero = (namespace(z).astype(weight, z.dtype) for weight in (1.0, 0.0))
        return self.terms(one, zero, z, order)[order], self.terms(zero, one, z, order)[order]


def weighted_sum(
    weight: Array, other_weight: Array, side: Terms, other: Terms, order: int
) -> Terms:
    """The weighted sum of two labels' terms. A side of weight 0 may be infinite."""
    times = namespace(side.value).multiply_no_nan
    pairs = zip(side[: order + 1], other, strict=False)
    return Terms(*(times(a, weight) + times(b, other_weight) for a, b in pairs))


@dataclass(frozen=True)
class Logit(FromTerms, Link):
    """The logistic link: `L₊ = log(1 + e⁻ᶻ)` and `L₋ = log(1 + eᶻ)`.

    Everything is built from `exp(-|z|)`, which can't overflow, and nothing is subtracted from 1,
    so both tails keep their relative precision.
    """

    symmetric: ClassVar[bool] = True
    convex: ClassVar[bool] = True

    @quiet
    def terms(self, positive: Array, negative: Array, z: Array, order: int = 2) -> Terms:
        xp = namespace(z)
        distance, total = xp.abs(z), positive + negative
        odds, is_positive = xp.exp(-distance), xp.astype(z >= 0.0, z.dtype)
        unlikely_weight = is_positive * negative + (1.0 - is_positive) * positive
        value = total * xp.log1p_unit(odds) + xp.multiply_no_nan(distance, unlikely_weight)
        if order == 0:
            return Terms(value)
        p, q = _sigmoids(is_positive, odds)
        return Terms(value, negative * p - positive * q, total * p * q if order == 2 else None)

    def probabilities(self, z: Array) -> Sides:
        xp = namespace(z)
        return _sigmoids(xp.astype(z >= 0.0, z.dtype), xp.exp(-xp.abs(z)))


def _sigmoids(is_positive: Array, odds: Array) -> Sides:
    """`σ(z)` and `σ(-z)`, from `z ≥ 0` as 0 or 1, and from the odds `exp(-|z|)`."""
    xp, large = namespace(odds), 1.0 / (1.0 + odds)
    return large * xp.maximum(is_positive, odds), large * xp.maximum(1.0 - is_positive, odds)
