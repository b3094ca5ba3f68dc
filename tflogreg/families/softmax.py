"""The softmax and its cross-entropy, along the last axis.

A logit of `-inf` masks its class, and logits of `+inf` share the whole probability. No formula
subtracts a probability from 1, so a loss of 1e-30 keeps its relative precision.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tflogreg.families import hessians
from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.base import Family
from tflogreg.families.terms import Terms

# Subnormal numbers may be flushed to 0, but many of them can add up to a normal number. So the
# exponentials are "lifted": multiplied by this power of 2, which rounds nothing.
_ROOT_OF_LIFT = 2.0**20
_LIFT = _ROOT_OF_LIFT**2


class Factored(NamedTuple):
    """Each row's loss, and its gradient as `rows * scale`, with one scale for each row.

    A caller that weighs the rows can fold its weights into the scales, and save a pass.
    """

    value: Array
    rows: Array
    scale: Array


@quiet
def index_loss(labels: Array, scores: Array) -> Factored:
    """`-log softmax(z)[y]`, for class indices `y`.

    With `e = exp(z - max z)`, the loss is `log1p(Σe - 1) - (z_y - max z)`. The labelled class is
    kept out of the sum, so that the other classes' share is never a difference.
    """
    xp, half_peak = namespace(scores), _half_peak(scores)
    gap = 2.0 * _half_gaps(xp.pick(scores, labels), half_peak)
    others = xp.overwrite(_lifted_exp(_half_gaps(scores, half_peak)), labels, 0.0)
    shortfall = 1.0 - xp.exp(gap)
    # The maximum changes only a row in which every class is masked.
    rest = xp.maximum(xp.row_sum(others), _LIFT * shortfall)
    excess = rest * (1.0 / _LIFT) - shortfall
    value = xp.squeeze(xp.log1p(excess) - gap)
    return Factored(value, xp.overwrite(others, labels, -rest), (1.0 / _LIFT) / (1.0 + excess))


@quiet
def dense_loss(labels: Array, scores: Array) -> Factored:
    """`-Σ y log softmax(z)`, for any finite labels `y` with one column a class.

    With `e = exp(z - max z)` and `m = Σy`, the loss is `m·log1p(Σe - 1) - Σ y·(z - max z)`, where
    `Σe - 1` is summed as `Σ(m·e - y) / m`. The loss is tiny only if the whole label is on the
    largest score, whose term in that sum is then exactly 0.
    """
    xp, half_gaps = namespace(scores), _half_gaps(scores, _half_peak(scores))
    mass = xp.row_sum(labels)
    at_labels = xp.row_sum(xp.multiply_no_nan(2.0 * half_gaps, labels))
    # A huge loss or label needs no lift, and might overflow with it.
    is_huge = xp.square(mass) + xp.square(at_labels) > _LIFT**2
    lift = xp.where(is_huge, 1.0, xp.zeros_like(mass) + _LIFT)
    lifted_mass = mass * lift
    differences = _lifted_exp(half_gaps) * (lifted_mass * (1.0 / _LIFT)) - labels * lift
    divisor = xp.where(xp.equal(mass, 0.0), math.inf, lifted_mass)
    excess = xp.maximum(xp.row_sum(differences) / divisor, 0.0)
    value = xp.squeeze(mass * xp.log1p(excess) - at_labels)
    # The gradient is `m·p - y`, arranged so that `p - 1` doesn't round to 0.
    lifted_excess = lift * excess
    return Factored(value, differences - labels * lifted_excess, 1.0 / (lift + lifted_excess))


def _half_peak(scores: Array) -> Array:
    """Half of each row's largest score, with the largest finite number in place of infinity."""
    xp = namespace(scores)
    largest = xp.finfo(scores).max
    return xp.maximum(xp.minimum(0.5 * xp.row_max(scores), largest), -largest)


def _half_gaps(scores: Array, half_peak: Array) -> Array:
    """`(z - max z) / 2`. In a row with `+inf`, it is 0 there, and doubles to `-inf` elsewhere.

    Plain arithmetic settles the infinities, because compilers fuse it better than a `where`.
    """
    return namespace(scores).minimum(0.5 * scores - half_peak, 0.0)


def _lifted_exp(half_gaps: Array) -> Array:
    """The lifted `exp(z - max z)`, from its square root, which doesn't underflow."""
    xp = namespace(half_gaps)
    return xp.square(xp.exp(half_gaps) * _ROOT_OF_LIFT)


def _excess(lifted: Array) -> Array:
    """`Σ exp(z - max z) - 1`, from the `_lifted_exp` of each class."""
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
    exponentials = xp.exp(2.0 * _half_gaps(scores, _half_peak(scores)))
    return exponentials / xp.maximum(xp.row_sum(exponentials), 1.0)


def log_softmax(scores: Array) -> Array:
    """The log-probabilities."""
    return softmax_with_log(scores)[1]


@quiet
def softmax_with_log(scores: Array, temperature: Array = None) -> tuple[Array, Array]:
    """The probabilities and the log-probabilities, of the scores over any `temperature`."""
    half_gaps = _half_gaps(scores, _half_peak(scores))
    gaps = 2.0 * half_gaps
    if temperature is not None:
        gaps = gaps / temperature
        half_gaps = 0.5 * gaps
    lifted = _lifted_exp(half_gaps)
    excess = _excess(lifted)
    return lifted * (1.0 / (_LIFT + _LIFT * excess)), gaps - namespace(scores).log1p(excess)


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
    xp, half_peak = namespace(scores), _half_peak(scores)
    lifted = _lifted_exp(_half_gaps(scores, half_peak))
    excess = _excess(lifted)
    log_sum = 2.0 * half_peak + xp.log1p(excess)
    if order == 0:
        return Terms(xp.squeeze(xp.square(log_sum)))
    gradient = xp.multiply_no_nan((2.0 / _LIFT) * log_sum / (1.0 + excess), lifted)
    return Terms(xp.squeeze(xp.square(log_sum)), gradient)


@quiet
def index_terms(labels: Array, scores: Array, order: int) -> Terms:
    """The terms of `index_loss`."""
    xp, (value, rows, scale) = namespace(scores), index_loss(labels, scores)
    if order < 2:
        return Terms(value, rows * scale if order else None)
    gradient = rows * scale
    p = xp.put(gradient, labels, xp.as_column(xp.exp(-value)))
    return Terms(value, gradient, hessians.Multinomial(p))


@quiet
def dense_terms(labels: Array, scores: Array, order: int) -> Terms:
    """The terms of `dense_loss`."""
    xp, (value, rows, scale) = namespace(scores), dense_loss(labels, scores)
    if order < 2:
        return Terms(value, rows * scale if order else None)
    return Terms(value, rows * scale, hessians.Multinomial(softmax(scores), xp.row_sum(labels)))


@quiet
def linear_terms(labels: Array, scores: Array) -> Terms:
    """The value and gradient of `dense_loss`, in the form to differentiate by the labels.

    In that derivative, the terms that `dense_loss` divides by `Σy` cancel badly if it is nearly 0.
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
