"""Which labels are valid, and how the kinds that users write become a family's.

The losses, the metrics and the solver share these rules. A rule returns which labels pass and
raises nothing, so that it also runs in a graph, and can skip the rows that have no weight.
"""

from typing import Any

from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.base import Family

KINDS = ("integer", "one_hot", "signed")

ROUNDING_SLACK = 1e-5
"""How far arithmetic on valid labels or probabilities may have carried them out of range."""

# Smoothed or mixed one-hot rows that were stored in half precision miss a sum of 1 by this much.
_SUM_SLACK = 1e-2


@quiet
def class_indices(labels: Array, num_classes: Any) -> tuple[Array, Array]:
    """Labels of any numeric type as int32 indices within range, and which of them name a class."""
    xp = namespace(labels)
    indices = xp.maximum(xp.minimum(xp.astype(labels, xp.int32), num_classes - 1), 0)
    return indices, xp.equal(xp.astype(indices, labels.dtype), labels)


def in_unit_interval(values: Array) -> Array:
    """Which floats are from 0 to 1, up to rounding."""
    return namespace(values).abs(values - 0.5) <= 0.5 + ROUNDING_SLACK


def near_unit_interval(values: Array) -> Array:
    """Which floats may be meant as binary labels.

    Resizing or adding noise carries labels a little way outside [0, 1]. A label outside
    [-0.5, 1.5], such as -1, 2 or 255, is nearer to a whole number that names no class.
    """
    return namespace(values).abs(values - 0.5) <= 1.0


def may_be_probabilities(predictions: Array, half_precision: bool) -> Array:
    """Which floats are from 0 to 1, or are NaN: a model that diverged just gets a NaN loss."""
    xp, slack = namespace(predictions), 2.0**-6 if half_precision else ROUNDING_SLACK
    return (xp.abs(predictions - 0.5) <= 0.5 + slack) | xp.isnan(predictions)


def is_valid(family: Family, labels: Array) -> Array:
    """Which rows hold labels that `family` can be fitted to.

    `labels` is a vector of class indices, or a matrix of floats for a family that takes them.
    """
    xp = namespace(labels)
    if len(labels.shape) == 1:
        return class_indices(labels, family.num_classes)[1]
    if family.multilabel:
        return xp.row_all(in_unit_interval(labels))
    return xp.row_all((labels >= -ROUNDING_SLACK) & xp.isfinite(labels))


def width(family: Family, kind: str) -> int:
    """The number of values in one row's label."""
    if family.multilabel:
        return family.num_scores
    return family.num_classes if kind == "one_hot" else 1


def describe(family: Family, kind: str) -> str:
    """What valid labels of a kind look like, for error messages."""
    if kind == "signed":
        return "-1 or +1"
    if family.multilabel:
        return f"rows of {family.num_scores} values between 0 and 1"
    if kind == "one_hot":
        return f"one-hot rows of length {family.num_classes}"
    return f"whole numbers from 0 to {family.num_classes - 1}"


@quiet
def decode(family: Family, kind: str, columns: Array, dtype: Any) -> tuple[Array, Array]:
    """The labels that `family` takes, and which rows are valid labels of that `kind`.

    The last axis of `columns` has the length that `width` gives. Float labels get `dtype`.
    """
    xp = namespace(columns)
    if kind == "integer" and not family.multilabel:
        return class_indices(columns[..., 0], family.num_classes)
    columns = xp.astype(columns, dtype)
    if kind == "signed":
        valid = xp.row_all(xp.equal(xp.abs(columns), 1.0))
        if family.multilabel:
            return xp.astype(columns > 0.0, dtype), valid
        return xp.astype(columns[..., 0] > 0.0, xp.int32), valid
    if family.multilabel:
        return columns, xp.row_all(in_unit_interval(columns))
    if family.takes_soft_labels:
        sums_to_one = xp.abs(xp.row_sum(columns)[..., 0] - 1.0) <= _SUM_SLACK
        return columns, xp.row_all(in_unit_interval(columns)) & sums_to_one
    indices = xp.argmax(columns)
    one_hot = xp.astype(xp.marks(indices, family.num_classes), dtype)
    return indices, xp.row_all(xp.abs(columns - one_hot) <= ROUNDING_SLACK)
