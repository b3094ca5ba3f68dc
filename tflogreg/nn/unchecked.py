"""The three losses of logits, shared by `nn` and `losses`, before weights and value checks."""

import numbers
from typing import Any

import tensorflow as tf

from tflogreg import checks, shapes
from tflogreg.families import BinaryLoss, Logit
from tflogreg.kernels import BinaryFormula, Losses, SoftmaxFormula, evaluate

COLUMNS_MESSAGE = (
    "Labels with one column a class must be non-negative. To skip a row, give it weight 0."
)

entry_point = tf.autograph.experimental.do_not_convert
"""For public functions: AutoGraph would spend a second rewriting code that has no use for it."""


def as_floats(x: Any, name: str = "logits") -> tf.Tensor:
    """`x` as a tensor of floats."""
    x = as_tensor(x, name, tf.float32 if isinstance(x, int | list | tuple) else None)
    if not x.dtype.is_floating:
        raise TypeError(f"`{name}` must be floats: cast it first. Received: dtype={x.dtype.name}")
    return x


def as_tensor(x: Any, name: str, dtype_hint: tf.DType | None = None) -> tf.Tensor:
    """`x` as a tensor. Python numbers take the hinted type, so they lose no precision to it."""
    if x is None:
        raise ValueError(f"`{name}` must be given. Received: {name}=None")
    # Arrays keep their own type: rounding labels to half precision would change them.
    return tf.convert_to_tensor(x, dtype_hint=None if hasattr(x, "dtype") else dtype_hint)


def as_labels(labels: Any, logits: tf.Tensor) -> tf.Tensor:
    """`labels` as a tensor."""
    return as_tensor(labels, "labels", tf.float64 if logits.dtype == tf.float64 else None)


def smoothing_or_none(label_smoothing: Any) -> Any:
    """A valid `label_smoothing`, or `None` if there is no smoothing to do."""
    if tf.is_tensor(label_smoothing):
        return label_smoothing
    is_number = isinstance(label_smoothing, numbers.Real) and not isinstance(label_smoothing, bool)
    if not (is_number and 0 <= label_smoothing <= 1):
        raise ValueError(
            "`label_smoothing` must be a number in the range [0, 1]. "
            f"Received: label_smoothing={label_smoothing!r}"
        )
    return float(label_smoothing) or None


def binary(
    labels: tf.Tensor,
    logits: tf.Tensor,
    *,
    averaged: bool = False,
    smoothing: Any = None,
    pos_weight: Any = None,
) -> Losses:
    """The logistic loss of each logit, or its mean along the last axis."""
    return evaluate(
        BinaryFormula(Logit(), averaged),
        labels,
        shapes.matched(labels, logits),
        "Binary labels must be between 0 and 1. For labels of -1 and +1 use `nn.logistic_loss`; "
        "to skip a row, give it weight 0.",
        smoothing=smoothing,
        pos_weight=pos_weight,
    )


def hard_binary(
    loss: BinaryLoss, labels: tf.Tensor, scores: tf.Tensor, message: str, *, averaged: bool = False
) -> Losses:
    """A binary loss of labels that are exactly 0 or 1."""
    formula = BinaryFormula(loss, averaged, hard=True)
    return evaluate(formula, labels, shapes.matched(labels, scores), message)


def softmax(labels: tf.Tensor, logits: tf.Tensor, *, smoothing: Any = None) -> Losses:
    """The softmax loss of labels with one column a class."""
    return evaluate(
        SoftmaxFormula(),
        labels,
        shapes.matched(labels, _with_classes(logits)),
        COLUMNS_MESSAGE,
        smoothing=smoothing,
    )


def sparse_softmax(labels: tf.Tensor, logits: tf.Tensor, *, smoothing: Any = None) -> Losses:
    """The softmax loss of class indices."""
    return evaluate(
        SoftmaxFormula(sparse=True),
        labels,
        shapes.matched(labels, _with_classes(logits), sparse=True),
        index_message(logits.shape[-1]),
        smoothing=smoothing,
    )


def index_message(num_classes: int | None) -> str:
    """What valid class indices are."""
    return (
        f"Sparse labels must be whole numbers in the range [0, {num_classes or 'classes'}). To "
        "skip a label, give it weight 0 or name it as `ignore_class`."
    )


def _with_classes(logits: tf.Tensor) -> tf.Tensor:
    if logits.shape.rank == 0 or logits.shape[-1] == 0:
        raise checks.InvalidArgument(
            f"`logits` must have an axis of at least one class. Received: shape {logits.shape}"
        )
    return logits
