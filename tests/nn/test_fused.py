from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.harness import MODES, NAN, assert_close, assert_refused, main_modes, with_gradients
from tflogreg import nn
from tflogreg.kernels import linear


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(linear, "_LOGITS", 1)
    monkeypatch.setattr(linear, "_MIN_ROWS", 4)


def problem(leading, dtype="float32"):
    random = np.random.default_rng(0)
    floats = [random.standard_normal(shape) for shape in ((*leading, 5), (5, 7), (7,))]
    floats.append(random.uniform(size=leading))
    return tf.constant(random.integers(7, size=leading)), *(tf.cast(x, dtype) for x in floats)


def unfused(labels, features, kernel, bias, weights, **options):
    logits = tf.tensordot(features, kernel, 1) + bias
    loss = keras.losses.SparseCategoricalCrossentropy(True, dtype=kernel.dtype.name, **options)
    return loss(labels, logits, weights)


@pytest.mark.parametrize(
    ("mode", "leading", "options"),
    [
        ("eager", (3,), {}),
        ("eager", (8,), {"reduction": "sum"}),
        ("eager", (3, 5), {"ignore_class": 2, "label_smoothing": 0.1}),
        ("function", (9,), {"ignore_class": 2}),
        ("function", (8,), {"label_smoothing": 0.1}),
        ("unknown lengths", (3, 5), {}),
        ("xla", (3, 5), {"ignore_class": 2}),
    ],
)
def test_matches_dense_and_keras(mode, leading, options):
    args = problem(leading, "float64")
    ours = with_gradients(partial(nn.linear_softmax_cross_entropy, **options), (1, 2, 3, 4))
    expected = with_gradients(partial(unfused, **options), (1, 2, 3, 4))(*args)
    assert_close(MODES[mode](ours)(*args), expected, rtol=1e-7, atol=1e-12)


def test_a_graph_differentiated_after_tracing():
    args = problem((9,))
    found = with_gradients(tf.function(nn.linear_softmax_cross_entropy), (1, 2, 3))(*args)
    assert_close(found, with_gradients(unfused, (1, 2, 3))(*args), atol=1e-6)


def test_second_derivatives_are_refused():
    def squared_gradient(*args):
        return tf.reduce_sum(with_gradients(nn.linear_softmax_cross_entropy, (2,))(*args)[1] ** 2)

    with pytest.raises(NotImplementedError, match="second derivatives"):
        with_gradients(squared_gradient)(*problem((6,)))


def test_half_precision_features_and_no_bias():
    labels, features, kernel, bias, _ = problem((6,))
    half = tf.cast(features, tf.bfloat16)
    loss, gradient = with_gradients(nn.linear_softmax_cross_entropy)(labels, half, kernel)
    assert (loss.dtype, gradient.dtype) == (tf.float32, tf.bfloat16)
    assert_close(loss, unfused(labels, tf.cast(half, tf.float32), kernel, 0 * bias, None))


def test_no_rows():
    loss, gradient = with_gradients(nn.linear_softmax_cross_entropy, (2,))(*problem((0,)))
    assert_close((loss, gradient), (0, np.zeros((5, 7))))


def test_an_ignored_row_may_hold_anything():
    labels, features, kernel, bias, _ = problem((5,))
    function = with_gradients(partial(nn.linear_softmax_cross_entropy, ignore_class=-100), (2, 3))
    padded = tf.concat([labels, [-100]], 0), tf.concat([features, [[NAN] * 5]], 0)
    assert_close(function(*padded, kernel, bias), function(labels, features, kernel, bias), 1e-4)


@main_modes
def test_an_invalid_label(mode):
    _, features, kernel, *_ = problem((2,))
    assert_refused(mode, nn.linear_softmax_cross_entropy, [0, 7], features, kernel, match="0, 7")


def test_bad_arguments():
    labels, features, kernel, *_ = problem((2,))
    with pytest.raises(ValueError, match=r"\(inputs, classes\)"):
        nn.linear_softmax_cross_entropy(labels, features, tf.transpose(kernel))
    with pytest.raises(ValueError, match=r"\['mean', 'sum'\]"):
        nn.linear_softmax_cross_entropy(labels, features, kernel, reduction="none")
