"""Runs a kernel on tensors of any shape, and gives the backend's autodiff its derivatives.

For a loss of each row, one call gives the losses and their gradients, and the backward pass only
scales. An elementwise loss moves less memory if the backward pass computes the gradient afresh.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tflogreg.families import namespace
from tflogreg.families.arrays import Array
from tflogreg.kernels import backend, checks, rare_derivatives, shapes
from tflogreg.kernels.backend import xp
from tflogreg.kernels.base import Kernel, Operands
from tflogreg.kernels.checks import Check
from tflogreg.kernels.dtypes import compute_dtype, widened
from tflogreg.kernels.reduction import Losses


def evaluate(kernel: Kernel, labels: Array, scores: Array, **options: Any) -> Losses:
    """The losses of `scores`, along their last axis if the kernel gives one loss a row.

    The labels have the shape of the scores, less the last axis if they are sparse. The options are
    the other `Operands`: `pos_weight` broadcasts against the scores, and the rest are scalars.
    Errors are held back in the result's checks, until the weights say which losses count.
    """
    if kernel.per_row and (shapes.rank(scores) == 0 or scores.shape[-1] == 0):
        raise checks.InvalidArgument(
            f"`logits` must have an axis of at least one class. Received: shape {shapes.of(scores)}"
        )
    scores = kernel.matched(labels, scores)
    flatten = shapes.as_rows if kernel.per_row else shapes.flattener_for_entries(scores)
    flat = flatten(scores)
    operands = Operands(
        shapes.as_vector(labels) if kernel.sparse else flatten(labels),
        **{name: _option(name, value, scores, flatten) for name, value in options.items()},
    )
    run = backend.route(flat, kernel.per_row)
    values, flags = backend.traced(_differentiable, run, kernel, flat, *operands)

    unflatten = partial(shapes.like, model=scores, per_row=kernel.per_row)
    found = (
        Check(unflatten(valid), rule.message, scores if rule.about_scores else labels)
        for rule, valid in zip(kernel.rules(flat, operands.labels), flags, strict=True)
    )
    return Losses(unflatten(values), tuple(found))


def _option(name: str, value: Any, scores: Array, flatten: Callable) -> Array:
    if value is None:
        return None
    tensor = xp.astype(value, compute_dtype(scores.dtype))
    if name != "pos_weight" or shapes.rank(tensor) == 0:
        return tensor if shapes.rank(tensor) == 0 else xp.reshape(tensor, ())
    if not shapes.may_broadcast(tensor, scores):
        raise checks.InvalidArgument(
            f"`{name}` must broadcast to the shape of the logits. "
            f"Received: {shapes.of(tensor)} and {shapes.of(scores)}"
        )
    return flatten(xp.broadcast_to(tensor, xp.shape(scores)))


def forward(kernel: Kernel, scores: Array, *given: Array) -> tuple[Array, Array, Array, tuple]:
    """The losses, a loss of rows' `Factored` gradient, and which losses pass each rule.

    The losses and the gradient's scales are NaN where the inputs break a rule.
    """
    own, operands, flags = namespace(scores), Operands(*given), []
    if kernel.per_row:
        value, rows, scale = kernel.factored(widened(scores), operands)
        scale = own.squeeze(scale)
    else:
        value, rows, scale = kernel.terms(widened(scores), operands, 0).value, None, None
    for rule in kernel.rules(scores, operands.labels):
        flags.append(valid := rule.test())
        # Even where the value is NaN already, this `where` pays: without it XLA moves the whole
        # formula into the caller's sum, which it runs more slowly.
        value = own.where(valid, value, math.nan)
        if kernel.per_row and not rule.gives_nan:
            scale = own.where(valid, scale, math.nan)
    return value, rows, scale, tuple(flags)


def _differentiable(run: Callable, kernel: Kernel, *inputs: Array) -> tuple[Array, tuple]:
    """The losses of the scores and operands in `inputs`, with their derivatives, and the flags."""
    value, rows, scale, flags = backend.constant(run, forward, kernel, *inputs)
    floats = rare_derivatives.float_operands(kernel, inputs)
    if kernel.per_row:
        # The scale counts as a constant, so all of the gradient's own slope is in the rows.
        scale = backend.graphs.held_constant(scale) if backend.graphs else scale
        second_order = partial(backend.plain, rare_derivatives.second_order, kernel)
        rows = backend.attach(rows, second_order, (*inputs, scale), (0, *floats))
        backward, tensors = partial(_by_rows, run), (inputs[0], rows, scale)
    else:
        backward, tensors = partial(_by_entries, run, kernel), inputs
    if not floats:
        return backend.attach(value, backward, tensors, (0,)), flags

    def with_operands(upstream: Array, _: Array, *tensors: Array) -> list[Array]:
        return [upstream, *backward(upstream, *tensors)]

    # The operands' gradients are attached in a step of their own, so that an eager tape computes
    # them only if it watches an operand.
    by_operands = partial(backend.plain, rare_derivatives.by_operands, kernel)
    earlier = backend.attach(xp.stop_gradient(value), by_operands, inputs, floats)
    return backend.attach(value, with_operands, (earlier, *tensors), (0, 1)), flags


def _by_rows(run: Callable, upstream: Array, scores: Array, *factored: Array) -> list[Array]:
    return [xp.astype(backend.for_one_pass(run)(_scaled, None, *factored, upstream), scores.dtype)]


def _scaled(_: None, rows: Array, scale: Array, upstream: Array) -> Array:
    own = namespace(rows)
    return own.multiply_no_nan(rows, own.as_column(own.multiply_no_nan(scale, upstream)))


def _by_entries(run: Callable, kernel: Kernel, upstream: Array, *inputs: Array) -> list[Array]:
    return [run(_entry_gradients, kernel, inputs[0], upstream, *inputs[1:])]


def _entry_gradients(kernel: Kernel, scores: Array, upstream: Array, *given: Array) -> Array:
    own, operands = namespace(scores), Operands(*given)
    gradient = kernel.terms(widened(scores), operands, 1).gradient
    for rule in kernel.rules(scores, operands.labels):
        if not rule.gives_nan:
            gradient = own.where(rule.test(), gradient, math.nan)
    return own.astype(own.multiply_no_nan(gradient, upstream), scores.dtype)
