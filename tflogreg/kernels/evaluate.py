"""A kernel's losses for tensors of any shape, with the errors held back until weights are known."""

from typing import Any

import tensorflow as tf

from tflogreg.families import namespace
from tflogreg.kernels import checks, gradients, shapes
from tflogreg.kernels.base import Kernel, Operands, compute_dtype
from tflogreg.kernels.checks import Check
from tflogreg.kernels.reduction import Losses


def evaluate(
    kernel: Kernel,
    labels: tf.Tensor,
    scores: tf.Tensor,
    *,
    smoothing: Any = None,
    pos_weight: Any = None,
    temperature: Any = None,
) -> Losses:
    """The losses of `scores`, along their last axis if the kernel gives one loss a row.

    The labels have the shape of the scores, less the last axis if they are sparse. `pos_weight`
    broadcasts against the scores, and the other options are scalars.
    """
    if kernel.per_row and (scores.shape.rank == 0 or scores.shape[-1] == 0):
        raise checks.InvalidArgument(
            f"`logits` must have an axis of at least one class. Received: shape {scores.shape}"
        )
    scores = kernel.matched(labels, scores)

    def flatten(x: tf.Tensor) -> tf.Tensor:
        if kernel.per_row:
            return shapes.as_rows(x)
        return tf.reshape(x, shapes.for_elementwise(scores.shape))

    def option(name: str, value: Any) -> tf.Tensor | None:
        if value is None:
            return None
        tensor = namespace(scores).astype(value, compute_dtype(scores.dtype))
        if name != "pos_weight" or tensor.shape.rank == 0:
            return tf.reshape(tensor, []) if tensor.shape.rank != 0 else tensor
        if not shapes.may_broadcast(tensor.shape, scores.shape):
            raise checks.InvalidArgument(
                f"`{name}` must broadcast to the shape of the logits. "
                f"Received: {tensor.shape} and {scores.shape}"
            )
        return flatten(tf.broadcast_to(tensor, shapes.of(scores)))

    def unflatten(x: tf.Tensor) -> tf.Tensor:
        return shapes.like(x, scores, per_row=kernel.per_row)

    flat_scores = flatten(scores)
    operands = Operands(
        shapes.as_vector(labels) if kernel.sparse else flatten(labels),
        option("smoothing", smoothing),
        option("pos_weight", pos_weight),
        option("temperature", temperature),
    )

    values, flags = gradients.losses(kernel, flat_scores, operands)
    found = (
        Check(unflatten(valid), rule.message, scores if rule.about_scores else labels)
        for rule, valid in zip(kernel.rules(flat_scores, operands.labels), flags, strict=True)
    )
    return Losses(unflatten(values), tuple(found))
