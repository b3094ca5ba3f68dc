"""The softmax loss of `features @ kernel + bias`, with gradients that need no stored logits.

The gradients of a summed loss are known up to a factor as soon as a block's logits are. So where
a tape is watching, the forward pass takes them, and the backward pass only scales. Any other
gradient costs a second sweep over the blocks, which runs only if that gradient is asked for.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tflogreg.kernels import backend, internals
from tflogreg.kernels.tensorflow import routes
from tflogreg.nn.fused import sizes
from tflogreg.nn.fused.block import Plan, Tensors
from tflogreg.nn.fused.sweep import sweep

_LINEAR = ("features", "kernel", "bias")


class _Request(NamedTuple):
    plan: Plan
    summed: bool
    watched: tuple[str, ...]


def loss(plan: Plan, tensors: Tensors, summed: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """The rows' weighted losses or their sum, and the predicted classes if the plan asks."""
    watched = tuple(name for name in _LINEAR if internals.is_watched(getattr(tensors, name)))
    request = _Request(_scheduled(plan, tensors), summed, watched)
    return backend.traced(_attached, routes.plain, request, *tensors)


def _scheduled(plan: Plan, tensors: Tensors) -> Plan:
    """The plan, with how its sweeps run. That depends on the shapes and the device alone."""
    rows, device_type = tensors.features.shape[0], sizes.device_type_of(tensors.included)
    is_large = plan.classes is not None and (rows is None or rows * plan.classes >= routes.LARGE)
    compiled = is_large and routes.xla_works()
    # A graph with fixed shapes is built to be run many times, but eager calls vary.
    rows_vary = tf.executing_eagerly() or (rows is None and not internals.inside_xla())
    return plan._replace(
        most_rows=sizes.most_rows(device_type, plan.classes, tensors.weights.dtype.size),
        half_products=device_type != "CPU",
        compiled=compiled,
        padded=compiled and rows_vary,
    )


def _attached(_: Callable, request: _Request, *given: Any) -> tuple[tf.Tensor, tf.Tensor]:
    (plan, summed, watched), tensors = request, Tensors(*given)
    first = _sweep(plan, watched if summed else (), tensors)
    plan = plan._replace(predict=False)
    # A persistent tape differentiates all that the backward pass holds, which mustn't be the loop.
    first_losses = tf.stop_gradient(first["losses"])

    def by_linear(names: tuple[str, ...], upstream: tf.Tensor) -> list[tf.Tensor]:
        if summed:
            found = first if names == watched else _sweep(plan, names, tensors)
            slopes = [upstream * _final(found[name], given[:4]) for name in names]
        else:
            weights = tf.math.multiply_no_nan(upstream, tensors.weights)
            rows = tensors._replace(weights=weights, included=tf.not_equal(weights, 0.0))
            found = _sweep(plan, names, rows)
            slopes = [_final(found[name], [*given[:4], upstream]) for name in names]
        return [tf.cast(x, getattr(tensors, n).dtype) for n, x in zip(names, slopes, strict=True)]

    def by_weights(upstream: tf.Tensor) -> list[tf.Tensor]:
        # The slope by a weight of 0 is that row's loss, which the first sweep didn't compute.
        rest = _sweep(plan, (), tensors._replace(included=~tensors.included))["losses"]
        losses = tf.stop_gradient(first_losses + rest)
        return [tf.math.multiply_no_nan(_final(losses, given[:3]), upstream)]

    value = tf.math.multiply_no_nan(first["losses"], tensors.weights)
    value = tf.reduce_sum(value) if summed else value
    # A step for each group lets a tape skip, and a graph prune, the sweeps that nobody needs.
    unwatched = tuple(name for name in _LINEAR if name not in watched)
    result = _attach(value, [tensors.weights], by_weights)
    for names in filter(None, (unwatched, watched)):
        result = _also(result, value, tensors, names, by_linear)
    return result, first["classes"]


def _also(
    earlier: tf.Tensor,
    value: tf.Tensor,
    tensors: Tensors,
    names: tuple[str, ...],
    backward: Callable,
) -> tf.Tensor:
    """`value`, with the gradients that `earlier` has and also those by the named tensors."""
    inputs = [earlier, *(getattr(tensors, name) for name in names)]
    return _attach(value, inputs, lambda upstream: [upstream, *backward(names, upstream)])


def _attach(value: tf.Tensor, inputs: Sequence[tf.Tensor], backward: Callable) -> tf.Tensor:
    """`value`, whose gradients by `inputs` are `backward(upstream)`."""
    if tf.executing_eagerly():  # Each step needs a tensor of its own, which no tape has seen.
        value = tf.stop_gradient(value)
    return backend.attach(value, lambda u, *_: backward(u), inputs, range(len(inputs)))


def _sweep(plan: Plan, wanted: tuple[str, ...], tensors: Tensors) -> dict[str, tf.Tensor]:
    return backend.constant(routes.plain, sweep, (plan, wanted), *tensors)


def _final(slope: tf.Tensor, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    """`slope`, which autodiff would otherwise take for a constant."""

    def refuse(_: tf.Tensor) -> None:
        raise NotImplementedError(
            "`linear_softmax_cross_entropy` has no second derivatives. For those, pass the logits "
            "to `sparse_softmax_cross_entropy_with_logits`."
        )

    return _attach(slope, inputs, refuse)
