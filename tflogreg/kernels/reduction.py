"""Weights, masks and reduction: the one place where losses become a result."""

import enum
from typing import Any, NamedTuple

from tflogreg.families.arrays import Array
from tflogreg.kernels import checks, shapes
from tflogreg.kernels.backend import graphs, xp
from tflogreg.kernels.checks import Check


class Losses(NamedTuple):
    """Float32 or float64 losses that are NaN wherever an input is invalid."""

    values: Array
    checks: tuple[Check, ...]
    kept: Array = None
    """False where the label is one to ignore."""
    weights: Array = None
    """The weights that the labels bring with them, which multiply the caller's."""
    shares: Array = None
    """How much each loss counts in the divisor of a mean, if some of its entries are ignored."""


class Divisor(enum.Enum):
    """What the weighted sum of the losses is divided by."""

    ONE = enum.auto()
    COUNT = enum.auto()
    """The number of unmasked losses."""
    WEIGHTS = enum.auto()
    """The sum of their weights."""
    NONZERO_WEIGHTS = enum.auto()
    """The number of them whose weight isn't 0."""


class Reduction:
    """The reductions of `tf.compat.v1.losses`, by what they divide the weighted sum by."""

    NONE = "none"
    """No sum: the weighted losses."""
    SUM = "weighted_sum"
    """Nothing. Also spelled `"sum"`."""
    MEAN = "weighted_mean"
    """The sum of the weights. Also spelled `"mean"`."""
    SUM_OVER_BATCH_SIZE = "weighted_sum_over_batch_size"
    """The number of losses."""
    SUM_BY_NONZERO_WEIGHTS = SUM_OVER_NONZERO_WEIGHTS = "weighted_sum_by_nonzero_weights"
    """The number of losses whose weight isn't 0. The default."""

    @classmethod
    def all(cls) -> tuple[str, ...]:
        """Every valid name."""
        return tuple(VERSION_1)

    @classmethod
    def validate(cls, key: str) -> None:
        """Raises a `ValueError` unless `key` names a reduction."""
        look_up(VERSION_1, key)


VERSION_1: dict[Any, Divisor | None] = {
    Reduction.NONE: None,
    Reduction.SUM: Divisor.ONE,
    Reduction.MEAN: Divisor.WEIGHTS,
    Reduction.SUM_OVER_BATCH_SIZE: Divisor.COUNT,
    Reduction.SUM_BY_NONZERO_WEIGHTS: Divisor.NONZERO_WEIGHTS,
    "sum": Divisor.ONE,
    "mean": Divisor.WEIGHTS,
    "sum_over_batch_size": Divisor.COUNT,
}
"""TensorFlow 1's names for its reductions."""

KERAS: dict[Any, Divisor | None] = {
    "sum_over_batch_size": Divisor.COUNT,
    "mean": Divisor.COUNT,
    "mean_with_sample_weight": Divisor.WEIGHTS,
    "sum": Divisor.ONE,
    "none": None,
    None: None,
}
"""Keras's names for its reductions."""


def look_up(reductions: dict[Any, Divisor | None], reduction: Any) -> Divisor | None:
    """The divisor of a named reduction."""
    if reduction not in reductions:
        raise ValueError(
            f"`reduction` must be one of {list(reductions)}. Received: reduction={reduction!r}"
        )
    return reductions[reduction]


def keras_name(reduction: Any) -> Any:
    """Keras's name for one of `Reduction`'s values. Any other name is left as it is."""
    if reduction in KERAS or reduction not in VERSION_1:
        return reduction
    for name, divisor in KERAS.items():
        if divisor is VERSION_1[reduction]:
            return name
    raise ValueError(
        "A loss class can't divide by the number of non-zero weights. For weights of 0 and 1, "
        f'"mean_with_sample_weight" is the same. Received: reduction={reduction!r}'
    )


def spread(weights: Array, losses: Array) -> Array:
    """Weights or a mask broadcast to the shape of `losses`, which they may not enlarge."""
    own, target = shapes.of(weights), shapes.of(losses)
    if own is None or target is None:
        weights = graphs.at_most_rank_of(losses, weights)
    elif len(own) == len(target) + 1 and own[-1] in (1, None):
        weights = xp.squeeze(weights)
    elif len(own) == len(target) - 1 and target[-1] == 1:
        weights = xp.as_column(weights)
    if not shapes.may_broadcast(weights, losses):
        raise checks.InvalidArgument(
            "Weights and masks must broadcast to the shape of the losses; for one weight a "
            f"sequence, use shape (batch, 1). Received: {own} for losses of shape {target}"
        )
    if shapes.of(weights) == target and shapes.is_known(target):
        return weights
    return xp.broadcast_to(weights, xp.shape(losses))


def combine(like: Array, weights: Any, mask: Array, dtype: Any) -> tuple[Array, Array]:
    """The weights, 0 where masked, and the mask, both in the shape of `like` or `None`."""
    if weights is not None:
        weights = spread(xp.astype(weights, dtype), like)
    if mask is not None:
        mask = xp.astype(spread(mask, like), dtype)
        weights = mask if weights is None else xp.multiply_no_nan(weights, mask)
    return weights, mask


def divide(
    total: Array, divisor: Divisor | None, like: Array, weights: Array, mask: Array
) -> Array:
    """`total` over the divisor, or 0 if that is 0. The last three are as for `combine`."""
    if divisor is Divisor.ONE:
        return total
    counted = mask if divisor is Divisor.COUNT else weights
    if counted is None:
        if isinstance(size := xp.size(like), int):
            return total / max(size, 1)
        return xp.divide_no_nan(total, xp.astype(size, total.dtype))
    if divisor is Divisor.NONZERO_WEIGHTS:
        counted = xp.astype(~xp.equal(counted, 0.0), total.dtype)
    return xp.divide_no_nan(total, xp.sum(counted))


def weights_of(losses: Losses, weights: Any, mask: Array) -> tuple[Array, Array]:
    """What `combine` gives, with the ignored labels and the weights of `losses` itself."""
    if losses.kept is not None:
        mask = losses.kept if mask is None else losses.kept & spread(mask, losses.values)
    weights, mask = combine(losses.values, weights, mask, losses.values.dtype)
    if losses.weights is None:
        return weights, mask
    if weights is None:
        return losses.weights, mask
    return xp.multiply_no_nan(losses.weights, weights), mask


def reduce(
    losses: Losses, divisor: Divisor | None, weights: Any = None, mask: Array = None
) -> Array:
    """The weighted losses, summed and divided unless `divisor` is `None`.

    A loss that is masked or has weight 0 counts as 0 and is not checked, whatever its row holds.
    """
    values, found = losses.values, losses.checks
    weights, mask = weights_of(losses, weights, mask)
    if weights is not None:
        values = xp.multiply_no_nan(values, weights)
        found = tuple(c._replace(valid=c.valid | xp.equal(weights, 0.0)) for c in found)
    passed = checks.require(found)
    if divisor is not None:
        if losses.shares is not None:
            weights, mask = (losses.shares * (1.0 if x is None else x) for x in (weights, mask))
        values = divide(xp.sum(values), divisor, values, weights, mask)
    # This factor of 1 makes the gradient wait for the checks, so that no NaN reaches the weights.
    return values if passed is None else values * xp.astype(passed, values.dtype)


def replicas() -> int:
    """The number of replicas whose gradients `tf.distribute` sums."""
    return graphs.replicas() if graphs else 1


def per_replica(mean: Array) -> Array:
    """A replica's share of a mean, as in Keras."""
    count = replicas()
    return mean / count if count > 1 else mean
