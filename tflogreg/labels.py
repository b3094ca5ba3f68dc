"""The ways to write labels, and their translation into what a family takes."""

import tensorflow as tf

from tflogreg import checks
from tflogreg.families import Family, MultiLabel, Softmax

KINDS = ("integer", "one_hot", "signed")

# Smoothed or mixed one-hot rows, stored in half precision, miss a sum of 1 by this much.
_SUM_SLACK = 1e-2


def describe(family: Family, kind: str) -> str:
    """What valid labels look like, for error messages."""
    if kind == "signed":
        return "-1 or +1"
    if isinstance(family, MultiLabel):
        return f"rows of {family.num_scores} values between 0 and 1"
    if kind == "one_hot":
        return f"one-hot rows of length {family.num_classes}"
    return f"whole numbers from 0 to {family.num_classes - 1}"


def as_columns(family: Family, kind: str, y_true: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    """`y_true` with the rank of `scores`, or an error if its shape is another kind's."""
    y_true = tf.convert_to_tensor(y_true)
    if isinstance(family, MultiLabel):
        width = family.num_scores
    else:
        width = family.num_classes if kind == "one_hot" else 1
    columns = y_true
    if width == 1 and y_true.shape.rank == scores.shape.rank - 1:
        columns = y_true[..., None]
    if not columns.shape.is_compatible_with([*scores.shape[:-1], width]):
        raise checks.InvalidArgument(
            f"With `labels={kind!r}` the labels must be {describe(family, kind)}, one for each row "
            f"of scores. Set `labels` to the kind you have: one of {KINDS}. "
            f"Received: labels of shape {y_true.shape} and scores of shape {scores.shape}"
        )
    return columns


def decode(
    family: Family, kind: str, y_true: tf.Tensor, scores: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The labels that `family` takes, and which rows of `y_true` are valid."""
    columns = as_columns(family, kind, y_true, scores)
    if kind == "integer" and not isinstance(family, MultiLabel):
        return checks.class_indices(tf.squeeze(columns, -1), family.num_classes)
    columns = tf.cast(columns, scores.dtype)
    if kind == "signed":
        valid = tf.reduce_all(tf.equal(tf.abs(columns), 1.0), -1)
        if isinstance(family, MultiLabel):
            return tf.cast(columns > 0.0, scores.dtype), valid
        return tf.cast(tf.squeeze(columns, -1) > 0.0, tf.int32), valid
    valid = tf.reduce_all(checks.in_unit_interval(columns), -1)
    if isinstance(family, MultiLabel):
        return columns, valid
    if isinstance(family, Softmax):
        return columns, valid & (tf.abs(tf.reduce_sum(columns, -1) - 1.0) <= _SUM_SLACK)
    indices = tf.argmax(columns, -1, output_type=tf.int32)
    one_hot = tf.one_hot(indices, family.num_classes, dtype=scores.dtype)
    return indices, tf.reduce_all(tf.equal(columns, one_hot), -1)
