"""The three losses of logits, shared by `nn` and `losses`, before weights and value checks."""

from typing import Any

import tensorflow as tf

from tflogreg import checks, shapes
from tflogreg.families import BinaryLoss, Logit
from tflogreg.kernels import BinaryFormula, Losses, SoftmaxFormula, evaluate

COLUMNS_MESSAGE = (
    "Labels with one column a class must be non-negative. To skip a row, give it "
    "weight 0 in a loss class."
)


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
        "to skip a row, give it weight 0 in a loss class.",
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
        "skip a label, name it as `ignore_class`, or give it weight 0 in a loss class."
    )


def _with_classes(logits: tf.Tensor) -> tf.Tensor:
    if logits.shape.rank == 0 or logits.shape[-1] == 0:
        raise checks.InvalidArgument(
            f"`logits` must have an axis of at least one class. Received: shape {logits.shape}"
        )
    return logits
