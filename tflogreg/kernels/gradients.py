"""Attaching a hand-written gradient to a computation."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

# `tf.custom_gradient` is built on these. Run eagerly it costs more than a small loss does, and it
# can't tell which inputs are watched: the labels' gradient would double the work on a large one.
from tensorflow.python.eager import forwardprop_util, record

Tensors = dict[str, tf.Tensor]


def with_gradient(
    inputs: Tensors,
    forward: Callable[[Tensors], Sequence[tf.Tensor]],
    backward: Callable[[tf.Tensor, Sequence[tf.Tensor], list[str]], Tensors],
) -> list[tf.Tensor]:
    """`forward(inputs)`, of which the first output is differentiable.

    Its gradients are `backward(upstream, other outputs, names of the inputs that need one)`.
    Autodiff never looks inside `forward`, but it does follow `backward`.
    """
    # A graph can be differentiated long after it is built, and drops unused gradients by itself.
    eager = tf.executing_eagerly()
    wanted = [n for n, x in inputs.items() if x.dtype.is_floating and (not eager or is_watched(x))]
    outputs: list[tf.Tensor] = []

    def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
        found = backward(tf.convert_to_tensor(upstream), others, wanted)
        return [found[name] for name in wanted]

    if eager:
        with record.stop_recording():
            result, *others = forward(inputs)
        if wanted:
            record.record_operation("tflogreg", [result], [inputs[n] for n in wanted], gradients)
        return [result, *others]

    @tf.custom_gradient
    def attach(*_: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return tf.identity(outputs[0]), gradients

    with record.stop_recording():
        outputs += forward({n: tf.stop_gradient(x) if n in wanted else x for n, x in inputs.items()})
    others = outputs[1:]
    return [attach(*(inputs[name] for name in wanted)), *others]


def is_watched(x: tf.Tensor) -> bool:
    """Whether a tape or a forward accumulator is following `x` at this moment."""
    return record.should_record_backprop([x]) or bool(forwardprop_util.pack_tangents([x]).tangents)


def pull_back(
    function: Callable[[Tensors], tf.Tensor], inputs: Tensors, names: Sequence[str], upstream: Any
) -> Tensors:
    """The gradients of `function` for the named inputs, by autodiff."""
    # Copies keep the inputs apart where two are the same tensor, or one derives from another.
    watched = {name: tf.identity(inputs[name]) for name in names}
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(watched)
        result = function({**inputs, **watched})
    return tape.gradient(result, watched, upstream, unconnected_gradients="zero")
