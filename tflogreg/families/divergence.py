"""Cross-entropy and Kullback-Leibler divergence between distributions `p` and `q`, in nats."""

import math

from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.softmax import softmax_with_log
from tflogreg.families.terms import Terms

# For |d| under this, so many terms of its series give `exp(-d) - 1 + d` to a dtype's precision.
_SERIES_END, _SERIES_TERMS = 0.5, {32: 7, 64: 14}


@quiet
def logit_terms(teacher: Array, student: Array, order: int, temperature: Array = None) -> Terms:
    """`Σ p log(p / q)` for the softmaxes of two rows of logits, and its gradient by the second.

    The sum is taken of `p·d + q - p`, where `d = log(p / q)`. These terms are never negative, so
    nothing cancels between the classes when `q` is near `p`.
    """
    xp = namespace(student)
    (p, log_p), (q, log_q) = (softmax_with_log(x, temperature) for x in (teacher, student))
    d = xp.where(xp.equal(log_p, -math.inf), -1.0, log_p - log_q)
    is_near = xp.abs(d) < _SERIES_END
    small = xp.where(is_near, d, 0.0)
    series = 0.0
    for k in range(_SERIES_TERMS[xp.finfo(d).bits] + 1, 1, -1):
        series = 1.0 / math.factorial(k) - small * series
    remainder = small * small * series
    far = xp.where(xp.equal(d, math.inf), math.inf, p * d + (q - p))
    value = xp.squeeze(xp.row_sum(xp.where(is_near, p * remainder, far)))
    if order == 0:
        return Terms(value)
    gradient = xp.where(is_near, p * (remainder - small), q - p)
    return Terms(value, gradient if temperature is None else gradient * (1.0 / temperature))


@quiet
def cross_entropy_terms(p: Array, q: Array) -> Terms:
    """`-Σ p log q` with `0 log 0 = 0`, and its gradient by `q`."""
    xp, q = namespace(q), _where_it_counts(p, q)
    return Terms(xp.squeeze(xp.row_sum(p * (0.0 - xp.log(q)))), -p / q)


@quiet
def probability_terms(p: Array, q: Array) -> Terms:
    """`Σ p log(p / q)` with `0 log 0 = 0`, and its gradient by `q`."""
    xp, q = namespace(q), _where_it_counts(p, q)
    # Near 1 the ratio's rounding error is most of its logarithm, but `p - q` is exact and gives
    # the correction.
    ratio = xp.where(xp.equal(p, 0.0), 1.0, p / q)
    is_near = xp.abs(ratio - 1.0) < 0.5
    rounding = xp.where(is_near, (p - q) / q - (ratio - 1.0), 0.0)
    log_ratio = xp.log(ratio) + xp.stop_gradient(xp.where(xp.equal(p, 0.0), 0.0, rounding / ratio))
    return Terms(xp.squeeze(xp.row_sum(p * log_ratio)), -p / q)


def _where_it_counts(p: Array, q: Array) -> Array:
    """`q`, with 1 in the places where both are 0, which then have no value and no gradient."""
    xp = namespace(q)
    return xp.where(xp.equal(p, 0.0) & xp.equal(q, 0.0), 1.0, q)
