"""Higher derivatives, forward mode and vectorisation, against autodiff of the textbook formulas."""

from functools import partial

import pytest
import tensorflow as tf

from tests.harness import MODES, assert_close, random_batch, slow, value_and_gradient
from tflogreg import nn


def log_softmax(z):
    return z - tf.math.log(tf.reduce_sum(tf.exp(z), -1, keepdims=True))


def binary(y, z, pos_weight=1.0):
    return pos_weight * y * tf.math.log(1 + tf.exp(-z)) + (1 - y) * tf.math.log(1 + tf.exp(z))


FUNCTIONS = {
    "sigmoid loss": ("binary", nn.sigmoid_cross_entropy_with_logits, binary),
    "weighted loss": (
        "binary",
        partial(nn.weighted_cross_entropy_with_logits, pos_weight=3.0),
        partial(binary, pos_weight=3.0),
    ),
    "softmax loss": (
        "binary",  # These labels don't sum to 1.
        nn.softmax_cross_entropy_with_logits,
        lambda y, z: -tf.reduce_sum(y * log_softmax(z), -1),
    ),
    "sparse loss": (
        "sparse",
        nn.sparse_softmax_cross_entropy_with_logits,
        lambda y, z: -tf.reduce_sum(tf.one_hot(y, 3, dtype=z.dtype) * log_softmax(z), -1),
    ),
    "sigmoid": ("binary", lambda y, z: y * nn.sigmoid(z), lambda y, z: y / (1 + tf.exp(-z))),
    "softmax": ("binary", lambda y, z: y * nn.softmax(z), lambda y, z: y * tf.exp(log_softmax(z))),
    "log_softmax": ("binary", lambda y, z: y * nn.log_softmax(z), lambda y, z: y * log_softmax(z)),
}


def floats(*tensors):
    return [t for t in tensors if t.dtype.is_floating]


def nested(function, y, z, order=3):
    """Derivatives of squares of derivatives, so that every mixed term counts."""
    if order == 0:
        return [function(y, z)]
    with tf.GradientTape() as tape:
        tape.watch(floats(y, z))
        total = sum(tf.reduce_sum(tf.square(x)) for x in nested(function, y, z, order - 1))
    return tape.gradient(total, floats(y, z))


def hessian(function, y, z):
    with tf.GradientTape() as tape:
        tape.watch(z)
        gradient = value_and_gradient(function)(y, z)[1]
    return tape.jacobian(gradient, z)


def jacobian(function, y, z):
    with tf.GradientTape() as tape:
        tape.watch(z)
        value = function(y, z)
    return tape.jacobian(value, z)


def forward_mode(function, y, z):
    primals = floats(y, z)
    with tf.autodiff.ForwardAccumulator(primals, [tf.cos(x) for x in primals]) as accumulator:
        results = value_and_gradient(function)(y, z)
    return accumulator.jvp(list(results))


def per_example(function, y, z):
    return tf.vectorized_map(lambda row: value_and_gradient(function)(*row), (y, z))


def around_a_map(function, y, z):
    return nested(lambda *batch: per_example(function, *batch)[1], y, z, 1) + nested(
        lambda *batch: tf.vectorized_map(lambda row: function(*row), batch), y, z, 2
    )


def jacobian_of_a_jacobian(function, y, z):
    with tf.GradientTape() as tape:
        tape.watch(z)
        first = jacobian(function, y, z)
    return tape.jacobian(first, z)


def through_a_function(function, y, z):
    return nested(tf.function(function), y, z, order=2)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("derivative", "mode"),
    [
        (nested, "eager"),
        slow(partial(nested, order=2), "unknown lengths"),
        slow(partial(nested, order=2), "xla"),
        slow(through_a_function, "eager"),
        slow(hessian, "eager"),
        slow(jacobian, "function"),
        slow(forward_mode, "eager"),
        (forward_mode, "function"),
        slow(per_example, "eager"),
        slow(around_a_map, "eager"),
        slow(jacobian_of_a_jacobian, "eager"),
        slow(jacobian_of_a_jacobian, "function"),
    ],
)
def test_derivatives(name, derivative, mode):
    kind, ours, textbook = FUNCTIONS[name]
    y, z = random_batch(kind, (3, 3), dtype="float64")
    z *= [[1], [0], [0.5]]  # A row of zeros has ties, and the kink of an absolute value.
    found = MODES[mode](partial(derivative, ours))(y, z)
    assert_close(found, derivative(textbook, y, z), rtol=1e-9, atol=1e-12)


def test_curvature_at_zero_and_in_the_tails():
    weighted = FUNCTIONS["weighted loss"][1]
    found = hessian(weighted, tf.constant([1.0, 0, 0]), tf.constant([0.0, 0, 20]))
    assert_close(tf.linalg.diag_part(found), [0.75, 0.25, 2.0611536e-9])
    found = hessian(nn.sparse_softmax_cross_entropy_with_logits, 0, tf.constant([20.0, 0]))
    assert_close(found / 2.0611536e-9, [[1, -1], [-1, 1]])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sparse loss", "softmax loss", "sigmoid loss"])
def test_a_masked_class_keeps_second_derivatives_finite_through_a_function(name):
    kind, function, _ = FUNCTIONS[name]
    y = tf.constant([0]) if kind == "sparse" else tf.constant([[1.0, 0, 0]])
    z = tf.constant([[2, -float("inf"), 0.5]])
    found = hessian(tf.function(function), y, z)
    assert_close(found, hessian(function, y, z), atol=1e-7)
    assert tf.reduce_all(tf.math.is_finite(found))
