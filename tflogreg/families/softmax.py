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


def _peak(scores: Array) -> Array:
    """Each row's largest score, which is finite for a row of masked classes."""
    xp = namespace(scores)
    return xp.maximum(xp.row_max(scores), float(xp.finfo(scores).min))


def _minus(scores: Array, peak: Array) -> Array:
    """`scores - peak`, which is 0 where both are `+inf`."""
    xp = namespace(scores)
    if xp.is_known_false(xp.equal(peak, math.inf)):
        return scores - peak
    return xp.where(xp.equal(scores, math.inf) & xp.equal(peak, math.inf), 0.0, scores - peak)


def _exponentials(shifted: Array) -> tuple[Array, Array]:
    """`exp(shifted)` for rows whose largest entry is 0, and each row's sum of them minus 1."""
    xp = namespace(shifted)
    root = xp.exp(0.5 * shifted)
    lifted = root * (root * _LIFT)
    total = xp.row_sum(lifted) / _LIFT
    # If the total is under 1.5, then every term but the peak's 1 is under 0.5. So `min(e, 1 - e)`
    # leaves out just the peak, which would absorb the small terms.
    without_peak = xp.row_sum(xp.minimum(lifted, _LIFT - lifted)) / _LIFT
    return root * root, xp.where(total < 1.5, without_peak, total - 1.0)


@quiet
def softmax(scores: Array) -> Array:
    """The probabilities. They are all 0 in a row of masked classes."""
    xp = namespace(scores)
    exponentials = xp.exp(_minus(scores, _peak(scores)))
    return exponentials / xp.maximum(xp.row_sum(exponentials), 1.0)


@quiet
def log_softmax(scores: Array) -> Array:
    """The log-probabilities."""
    xp = namespace(scores)
    shifted = _minus(scores, _peak(scores))
    return shifted - xp.log1p(_exponentials(shifted)[1])


@quiet
def index_terms(labels: Array, scores: Array, order: int) -> Terms:
    """The terms of `-log softmax(z)[y]`, for class indices `y`.

    The labelled class is set against all the others, whose share is then never a difference.
    """
    xp = namespace(scores)
    others = xp.put(scores, labels, -math.inf)
    peak = _peak(others)
    exponentials = xp.exp(_minus(others, peak))
    # Both masses are measured from the row's largest score, so one of the two roots is 1.
    lead = _minus(xp.pick(scores, labels), peak)
    root = xp.exp(-0.5 * xp.abs(lead))
    own_root, other_root = xp.where(lead >= 0.0, 1.0, root), xp.where(lead >= 0.0, root, 1.0)
    own, rest = own_root * own_root, xp.row_sum(exponentials) * other_root * other_root
    excess = xp.where(lead >= 0.0, rest, xp.maximum(rest - 1.0, 0.0) + own)
    value = (xp.log1p(excess) - xp.minimum(0.0, lead))[..., 0]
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
    xp = namespace(scores)
    shifted = _minus(scores, _peak(scores))
    exponentials, excess = _exponentials(shifted)
    total = xp.row_sum(labels)
    value = (total * xp.log1p(excess) - xp.row_sum(xp.multiply_no_nan(shifted, labels)))[..., 0]
    if order == 0:
        return Terms(value)
    # This is `p · Σy - y`, arranged so that `p - 1` doesn't round to 0.
    share = 1.0 / (1.0 + excess)
    gradient = (total * exponentials - labels - labels * excess) * share
    if order == 1:
        return Terms(value, gradient)
    return Terms(value, gradient, hessians.Multinomial(exponentials * share, total))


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
