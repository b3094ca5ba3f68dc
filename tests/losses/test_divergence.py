"""The KL divergence, against Keras and mpmath."""

import keras
import mpmath
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import (
    INF,
    MODES,
    assert_close,
    assert_refused,
    assert_same,
    main_modes,
    random_batch,
    seeds,
    value_and_gradient,
    with_gradients,
)
from tflogreg import losses


@main_modes
@settings(max_examples=4)
@given(seed=seeds, reduction=st.sampled_from(["mean", "sum", None]), one_hot=st.booleans())
def test_probabilities_against_keras(mode, seed, reduction, one_hot):
    p, q = (random_batch("dense", (3, 2, 4), seed + i)[0] for i in range(2))
    args = tf.one_hot(tf.argmax(p, -1), 4) if one_hot else p, q, p[..., 0]
    ours, theirs = (m.KLDivergence(reduction) for m in (losses, keras.losses))
    wrt = (1, 2) if one_hot else (0, 1, 2)
    assert_same(MODES[mode](with_gradients(ours, wrt))(*args), with_gradients(theirs, wrt)(*args))


@main_modes
@settings(max_examples=4)
@given(seed=seeds, temperature=st.sampled_from([1.0, 0.7, 4.0]))
def test_logits_against_keras(mode, seed, temperature):
    args = [random_batch("dense", (3, 4), seed + i)[1] / 2 for i in range(2)]

    def theirs(*logits):
        return keras.losses.kl_divergence(*(tf.nn.softmax(x / temperature) for x in logits))

    def ours(*logits):
        return losses.kl_divergence(*logits, from_logits=True, temperature=temperature)

    found = MODES[mode](with_gradients(ours, (0, 1)))(*args)
    assert_same(found, with_gradients(theirs, (0, 1))(*args))


@pytest.mark.parametrize(
    ("mode", "dtype", "rtol"), [("xla", "float32", 1e-5), ("eager", "float64", 1e-12)]
)
def test_tails_against_mpmath(mode, dtype, rtol):
    teacher = np.array([[20, 0, 1], [0, 60, 3], [1, 2, 0], [1e4, 0, -5], [-40, 0, 1]], dtype)
    student = np.array([[21, 0, 1], [0, 30, 3], [1, 2.25, 0], [0, 1e4, 0], [-70, 0.5, 1]], dtype)

    def exact(*rows):
        p, q = (
            [mpmath.exp(float(z)) / sum(mpmath.exp(float(x)) for x in row) for z in row]
            for row in rows
        )
        return [sum(a * mpmath.log(a / b) for a, b in zip(p, q, strict=True)), *np.subtract(q, p)]

    with mpmath.workdps(60):
        expected = np.array(list(map(exact, teacher, student, strict=True)), float)
    loss = losses.KLDivergence(None, dtype=dtype, from_logits=True)
    found = MODES[mode](value_and_gradient(loss))(teacher, student)
    assert_close(found, (expected[:, 0], expected[:, 1:]), rtol)


def test_half_precision_is_taken_from_the_logits():
    teacher, student = tf.constant([[10, 0, 2]], tf.float16), tf.constant([[18, 0, 2]], tf.float16)
    assert_close(losses.KLDivergence(from_logits=True)(teacher, student), 0.002665, rtol=2e-4)
    probabilities = map(keras.activations.softmax, (teacher, student))
    assert_close(losses.KLDivergence()(*probabilities), 0.002665, rtol=2e-4)


@main_modes
def test_masked_classes(mode):
    loss = losses.KLDivergence(None, from_logits=True, temperature=2.0)
    teacher, student = (
        [[0, -INF, 0], [0, -INF, 0], [0, 0, 0]],
        [[0, -INF, 0], [0, 0, 0], [0, -INF, 0]],
    )
    value, gradient = MODES[mode](value_and_gradient(loss))(
        np.float32(teacher), np.float32(student)
    )
    assert_close(value, [0, np.log(1.5), INF])
    assert_close(12 * gradient, [[0, 0, 0], [-1, 2, -1], [1, -2, 1]])


def test_a_temperature_may_be_a_variable():
    temperature, logits = tf.Variable(1.0), random_batch("dense", (2, 4))[1]
    loss = tf.function(losses.KLDivergence(from_logits=True, temperature=temperature))
    loss(logits[:1], logits[1:])
    temperature.assign(2.0)
    expected = losses.KLDivergence(from_logits=True)(logits[:1] / 2, logits[1:] / 2)
    assert_close(loss(logits[:1], logits[1:]), expected)


def test_mistakes_are_named():
    assert_refused("eager", losses.KLDivergence(), [[0.5, 0.5]], [[2.0, -1]], match="from_logits")
    with pytest.raises(ValueError, match="needs `from_logits=True`"):
        losses.KLDivergence(temperature=2)
    with pytest.raises(ValueError, match="above 0"):
        losses.KLDivergence(from_logits=True, temperature=0)
