import inspect
from functools import partial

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
    modes,
    random_batch,
    seeds,
    with_gradients,
)
from tflogreg import losses

KINDS = {
    "sigmoid_cross_entropy": "binary",
    "softmax_cross_entropy": "dense",
    "sparse_softmax_cross_entropy": "sparse",
    "hinge_loss": "binary",
}
v1 = tf.compat.v1.losses


@pytest.mark.parametrize("name", KINDS)
def test_signature(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (losses, v1))
    assert list(ours) == list(theirs)
    assert ours["reduction"].default == theirs["reduction"].default


@pytest.mark.parametrize("name", KINDS)
@modes("eager", "function", "unknown rank", "xla")
@settings(max_examples=5)
@given(
    seed=seeds,
    reduction=st.sampled_from(v1.Reduction.all()),
    weight_shape=st.sampled_from([(), (3, 1), (1, 2), (3, 2)]),
    smoothing=st.sampled_from([0, 0.2]),
)
def test_against_tensorflow(name, mode, seed, reduction, weight_shape, smoothing):
    shape = (3, 2) if KINDS[name] == "binary" else (3, 2, 4)
    labels, logits = random_batch(KINDS[name], shape, seed)
    labels = tf.round(labels) if name == "hinge_loss" else labels
    weights = np.random.default_rng(seed).choice(np.float32([0, 0.5, 2]), weight_shape)
    options = {"reduction": reduction}
    if name in ("sigmoid_cross_entropy", "softmax_cross_entropy"):
        options["label_smoothing"] = smoothing
    ours, theirs = (with_gradients(partial(getattr(m, name), **options)) for m in (losses, v1))
    assert_same(MODES[mode](ours)(labels, logits, weights), theirs(labels, logits, weights))


@pytest.mark.parametrize(
    ("reduction", "divisor"),
    [("sum", 1), ("mean", 5), (losses.Reduction.SUM_BY_NONZERO_WEIGHTS, 2)],
)
def test_divisors(reduction, divisor):
    loss = losses.sigmoid_cross_entropy([1, 0, 1], [0, 0, -INF], [2, 3, 0], reduction=reduction)
    assert_close(loss, 5 * np.log(2) / divisor)


def test_float64_is_kept():
    one, z = np.ones(1), np.array([0.3])
    assert_close(losses.sigmoid_cross_entropy(one, z, 0.1), 0.055435524446852712, rtol=1e-14)
    assert_close(losses.hinge_loss(one, z), 0.7, rtol=1e-14)


def test_sparse_labels_and_weights_may_be_columns():
    loss = losses.sparse_softmax_cross_entropy([[0], [9]], tf.zeros((2, 2)), [[1.0], [0]])
    assert_close(loss, np.log(2))


@main_modes
def test_hinge_labels_are_checked(mode):
    assert_refused(mode, losses.hinge_loss, [-1.0], [0.0], match="0 or 1")


def test_bad_weights_and_reduction():
    with pytest.raises(ValueError, match="rank of the losses"):
        losses.sigmoid_cross_entropy(tf.ones((2, 2)), tf.ones((2, 2)), [1.0, 2.0])
    with pytest.raises(ValueError, match="weighted_sum"):
        losses.sigmoid_cross_entropy([1.0], [1.0], reduction="total")


def test_the_hinge_is_flat_at_its_kink():
    def gradient(module):
        logits = tf.Variable([1.0, -1.0, 0.5])
        with tf.GradientTape() as tape:
            loss = module.hinge_loss([1.0, 0, 1], logits)
        return tape.gradient(loss, logits)

    assert_same(gradient(losses), gradient(tf.compat.v1.losses))


def test_a_session_runs_the_value_checks():
    assert_refused("session", losses.sparse_softmax_cross_entropy, [3], [[0.0, 0]], match="whole")
