"""The softmax and its cross-entropy, along the last axis.

A logit of `-inf` masks its class, and logits of `+inf` share the whole probability. No formula
subtracts a probability from 1, so a loss of 1e-30 keeps its relative precision.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

from tflogreg.families import hessians
from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.base import Family, Terms

# Subnormal numbers may be flushed to 0, but many of them can add up to a normal number. They are
# multiplied by this power of 2 while they are summed.
_LIFT = 2.0**60
# Labels whose sum is nearer to 0 than this aren't divided by it.
_SMALLEST_TOTAL = 1e-10


def _peak(scores: Array) -> Array:
    """Each row's largest score, which is finite for a row of masked classes."""
    xp = namespace(scores)
    return xp.maximum(xp.row_max(scores), xp.finfo(scores).min)


def _minus(scores: Array, peak: Array) -> Array:
    """`scores - peak`, which is 0 where both are `+inf`."""
    xp = namespace(scores)
    if xp.is_known_false(xp.equal(peak, math.inf)):
        return scores - peak
    return xp.where(xp.equal(scores, math.inf) & xp.equal(peak, math.inf), 0.0, scores - peak)


def _lifted_exp(shifted: Array) -> Array:
    root = namespace(shifted).exp(0.5 * shifted)
    return root * (root * _LIFT)


def _excess(lifted: Array) -> Array:
    """`Σ exp(shifted) - 1` for rows whose largest entry is 0, from their `_lifted_exp`."""
    xp = namespace(lifted)
    total = xp.row_sum(lifted) / _LIFT
    # If the total is under 1.5, then every term but the peak's 1 is under 0.5. So `min(e, 1 - e)`
    # leaves out just the peak, which would absorb the small terms.
    without_peak = xp.row_sum(xp.minimum(lifted, _LIFT - lifted)) / _LIFT
    return xp.where(total < 1.5, without_peak, total - 1.0)


@quiet
def softmax(scores: Array) -> Array:
    """The probabilities. They are all 0 in a row of masked classes."""
    xp = namespace(scores)
    exponentials = xp.exp(_minus(scores, _peak(scores)))
    return exponentials / xp.maximum(xp.row_sum(exponentials), 1.0)


def log_softmax(scores: Array) -> Array:
    """The log-probabilities."""
    return softmax_with_log(scores)[1]


@quiet
def softmax_with_log(scores: Array, temperature: Array = None) -> tuple[Array, Array]:
    """The probabilities and the log-probabilities, of the scores over any `temperature`."""
    shifted = _minus(scores, _peak(scores))
    shifted = shifted if temperature is None else shifted * (1.0 / temperature)
    lifted = _lifted_exp(shifted)
    excess = _excess(lifted)
    return lifted * (1.0 / (_LIFT + _LIFT * excess)), shifted - namespace(scores).log1p(excess)


@quiet
def softmax_gradient(p: Array, upstream: Array) -> Array:
    """Carries a gradient by the probabilities `p` back to the scores."""
    return namespace(p).multiply_no_nan(hessians.center(p, upstream), p)


@quiet
def log_softmax_gradient(log_p: Array, upstream: Array) -> Array:
    """Carries a gradient by the log-probabilities back to the scores: `upstream - p·Σupstream`."""
    xp, is_likeliest = namespace(log_p), log_p > math.log(0.6)
    total = xp.row_sum(upstream)
    at_likeliest = (upstream - total) - total * xp.expm1(xp.row_max(log_p))
    return xp.where(is_likeliest, at_likeliest, upstream - total * xp.exp(log_p))


@quiet
def z_loss_terms(scores: Array, order: int) -> Terms:
    """The terms of `(log Σ exp z)²`, which keeps the logits of a language model from drifting."""
    xp, peak = namespace(scores), _peak(scores)
    shifted = _minus(scores, peak)
    excess = _excess(_lifted_exp(shifted))
    log_sum = peak + xp.log1p(excess)
    if order == 0:
        return Terms(xp.squeeze(xp.square(log_sum)))
    gradient = xp.multiply_no_nan(2.0 * log_sum / (1.0 + excess), xp.exp(shifted))
    return Terms(xp.squeeze(xp.square(log_sum)), gradient)


