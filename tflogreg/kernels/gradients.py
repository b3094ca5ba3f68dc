"""Attaching a hand-written gradient to a computation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

# `tf.custom_gradient` is built on these. Run eagerly it costs more than a small loss does, and it
# can't tell which inputs are watched: the labels' gradient would double the work on a large one.
from tensorflow.python.eager import record
from tensorflow.python.ops.gradients_util import PossibleTapeGradientTypes

Tensors = dict[str, tf.Tensor]


class Saved(NamedTuple):
    """What a backward pass may use. Anything it takes from a closure may be of another graph."""

    inputs: Tensors
    outputs: Sequence[tf.Tensor]
    """The forward pass's outputs after the first."""
    wanted: list[str]
    """The names of the inputs that need a gradient."""


def with_gradient(
    inputs: Tensors,
    forward: Callable[[Tensors], Sequence[tf.Tensor]],
    backward: Callable[[tf.Tensor, Saved], Tensors],
) -> list[tf.Tensor]:
    """`forward(inputs)`, of which the first output has the gradients `backward(upstream, saved)`.

    Autodiff follows `backward`, which must not open a tape of its own: that would record nothing in
    forward mode. It looks inside `forward` only in a graph that `tf.vectorized_map` has rewritten,
    which drops every hand-written gradient.
    """
    floats = [name for name, x in inputs.items() if x.dtype.is_floating]
    # Forward mode differentiates a backward pass by its upstream, under a tape that is hidden.
    followed = [name for name in floats if name == "upstream" or order_watched(inputs[name])]

    def gradients_of(names: list[str]) -> Callable:
        def gradients(upstream: tf.Tensor) -> list[tf.Tensor | None]:
            found = backward(tf.convert_to_tensor(upstream), Saved(local, others, names))
            return [found.get(name) for name in names]

        return gradients

    if tf.executing_eagerly():
        local = inputs
        with record.stop_recording():
            result, *others = forward(inputs)
    else:
        graph = tf.compat.v1.get_default_graph()
        local = {
            name: x if tf.is_symbolic_tensor(x) and x.graph is graph else tf.identity(x)
            for name, x in inputs.items()
        }
        with record.stop_recording():
            raw, *others = forward(local)
            # For when the finished graph is differentiated, by inputs that nothing watches now.
            attach = tf.custom_gradient(lambda *_: (raw, gradients_of(floats)))
            result = attach(*(local[name] for name in floats))
    sources = [local[name] for name in followed]
    record.record_operation("tflogreg", [result], sources, gradients_of(followed))
    return [result, *others]


def order_watched(x: tf.Tensor) -> int:
    """0 if no tape or forward accumulator is following `x`, 1 for one, 2 if they may be nested.

    In the last case a backward pass must not use `Saved.outputs`: if `tape.jacobian` vectorises
    it, the outer tape takes them for constants.
    """
    return PossibleTapeGradientTypes([x])
