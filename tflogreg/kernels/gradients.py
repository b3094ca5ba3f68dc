"""Runs a kernel, and gives TensorFlow's autodiff its derivatives.

For a loss of each row, one call gives the losses and their gradients, and the backward pass only
scales. An elementwise loss moves less memory if the backward pass computes the gradient afresh.
Second derivatives, and those by labels and options, are rare and use plain operations.

In a graph, `tf.custom_gradient` puts its closure in a global registry for good. So it only ever
runs inside our own functions, which are traced once, and never holds on to a user's graph.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tflogreg.families import namespace
from tflogreg.kernels import arrays, routes
from tflogreg.kernels.base import Kernel, Operands, widened
from tflogreg.kernels.routes import Route


class Evaluation(NamedTuple):
    """Losses and their gradients, which are NaN where the inputs break one of the rules."""

    value: tf.Tensor
    gradient: tf.Tensor | None
    valid: list[tf.Tensor]
    """For each rule, which losses pass it."""


def losses(
    kernel: Kernel, scores: tf.Tensor, operands: Operands
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """The differentiable losses of a matrix or vector of scores, and which pass each rule."""
    return in_own_graph(_attached, (kernel, routes.choose(scores.shape)), scores, *operands)


def in_own_graph(function: Callable, static: Hashable, *tensors: tf.Tensor | None) -> Any:
    """`function(static, *tensors)`, for a function that calls `attach`."""
    if tf.executing_eagerly():
        return function(static, *tensors)
    return routes.call(Route.PLAIN, function, static, *tensors)


def unrecorded(route: Route, function: Callable, static: Hashable, *tensors: Any) -> Any:
    """`routes.run`, out of sight of eager tapes, for a result that `attach` gives its gradient."""
    if not tf.executing_eagerly():
        # `tf.vectorized_map` drops custom gradients, and then differentiates this call itself.
        return routes.run(route, function, static, *tensors)
    with tf.init_scope():
        return routes.run(route, function, static, *tensors)


def attach(value: tf.Tensor, inputs: Sequence[tf.Tensor], backward: Callable) -> tf.Tensor:
    """`value`, whose gradients by `inputs` are `backward(upstream)`."""

    def gradients(upstream: Any) -> Any:
        return backward(tf.ensure_shape(tf.convert_to_tensor(upstream), shape))

    shape = value.shape
    return tf.custom_gradient(lambda *_: (value, gradients))(*inputs)


def _attached(static: tuple[Kernel, Route], scores: tf.Tensor, *given: Any) -> tuple[Any, Any]:
    kernel, route = static
    floats = [given[i] for i in _differentiable(kernel, given)]
    value, gradient, valid = unrecorded(
        route, forward, (kernel, int(kernel.per_row)), scores, *given
    )

    def second_order(direction: tf.Tensor) -> Any:
        return routes.run(Route.PLAIN, _second_order, kernel, scores, direction, *given)

    def by_operands(upstream: tf.Tensor) -> Any:
        return routes.run(Route.PLAIN, _by_operands, kernel, scores, upstream, *given)

    def by_scores(upstream: tf.Tensor) -> tf.Tensor:
        if gradient is None:
            return routes.run(route, _backward, kernel, scores, upstream, *given)
        scaled = tf.math.multiply_no_nan(gradient, tf.expand_dims(upstream, -1))
        return tf.cast(scaled, scores.dtype)

    if gradient is not None:
        gradient = attach(gradient, [scores, *floats], second_order)
    if not floats:
        return attach(value, [scores], by_scores), valid
    # The operands' gradients are attached in a step of their own, so that an eager tape computes
    # them only if it watches an operand.
    inputs = [attach(value, floats, by_operands), scores]
    return attach(value, inputs, lambda upstream: (upstream, by_scores(upstream))), valid


def forward(static: tuple[Kernel, int], scores: tf.Tensor, *given: Any) -> Evaluation:
    """A kernel's losses and, if the order is 1, their gradients."""
    kernel, order = static
    return arrays.by_rows(
        kernel.narrow, functools.partial(_evaluated, kernel, order), scores, *given
    )


def _evaluated(kernel: Kernel, order: int, scores: tf.Tensor, *given: Any) -> Evaluation:
    xp, operands, flags = namespace(scores), Operands(*given), []
    value, gradient, _ = kernel.terms(widened(scores), operands, order)
    for rule in kernel.rules(scores, operands.labels):
        flags.append(valid := rule.test())
        # Even where the value is NaN already, this `where` pays: without it XLA moves the whole
        # formula into the caller's sum, which it runs more slowly.
        value = xp.where(valid, value, math.nan)
        if order and not rule.gives_nan:
            valid = xp.as_column(valid) if kernel.per_row else valid
            gradient = xp.where(valid, gradient, math.nan)
    return Evaluation(value, gradient if order else None, flags)


def _backward(kernel: Kernel, scores: tf.Tensor, upstream: tf.Tensor, *given: Any) -> tf.Tensor:
    gradient = _evaluated(kernel, 1, scores, *given).gradient
    return tf.cast(tf.math.multiply_no_nan(gradient, upstream), scores.dtype)


def _by_operands(
    kernel: Kernel, scores: tf.Tensor, upstream: tf.Tensor, *operands: Any
) -> list[Any]:
    """The gradients of `Σ upstream · loss` by the float operands."""
    scores, *given = _local(scores, *operands)
    skipped = tf.equal(upstream[:, None] if kernel.per_row else upstream, 0.0)
    value = kernel.operand_terms(*_without_skipped_nan(skipped, scores, given)).value
    return _autodiff(value, [given[i] for i in _differentiable(kernel, given)], upstream)


def _second_order(kernel: Kernel, scores: tf.Tensor, direction: tf.Tensor, *operands: Any) -> list:
    """The gradients of `Σ direction · gradient` by the scores and the float operands."""
    scores, *given = _local(scores, *operands)
    skipped = tf.reduce_all(tf.equal(direction, 0.0), -1, keepdims=True)
    inputs = _without_skipped_nan(skipped, scores, given)
    sources = [scores, *(given[i] for i in _differentiable(kernel, given))]
    found = _autodiff(kernel.operand_terms(*inputs).gradient, sources, direction)
    if (curvature := kernel.terms(*inputs, 2).curvature) is not None:
        found[0] = tf.cast(curvature.times(direction), scores.dtype)
    return found


def _local(*tensors: Any) -> list[Any]:
    """The tensors in the current graph, which is the only one that `tf.gradients` looks in."""
    return [x if x is None else tf.identity(x) for x in tensors]


def _without_skipped_nan(
    skipped: tf.Tensor, scores: tf.Tensor, given: Sequence[Any]
) -> tuple[Any, Operands]:
    """The inputs without the NaN in skipped rows, which autodiff would multiply by 0."""

    def finite(x: Any) -> Any:
        if x is None or not x.dtype.is_floating or x.shape.rank != scores.shape.rank:
            return x
        return namespace(x).where(skipped & ~tf.math.is_finite(x), 0.0, x)

    return widened(finite(scores)), Operands(*map(finite, given))


def _differentiable(kernel: Kernel, given: Sequence[Any]) -> list[int]:
    """The positions of the operands that can have a gradient. Class indices have none."""
    floats = [i for i, x in enumerate(given) if x is not None and x.dtype.is_floating]
    return [i for i in floats if i or not kernel.sparse]


def _autodiff(result: tf.Tensor, sources: list[tf.Tensor], upstream: tf.Tensor) -> list[Any]:
    found = tf.gradients(result, sources, upstream)
    return [x if x is None else tf.convert_to_tensor(x) for x in found]