@quiet
def index_terms(labels: Array, scores: Array, order: int) -> Terms:
    """The terms of `-log softmax(z)[y]`, for class indices `y`.

    The labelled class is set against all the others, whose share is then never a difference.
    """
    xp = namespace(scores)
    others = xp.put(scores, labels, -math.inf)
    peak = _peak(others)
    exponentials = xp.exp(_minus(others, peak))
    # Both masses are rescaled to the row's largest score, by `exp(-|lead|)` for the smaller one.
    # That factor is applied as two square roots, so that it can't underflow too early.
    lead = _minus(xp.pick(scores, labels), peak)
    root = xp.exp(-0.5 * xp.abs(lead))
    own_root, other_root = xp.where(lead >= 0.0, 1.0, root), xp.where(lead >= 0.0, root, 1.0)
    own, rest = own_root * own_root, xp.row_sum(exponentials) * other_root * other_root
    excess = xp.where(lead >= 0.0, rest, xp.maximum(rest - 1.0, 0.0) + own)
    value = xp.squeeze(xp.log1p(excess) - xp.minimum(0.0, lead))
    if order == 0:
        return Terms(value)
    share = 1.0 / (1.0 + excess)
    p = exponentials * (other_root * other_root * share)
    gradient = xp.put(p, labels, xp.where(lead >= 0.0, -rest * share, own * share - 1.0))
    if order == 1:
        return Terms(value, gradient)
    return Terms(value, gradient, hessians.Multinomial(xp.put(p, labels, own * share)))


@quiet
def dense_terms(labels: Array, scores: Array, order: int) -> Terms:
    """The terms of `-Σ y log softmax(z)`, for any finite labels `y` with one column a class."""
    xp, peak = namespace(scores), _peak(scores)
    total = xp.row_sum(labels)
    # The formula needs `Σ exp(z - peak) - 1`, which is summed as `Σ (exp(z - peak) - y / Σy)`. The
    # loss is tiny only if the whole label is on the peak, whose term is then exactly 0.
    has_shares = xp.abs(total) > _SMALLEST_TOTAL
    shares = labels / xp.where(has_shares, total, math.inf) * _LIFT
    lifted = xp.where(
        xp.equal(scores, math.inf), _LIFT - shares, _lifted_exp(scores - peak) - shares
    )
    unshared = xp.astype(~has_shares, scores.dtype)
    excess = xp.row_sum(lifted) / _LIFT - unshared
    excess = xp.where(excess < 0.0, 0.0, excess)
    at_labels = xp.row_sum(xp.multiply_no_nan(_minus(scores, peak), labels))
    value = xp.squeeze(total * xp.log1p(excess) - at_labels)
    if order == 0:
        return Terms(value)
    # This is `p·Σy - y`, arranged so that `p - 1` doesn't round to 0.
    numerator = total * (lifted / _LIFT) - labels * (excess + unshared)
    gradient = xp.multiply_no_nan(numerator, 1.0 / (1.0 + excess))
    if order == 1:
        return Terms(value, gradient)
    return Terms(value, gradient, hessians.Multinomial(softmax(scores), total))


@quiet
def linear_terms(labels: Array, scores: Array) -> Terms:
    """The value and gradient of `dense_terms`, in the form to differentiate by the labels.

    In that derivative, the terms `y / Σy` of `dense_terms` cancel badly if `Σy` is nearly 0.
    """
    xp = namespace(scores)
    value = -xp.row_sum(xp.multiply_no_nan(log_softmax(scores), labels))
    return Terms(xp.squeeze(value), xp.row_sum(labels) * softmax(scores) - labels)


@dataclass(frozen=True)
class Softmax(Family):
    """Multinomial logistic regression.

    With a `reference_class`, that class's score is fixed at 0 and left out of the scores.
    """

    num_classes: int
    reference_class: int | None = None

    takes_soft_labels: ClassVar[bool] = True
    symmetric: ClassVar[bool] = True
    is_likelihood: ClassVar[bool] = True

    @property
    def num_scores(self) -> int:
        return self.num_classes - (self.reference_class is not None)

    @property
    def shift_invariant(self) -> bool:
        return self.reference_class is None

    def terms(self, labels: Array, scores: Array, order: int = 2) -> Terms:
        xp, k = namespace(scores), self.reference_class
        if xp.is_floating(labels):
            terms = dense_terms(xp.astype(labels, scores.dtype), self.class_scores(scores), order)
        else:
            terms = index_terms(labels, self.class_scores(scores), order)
        if k is None or order == 0:
            return terms
        value, gradient, full = terms
        curvature = full and hessians.Multinomial(full.probabilities, full.total, k)
        return Terms(value, hessians.without(k, gradient), curvature)

    def log_probabilities(self, scores: Array) -> Array:
        return log_softmax(self.class_scores(scores))

    def probabilities(self, scores: Array) -> Array:
        return softmax(self.class_scores(scores))

    def decision_values(self, scores: Array) -> Array:
        return self.class_scores(scores)

    def class_scores(self, scores: Array) -> Array:
        """One score a class: the free ones, and 0 for the reference class."""
        return hessians.with_zero_at(self.reference_class, scores)
