"""The focal losses, against Keras where it is right and against mpmath in the tails."""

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
    assert_same,
    modes,
    random_batch,
    seeds,
    value_and_gradient,
    with_gradients,
)
from tflogreg import losses

Binary, Dense = losses.BinaryFocalCrossentropy, losses.CategoricalFocalCrossentropy
Sparse = losses.SparseCategoricalFocalCrossentropy


@pytest.mark.parametrize("kind", ["binary", "dense", "sparse"])
@modes("eager", "xla")
@settings(max_examples=6)
@given(
    seed=seeds,
    gamma=st.sampled_from([0.0, 0.5, 2.0, 3.5]),
    alpha=st.sampled_from([0.25, [0.1, 0.5, 0.9, 0.3]]),
    from_logits=st.booleans(),
    smoothing=st.sampled_from([0.0, 0.2]),
    reduction=st.sampled_from(["mean", "sum", None]),
)
def test_against_keras(kind, mode, seed, gamma, alpha, from_logits, smoothing, reduction):
    labels, logits = random_batch(kind, (3, 2, 4), seed)
    activation = tf.sigmoid if kind == "binary" else tf.nn.softmax
    y_pred = logits / 2 if from_logits else tf.constant(activation(logits / 2).numpy())
    args = labels, y_pred, random_batch("binary", (3, 2), seed)[0]
    options = {"gamma": gamma, "from_logits": from_logits, "reduction": reduction}
    options["alpha"] = np.float32(alpha) if isinstance(alpha, list) else alpha
    if kind == "sparse":
        ours, theirs = Sparse(**options), keras.losses.SparseCategoricalFocalCrossentropy(**options)
    else:
        options["label_smoothing"] = smoothing
        if kind == "binary":
            options["apply_class_balancing"] = bool(seed % 2)
        ours = (Binary if kind == "binary" else Dense)(**options)
        theirs = getattr(keras.losses, type(ours).__name__)(**options)
    wrt = (1,) if kind == "sparse" else (0, 1)
    assert_same(MODES[mode](with_gradients(ours, wrt))(*args), with_gradients(theirs, wrt)(*args))


@pytest.mark.parametrize("gamma", [0.1, 0.5, 2.0, 5.0])
@pytest.mark.parametrize(
    ("mode", "dtype", "rtol"), [("xla", "float32", 1e-5), ("eager", "float64", 1e-12)]
)
def test_tails_against_mpmath(gamma, mode, dtype, rtol):
    sizes = np.geomspace(1e-6, 1e4, 31)
    z = np.concatenate([sizes, -sizes]).astype(dtype)

    def exact(z):
        miss, surprise = 1 / (1 + mpmath.exp(z)), mpmath.log1p(mpmath.exp(-z))
        return miss**gamma * surprise, -(miss**gamma) * (miss + gamma * (1 - miss) * surprise)

    with mpmath.workdps(40):
        expected = np.array([exact(mpmath.mpf(float(x))) for x in z], float).T
    options = {"gamma": gamma, "from_logits": True, "reduction": None, "dtype": dtype}
    pairs = np.stack([z, 0 * z], 1)
    for loss, labels, logits in [
        (Binary(**options), np.ones((len(z), 1), dtype), z[:, None]),
        (Dense(1.0, **options), np.eye(2, dtype=dtype)[[0] * len(z)], pairs),
        (Sparse(1.0, **options), np.zeros(len(z), int), pairs),
    ]:
        value, gradient = MODES[mode](value_and_gradient(loss))(labels, logits)
        assert_close((value, gradient[:, 0]), expected, rtol, atol=np.finfo(dtype).tiny)


def test_a_gamma_under_one_has_a_finite_gradient():
    loss = value_and_gradient(Binary(gamma=0.5, from_logits=True))
    assert_close(loss(tf.ones((1, 1)), tf.constant([[25.0]]))[1], [[-7.7633325e-17]])


def test_a_confident_mistake_keeps_its_gradient():
    loss = value_and_gradient(Dense(1.0, from_logits=True))
    assert_close(loss(tf.constant([[1.0, 0]]), tf.constant([[-100.0, 0]])), (100, [[-1, 1]]))


@pytest.mark.parametrize("gamma", [0.0, 0.5, 2.0])
def test_infinite_logits(gamma):
    def run(loss, labels, logits):
        loss = loss(gamma=gamma, alpha=1.0, from_logits=True, reduction=None)
        return MODES["eager"](value_and_gradient(loss))(labels, logits)

    assert_close(run(Binary, [[1.0], [0]], [[INF], [INF]]), ([0, INF], [[0], [1]]))
    expected = [0, INF], [[0, 0], [1, -1]]
    assert_close(run(Sparse, [0, 1], [[1, -INF], [1, -INF]]), expected)
    assert_close(run(Dense, [[1.0, 0], [0, 1]], [[1, -INF], [1, -INF]]), expected)


def test_ignored_and_invalid_labels():
    logits = random_batch("sparse", (3, 4))[1]
    loss = Sparse([1.0, 2, 3, 0], from_logits=True, ignore_class=-1)
    assert_close(loss([2, 1, -1], logits), loss([2, 1], logits[:2]))
    with pytest.raises(ValueError, match="whole numbers"):
        loss([2, 1, 4], logits)
    with pytest.raises(ValueError, match="one number for each of the 4 classes"):
        Dense([1.0, 2.0], from_logits=True)(tf.eye(3, 4), logits)
