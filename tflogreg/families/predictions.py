"""Probabilities whose largest entry is always that of the predicted class."""

from tflogreg.families.arrays import Array, namespace
from tflogreg.families.base import Family


def probabilities(family: Family, scores: Array) -> Array:
    """The family's probabilities, moved by one rounding step where that breaks a false tie.

    One-vs-rest scores of 50 and 60, or a binary score of 1e-9, round to equal probabilities.
    """
    xp = namespace(scores)
    rounded, classes = family.probabilities(scores), family.classes(scores)
    if not family.multilabel:
        return with_winner_on_top(rounded, classes)
    is_on, half = classes > 0, xp.astype(0.5, scores.dtype)
    is_wrong = (is_on & (rounded <= half)) | (~is_on & (rounded > half))
    return _moved(rounded, is_wrong, xp.where(is_on, _just_above(half), half))


def with_winner_on_top(values: Array, classes: Array) -> Array:
    """`values`, with the entry of each row's class raised if it isn't the row's first largest."""
    xp = namespace(values)
    is_overtaken = ~xp.equal(xp.argmax(values), classes)
    if xp.is_known_false(is_overtaken):
        return values
    is_winner = xp.marks(classes, xp.width(values))
    return _moved(values, is_winner & is_overtaken[..., None], _just_above(xp.row_max(values)))


def _moved(values: Array, where: Array, to: Array) -> Array:
    # The change is added as a constant, so that the gradient stays that of `values`.
    xp = namespace(values)
    return values + xp.stop_gradient(xp.where(where, to - values, 0.0))


def _just_above(x: Array) -> Array:
    return x + x * namespace(x).finfo(x).eps
