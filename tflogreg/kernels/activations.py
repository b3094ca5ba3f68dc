"""Sigmoid, softmax and log-softmax, with gradients that stay exact where the output saturates."""

from collections.abc import Callable

import tensorflow as tf

from tflogreg.families import Logit
from tflogreg.families import softmax as formulas
from tflogreg.kernels import arrays, gradients, portable, routes
from tflogreg.kernels.internals import inside_xla, is_watched
from tflogreg.kernels.routes import Route

_NARROW = 16  # As for `Kernel.narrow`.


def sigmoid(scores: tf.Tensor) -> tf.Tensor:
    """The sigmoid of a float32 or float64 vector or matrix."""
    return gradients.in_own_graph(_sigmoid, routes.choose(scores.shape), scores)


def softmax(scores: tf.Tensor) -> tf.Tensor:
    """The softmax of each row of a float32 or float64 matrix."""
    return _of_rows(formulas.softmax, formulas.softmax_gradient, scores)


def log_softmax(scores: tf.Tensor) -> tf.Tensor:
    """The logarithm of `softmax`."""
    return _of_rows(formulas.log_softmax, formulas.log_softmax_gradient, scores)


def _apply(formula: Callable, *tensors: tf.Tensor) -> tf.Tensor:
    is_of_rows = tensors[0].shape.rank == 2
    return arrays.by_rows(_NARROW if is_of_rows else 0, formula, *tensors)


def _apply_portably(formula: Callable, scores: tf.Tensor) -> tf.Tensor:
    with arrays.using(portable.PortableArrays):
        return formula(scores)


def _sigmoid_gradient(scores: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    p, q = Logit().probabilities(scores)
    return upstream * p * q


def _sigmoid(route: Route, scores: tf.Tensor) -> tf.Tensor:
    def backward(upstream: tf.Tensor) -> tf.Tensor:
        return routes.run(route, _apply, _sigmoid_gradient, scores, upstream)

    value = gradients.unrecorded(Route.PLAIN, _apply, tf.sigmoid, scores)
    return gradients.attach(value, [scores], backward)


def _of_rows(formula: Callable, gradient: Callable, scores: tf.Tensor) -> tf.Tensor:
    # A graph that isn't training may be exported, and no converter takes a compiled call.
    may_be_exported = not (tf.executing_eagerly() or inside_xla() or is_watched(scores))
    static = formula, gradient, routes.choose(scores.shape), may_be_exported
    return gradients.in_own_graph(_attached, static, scores)


def _attached(static: tuple[Callable, Callable, Route, bool], scores: tf.Tensor) -> tf.Tensor:
    formula, gradient, route, may_be_exported = static
    forward = (Route.PLAIN, _apply_portably) if may_be_exported else (route, _apply)

    def backward(upstream: tf.Tensor) -> tf.Tensor:
        # Forward mode calls this before `attach` returns.
        output = routes.run(*forward, formula, scores) if result is None else result
        return routes.run(route, _apply, gradient, output, upstream)

    result = None
    value = gradients.unrecorded(*forward, formula, scores)
    result = gradients.attach(value, [scores], backward)
    return result
