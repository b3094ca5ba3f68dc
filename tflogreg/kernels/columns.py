"""Labels of one of a family's kinds, as tensors."""

from tflogreg.families import Family, labels
from tflogreg.families.arrays import Array
from tflogreg.kernels import checks, shapes
from tflogreg.kernels.backend import xp


def as_columns(family: Family, kind: str, y_true: Array, scores: Array) -> Array:
    """`y_true` with the rank of `scores`, or an error if its shape is another kind's."""
    columns = y_true = xp.as_tensor(y_true)
    width = labels.width(family, kind)
    if width == 1 and shapes.rank(y_true) == shapes.rank(scores) - 1:
        columns = xp.as_column(y_true)
    if not shapes.may_equal(shapes.of(columns), (*scores.shape[:-1], width)):
        raise checks.InvalidArgument(
            f"With `labels={kind!r}` the labels must be {labels.describe(family, kind)}, one for "
            f"each row of scores. Set `labels` to the kind you have: one of {labels.KINDS}. "
            f"Received: labels of shape {shapes.of(y_true)} and scores of shape {shapes.of(scores)}"
        )
    return columns


def decode(family: Family, kind: str, y_true: Array, scores: Array) -> tuple[Array, Array]:
    """The labels that `family` takes, and which rows of `y_true` are valid."""
    return labels.decode(family, kind, as_columns(family, kind, y_true, scores), scores.dtype)
