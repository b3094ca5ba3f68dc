"""Losses of predictions that are probabilities, which Keras keeps `epsilon` away from 0 and 1.

Each function turns the probabilities into what a loss takes, and carries its gradient back. A
probability that is clipped gets no gradient.
"""

from collections.abc import Callable

from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.terms import Terms

type Formula = Callable[[Array], Terms]


def clip(p: Array, low: float, high: float) -> tuple[Array, Array]:
    """`p` within the bounds, and 1 where it was within them or else 0. NaN stays NaN in both."""
    xp = namespace(p)
    clipped = xp.where(p < low, low, xp.where(p > high, high, p))
    return clipped, xp.where((p < low) | (p > high), 0.0, 0.0 * p + 1.0)


@quiet
def of_log_odds(loss: Formula, p: Array, epsilon: float) -> Terms:
    """A binary loss of `log(p / (1 - p))`."""
    p, is_free = clip(p, epsilon, 1.0 - epsilon)
    value, gradient, _ = loss(namespace(p).log(p / (1.0 - p)))
    return Terms(value, None if gradient is None else gradient * is_free / (p * (1.0 - p)))


@quiet
def of_log(loss: Formula, p: Array, epsilon: float) -> Terms:
    """A loss of `log p`."""
    p, is_free = clip(p, epsilon, 1.0 - epsilon)
    value, gradient, _ = loss(namespace(p).log(p))
    return Terms(value, None if gradient is None else gradient * is_free / p)


@quiet
def of_normalized(loss: Formula, p: Array) -> Terms:
    """A loss of each row of `p` divided by its sum."""
    xp = namespace(p)
    total = xp.row_sum(p)
    total = xp.where(xp.equal(total, 0.0), 1.0, total)
    value, gradient, _ = loss(p / total)
    if gradient is None:
        return Terms(value)
    return Terms(value, (gradient - xp.row_sum(gradient * (p / total))) / total)


@quiet
def log_loss_terms(labels: Array, p: Array, epsilon: float) -> Terms:
    """TensorFlow 1's `-y log(p + ε) - (1 - y) log(1 - p + ε)`, which adds and doesn't clip."""
    xp = namespace(p)
    p, q = xp.maximum(p, 0.0) + epsilon, xp.maximum(1.0 - p, 0.0) + epsilon
    times = xp.multiply_no_nan
    value = -times(xp.log(p), labels) - times(xp.log(q), 1.0 - labels)
    return Terms(value, times(1.0 / q, 1.0 - labels) - times(1.0 / p, labels))
