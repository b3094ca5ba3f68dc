"""Focal losses: cross-entropy times `(1 - p)^γ`, where `p` is the probability of the label.

They come from Lin et al., "Focal Loss for Dense Object Detection" (2017). Here `1 - p` is never a
difference, and the power's derivative is never taken at 0, so they are finite for any `γ`.
"""

from dataclasses import dataclass

from tflogreg.families import clipped
from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.binary import FromTerms, Logit
from tflogreg.families.terms import Terms


def _power(base: Array, gamma: float) -> Array:
    xp = namespace(base)
    if gamma in (0.0, 1.0, 2.0):
        return (xp.zeros_like(base) + 1.0, base, base * base)[int(gamma)]
    is_zero = xp.equal(base, 0.0)  # The loss is 0 there, whatever the power is.
    return xp.where(is_zero, 0.0, xp.exp(gamma * xp.log(xp.where(is_zero, 1.0, base))))


def _ratio(numerator: Array, denominator: Array) -> Array:
    """A quotient that is only used where the denominator isn't 0, and is finite elsewhere."""
    xp = namespace(denominator)
    return numerator / xp.where(xp.equal(denominator, 0.0), 1.0, denominator)


@dataclass(frozen=True)
class Focal(FromTerms):
    """The binary focal loss of a logit. It isn't convex, and its link is the logit.

    With `alpha`, positive labels have the weight `alpha` and negative ones `1 - alpha`.
    """

    gamma: float = 2.0
    alpha: float | None = None

    @property
    def symmetric(self) -> bool:  # type: ignore[override]
        return self.alpha in (None, 0.5)

    @property
    def convex(self) -> bool:
        return self.gamma == 0

    @staticmethod
    def balance(alpha: Array, positive: Array, negative: Array) -> Array:
        """The weight that `alpha` gives a label."""
        return _ratio(alpha * positive + (1.0 - alpha) * negative, positive + negative)

    @quiet
    def terms(self, positive: Array, negative: Array, z: Array, order: int = 2) -> Terms:
        xp, gamma = namespace(z), float(self.gamma)
        unweighted, slope, curvature = Logit().terms(positive, negative, z, order)
        p, q = Logit().probabilities(z)
        total = positive + negative
        error = positive * q + negative * p  # The probability of the other label.
        factor = _power(xp.abs(_ratio(error, total)), gamma)
        if self.alpha is not None:
            factor = factor * self.balance(self.alpha, positive, negative)
        value = xp.multiply_no_nan(unweighted, factor)
        if order == 0:
            return Terms(value)
        rate = _ratio((negative - positive) * p * q, error)  # The derivative of `log(error)`.
        gradient = factor * (slope + xp.multiply_no_nan(unweighted, gamma * rate))
        if order == 1:
            return Terms(value, gradient)
        extra = xp.multiply_no_nan(unweighted, gamma * rate * (q - p + (gamma - 1.0) * rate))
        return Terms(value, gradient, factor * (curvature + 2.0 * gamma * rate * slope + extra))


@quiet
def of_cross_entropy(cross_entropy: Array, gamma: float) -> tuple[Array, Array]:
    """The focal loss as a function of the cross-entropy `-log p`, and its derivative by that."""
    if gamma == 0.0:
        return cross_entropy, namespace(cross_entropy).zeros_like(cross_entropy) + 1.0
    xp = namespace(cross_entropy)
    p = xp.exp(-cross_entropy)
    error = -xp.expm1(-cross_entropy)
    factor = _power(error, gamma)
    return factor * cross_entropy, factor * (
        1.0 + gamma * _ratio(xp.multiply_no_nan(cross_entropy, p), error)
    )


def probability_terms(labels: Array, p: Array, gamma: float, epsilon: float) -> Terms:
    """`log_probability_terms` for probabilities, which are normalised and clipped as in Keras."""

    def of_log(log_p: Array) -> Terms:
        return log_probability_terms(labels, log_p, gamma)

    return clipped.of_normalized(lambda p: clipped.of_log(of_log, p, epsilon), p)


@quiet
def log_probability_terms(labels: Array, log_p: Array, gamma: float) -> Terms:
    """`-Σ y (1 - p)^γ log p`, and its gradient by `log p`. It is the cross-entropy if `γ` is 0."""
    xp = namespace(log_p)
    each, slope = of_cross_entropy(-log_p, gamma)
    return Terms(xp.squeeze(xp.row_sum(xp.multiply_no_nan(each, labels))), -labels * slope)
