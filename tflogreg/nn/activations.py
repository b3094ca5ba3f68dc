"""Sigmoid, softmax and log-softmax, with gradients that stay exact where the output saturates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf

from tflogreg import shapes
from tflogreg.kernels import routes
from tflogreg.kernels import softmax as family
from tflogreg.kernels.gradients import Saved, Tensors, with_gradient
from tflogreg.kernels.passes import compute_dtype
from tflogreg.nn import conversion


class Origin(NamedTuple):
    """The logits behind probabilities, and the softmax's axis (`None` for a sigmoid)."""

    logits: tf.Tensor
    axis: Any


@conversion.entry_point
def sigmoid(x: Any, name: str | None = None) -> tf.Tensor:
    """`1 / (1 + exp(-x))`.

    >>> sigmoid([-20.0, 0.0]).numpy()
    array([2.061153...e-09, 5.000000...e-01], dtype=float32)
    """
    if isinstance(x, tf.RaggedTensor):
        return x.with_flat_values(sigmoid(x.flat_values, name))
    x = conversion.as_floats(x, "x")
    result = tf.identity(tf.cast(_sigmoid(tf.cast(x, compute_dtype(x.dtype))), x.dtype), name)
    result._tflogreg_origin = Origin(x, None)
    return result


@conversion.entry_point
def softmax(logits: Any, axis: int | None = None, name: str | None = None) -> tf.Tensor:
    """`exp(z) / Σ exp(z)` along `axis`, the last by default. A logit of `-inf` gets 0.

    >>> softmax([1000.0, 1000.0, -float("inf")]).numpy()
    array([0.5, 0.5, 0. ], dtype=float32)
    """
    if isinstance(logits, tf.RaggedTensor):
        padded = softmax(logits.to_tensor(-math.inf), axis, name)
        return tf.RaggedTensor.from_tensor(padded, logits.nested_row_lengths())
    logits = conversion.as_floats(logits)
    result = _along(axis, _softmax, logits, name)
    result._tflogreg_origin = Origin(logits, -1 if axis is None else axis)
    return result


@conversion.entry_point
def log_softmax(logits: Any, axis: int | None = None, name: str | None = None) -> tf.Tensor:
    """`z - log Σ exp(z)` along `axis`, the last by default.

    >>> log_softmax([20.0, 0.0]).numpy()
    array([-2.061153...e-09, -2.000000...e+01], dtype=float32)
    """
    return _along(axis, _log_softmax, conversion.as_floats(logits), name)


def _along(axis: int | None, function: Callable, logits: tf.Tensor, name: str | None) -> tf.Tensor:
    moved = tf.cast(
        shapes.move_to_last(logits, -1 if axis is None else axis), compute_dtype(logits.dtype)
    )
    result = shapes.like(function(shapes.as_rows(moved)), moved)
    result = tf.identity(tf.cast(shapes.move_to_last(result, axis, undo=True), logits.dtype), name)
    result.set_shape(logits.shape)
    return result


def _sigmoid(z: tf.Tensor) -> tf.Tensor:
    def backward(upstream: tf.Tensor, saved: Saved) -> Tensors:
        return {"z": upstream * _sigmoid(saved.inputs["z"]) * _sigmoid(-saved.inputs["z"])}

    return with_gradient({"z": z}, lambda inputs: [tf.sigmoid(inputs["z"])], backward)[0]


@dataclass(frozen=True)
class _Rows:
    """A function of a matrix of scores and, optionally, of a direction."""

    function: Callable[..., tf.Tensor]

    needs_temporaries = False

    def __call__(self, tensors: Tensors) -> Sequence[tf.Tensor]:
        return [self.function(*tensors.values())]


def _by_rows(
    function: Callable, gradient: Callable, curvature: Callable, scores: tf.Tensor
) -> tf.Tensor:
    """`function(scores)`, with both it and `gradient(scores, upstream)` on the fast routes.

    `curvature(scores, upstream, direction)` gives the gradients of `Σ direction · gradient`.
    """

    def fast(kernel: Callable) -> Callable:
        # Activations end up in exported models, whose converters don't take the loop over blocks.
        run = routes.run if scores.shape.is_fully_defined() else routes.run_plain
        return lambda inputs: run(_Rows(kernel), inputs, {})

    def second_order(direction: tf.Tensor, saved: Saved) -> Tensors:
        return curvature(*saved.inputs.values(), direction)

    def backward(upstream: tf.Tensor, saved: Saved) -> Tensors:
        given = {**saved.inputs, "upstream": upstream}
        return {"scores": with_gradient(given, fast(gradient), second_order)[0]}

    return with_gradient({"scores": scores}, fast(function), backward)[0]


def _softmax_gradient(scores: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    p = family.softmax(scores)
    return tf.math.multiply_no_nan(family.center(p, upstream), p)


def _softmax_curvature(scores: tf.Tensor, upstream: tf.Tensor, direction: tf.Tensor) -> Tensors:
    p = family.softmax(scores)
    both = family.center(p, upstream) * family.center(p, direction)
    return {
        "scores": _softmax_gradient(scores, both),
        "upstream": _softmax_gradient(scores, direction),
    }


def _log_softmax_curvature(scores: tf.Tensor, upstream: tf.Tensor, direction: tf.Tensor) -> Tensors:
    return {
        "scores": -family.curvature_product(upstream, scores, direction),
        "upstream": family.center(family.softmax(scores), direction),
    }


_softmax = partial(_by_rows, family.softmax, _softmax_gradient, _softmax_curvature)
_log_softmax = partial(
    _by_rows, family.log_softmax, family.log_softmax_gradient, _log_softmax_curvature
)
