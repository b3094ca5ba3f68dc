"""Labels of one of a family's kinds, as tensors."""

import tensorflow as tf

from tflogreg.families import Family, labels
from tflogreg.kernels import checks


def as_columns(family: Family, kind: str, y_true: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """`y_true` with the rank of `scores`, or an error if its shape is another kind's."""
    columns = y_true = tf.convert_to_tensor(y_true)
    width = labels.width(family, kind)
    if width == 1 and y_true.shape.rank == scores.shape.rank - 1:
        columns = y_true[..., None]
    if not columns.shape.is_compatible_with([*scores.shape[:-1], width]):
        raise checks.InvalidArgument(
            f"With `labels={kind!r}` the labels must be {labels.describe(family, kind)}, one for "
            f"each row of scores. Set `labels` to the kind you have: one of {labels.KINDS}. "
            f"Received: labels of shape {y_true.shape} and scores of shape {scores.shape}"
        )
    return columns


def decode(
    family: Family, kind: str, y_true: tf.Tensor, scores: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The labels that `family` takes, and which rows of `y_true` are valid."""
    return labels.decode(family, kind, as_columns(family, kind, y_true, scores), scores.dtype)
