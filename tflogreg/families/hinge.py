"""The margin losses of support vector machines."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, cast

from tflogreg.families import hessians
from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.base import Family
from tflogreg.families.binary import FromTerms, weighted_sum
from tflogreg.families.terms import Terms

NO_PROBABILITIES = (
    "A support vector machine has no probabilities: its scores are margins. Predict classes, or "
    "use logistic regression."
)


class MarginLoss(FromTerms):
    """A loss of the shortfall `1 - y·z` for `y = ±1`, which is 0 once the margin is met."""

    symmetric: ClassVar[bool] = True
    has_margin: ClassVar[bool] = True

    @property
    def link(self) -> None:
        return None

    @abstractmethod
    def of_shortfall(self, shortfall: Array, order: int) -> Terms:
        """The loss and its derivatives by the shortfall, up to `order`."""

    @quiet
    def terms(self, positive: Array, negative: Array, z: Array, order: int = 2) -> Terms:
        above, below = self.of_shortfall(1.0 - z, order), self.of_shortfall(1.0 + z, order)
        above = above._replace(gradient=-above.gradient) if order else above
        return weighted_sum(positive, negative, above, below, order)

    @quiet
    def signed_terms(self, signs: Array, z: Array, order: int = 2) -> Terms:
        # With hard labels only one side counts, which halves the work.
        xp = namespace(z)
        counts = signs * signs
        value, slope, curvature = self.of_shortfall(counts - xp.multiply_no_nan(z, signs), order)
        return Terms(
            value, -signs * slope if order else None, counts * curvature if order == 2 else None
        )


@dataclass(frozen=True)
class Hinge(MarginLoss):
    """`max(0, 1 - y·z)`, with the slope of the falling side at the kink, as in Keras.

    A `smoothing` replaces the first stretch of that length by a parabola, which lowers the loss
    by at most `smoothing / 2` and gives Newton's method a curvature.
    """

    smoothing: float = 0.0

    convex: ClassVar[bool] = True

    @property
    def has_kink(self) -> bool:
        return not self.smoothing

    def smoothed(self, smoothing: float) -> Hinge:
        return Hinge(smoothing)

    def of_shortfall(self, shortfall: Array, order: int) -> Terms:
        xp = namespace(shortfall)
        missing, is_short = xp.maximum(shortfall, 0.0), shortfall >= 0.0
        if not self.smoothing:
            return Terms(missing, xp.astype(is_short, missing.dtype), xp.zeros_like(missing))
        slope = xp.minimum(missing / self.smoothing, 1.0)
        value = slope * (missing - 0.5 * self.smoothing * slope)
        if order < 2:
            return Terms(value, slope)
        on_parabola = is_short & (shortfall <= self.smoothing)
        return Terms(value, slope, xp.astype(on_parabola, missing.dtype) / self.smoothing)


@dataclass(frozen=True)
class SquaredHinge(MarginLoss):
    """`max(0, 1 - y·z)²`."""

    convex: ClassVar[bool] = True

    def of_shortfall(self, shortfall: Array, order: int) -> Terms:
        xp = namespace(shortfall)
        missing = xp.maximum(shortfall, 0.0)
        curvature = 2.0 * xp.astype(shortfall >= 0.0, missing.dtype) if order == 2 else None
        return Terms(missing * missing, 2.0 * missing, curvature)


@quiet
def categorical_hinge_terms(labels: Array, scores: Array, order: int) -> Terms:
    """The terms of `max(0, 1 + max((1 - y)·z) - Σ y·z)`, as Keras defines it for one-hot `y`."""
    xp = namespace(scores)
    rivals = xp.multiply_no_nan(scores, 1.0 - labels)
    rival = xp.row_max(rivals)
    shortfall = 1.0 + rival - xp.row_sum(xp.multiply_no_nan(scores, labels))
    value, slope, _ = Hinge().of_shortfall(shortfall, order)
    if order == 0:
        return Terms(xp.squeeze(value))
    is_rival = xp.astype(xp.equal(rivals, rival), scores.dtype)  # Tied rivals share the gradient.
    gradient = slope * (is_rival / xp.row_sum(is_rival) * (1.0 - labels) - labels)
    return Terms(xp.squeeze(value), gradient)


@dataclass(frozen=True)
class MulticlassHinge(Family):
    """`Σ_{j≠y} L₊(z_y - z_j)`, which for the hinge is `Σ_{j≠y} max(0, z_j - z_y + 1)`."""

    loss: MarginLoss
    num_classes: int

    symmetric: ClassVar[bool] = True
    shift_invariant: ClassVar[bool] = True
    has_margin: ClassVar[bool] = True
    has_probabilities: ClassVar[bool] = False

    @property
    def convex(self) -> bool:
        return self.loss.convex

    @property
    def has_kink(self) -> bool:
        return self.loss.has_kink

    def smoothed(self, smoothing: float) -> MulticlassHinge:
        return MulticlassHinge(cast(MarginLoss, self.loss.smoothed(smoothing)), self.num_classes)

    @quiet
    def terms(self, labels: Array, scores: Array, order: int = 2) -> Terms:
        xp = namespace(scores)
        is_own = xp.marks(labels, self.num_classes)
        each = self.loss.of_shortfall(1.0 + (scores - xp.pick(scores, labels)), order)
        value, *derivatives = (xp.where(is_own, 0.0, term) for term in each[: order + 1])
        value = xp.row_sum(value)[..., 0]
        if order == 0:
            return Terms(value)
        gradient = xp.where(is_own, -xp.row_sum(derivatives[0]), derivatives[0])
        curvature = hessians.AgainstOwnClass(is_own, derivatives[1]) if order == 2 else None
        return Terms(value, gradient, curvature)

    def log_probabilities(self, scores: Array) -> Array:
        raise ValueError(NO_PROBABILITIES)
