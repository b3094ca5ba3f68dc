"""The cross-entropies against tf.nn, where it is right."""

import inspect
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import (
    MODES,
    assert_close,
    assert_same,
    every_mode,
    random_batch,
    seeds,
    value_and_gradient,
    with_gradients,
)
from tflogreg import nn

NAMES = {
    "binary": "sigmoid_cross_entropy_with_logits",
    "dense": "softmax_cross_entropy_with_logits",
    "sparse": "sparse_softmax_cross_entropy_with_logits",
}
every_kind = pytest.mark.parametrize("kind", NAMES)
shapes = st.lists(st.integers(1, 4), min_size=1, max_size=4).map(tuple)
dtypes = st.sampled_from(["float32", "float64", "float16", "bfloat16"])


def in_float32(function):
    """TensorFlow's answer without its rounding in half precision."""

    def run(*args):
        wide = [tf.cast(a, "float32") if a.dtype.size == 2 else a for a in args]
        return tf.cast(function(*wide), args[1].dtype)

    return run


@pytest.mark.parametrize(
    "name",
    [*NAMES.values(), "weighted_cross_entropy_with_logits", "sigmoid", "softmax", "log_softmax"],
)
def test_signature(name):
    def parameters(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(getattr(nn, name)) == parameters(getattr(tf.nn, name))


@every_kind
@every_mode
@settings(max_examples=5)
@given(shape=shapes, dtype=dtypes, seed=seeds)
def test_values_and_gradients(kind, mode, shape, dtype, seed):
    batch = random_batch(kind, shape, seed, dtype)
    wrt = (1,) if kind == "sparse" else (0, 1)
    ours = MODES[mode](with_gradients(getattr(nn, NAMES[kind]), wrt))(*batch)
    assert_same(ours, with_gradients(in_float32(getattr(tf.nn, NAMES[kind])), wrt)(*batch))


@every_mode
@pytest.mark.parametrize("weight_shape", [(), (4,), (3, 1), (2, 3, 4)])
def test_pos_weight_broadcasts_and_gets_a_gradient(mode, weight_shape):
    args = *random_batch("binary", (3, 4)), 4 * random_batch("binary", weight_shape, 1)[0]
    ours = MODES[mode](with_gradients(nn.weighted_cross_entropy_with_logits, (0, 1, 2)))(*args)
    assert_same(ours, with_gradients(tf.nn.weighted_cross_entropy_with_logits, (0, 1, 2))(*args))


@every_mode
@pytest.mark.parametrize("axis", [0, 1, -2])
def test_axis_equals_a_transpose(mode, axis):
    labels, logits = random_batch("dense", (2, 3, 4))
    moved = [np.moveaxis(x, -1, axis) for x in (labels, logits)]
    ours = MODES[mode](partial(nn.softmax_cross_entropy_with_logits, axis=axis))(*moved)
    assert_same(ours, tf.nn.softmax_cross_entropy_with_logits(labels, logits))
    assert_same(nn.softmax_cross_entropy_with_logits_v2(*moved, dim=axis), ours)


@every_mode
@pytest.mark.parametrize("label_shape", [(4,), (1, 4)])
def test_one_row_of_labels_serves_all(mode, label_shape):
    batch = random_batch("dense", label_shape)[0], random_batch("dense", (3, 4))[1]
    ours = MODES[mode](nn.softmax_cross_entropy_with_logits)(*batch)
    assert_same(ours, tf.nn.softmax_cross_entropy_with_logits(*batch))


@every_kind
@every_mode
def test_empty_batch(kind, mode):
    batch = random_batch(kind, (2, 0, 3))
    value, gradient = MODES[mode](value_and_gradient(getattr(nn, NAMES[kind])))(*batch)
    assert value.shape == getattr(tf.nn, NAMES[kind])(*batch).shape
    assert gradient.shape == (2, 0, 3)


@every_kind
def test_static_shape_is_kept(kind):
    labels = tf.TensorSpec(
        [None, 5] if kind == "sparse" else [None, 5, 3], random_batch(kind, [3])[0].dtype
    )
    specs = labels, tf.TensorSpec([None, 5, 3])
    ours = tf.function(getattr(nn, NAMES[kind])).get_concrete_function(*specs)
    assert ours.output_shapes.as_list() == ([None, 5, 3] if kind == "binary" else [None, 5])


def test_scalars_lists_and_variables():
    assert_same(nn.sigmoid_cross_entropy_with_logits(1.0, 0.3), tf.nn.softplus(-0.3))
    exact = nn.sigmoid_cross_entropy_with_logits([0.1], np.array([0.3]))
    assert_close(exact, [np.logaddexp(0, 0.3) - 0.03], rtol=1e-14)
    logits = tf.Variable([[0.0, 0.0]])
    with tf.GradientTape() as tape:
        loss = nn.sparse_softmax_cross_entropy_with_logits([1], logits)
    assert_close(tape.gradient(loss, logits), [[0.5, -0.5]])


@every_kind
def test_missing_and_integer_logits_are_refused(kind):
    with pytest.raises(ValueError, match="`logits` must be given"):
        getattr(nn, NAMES[kind])([1], None)
    with pytest.raises(TypeError, match="must be floats"):
        getattr(nn, NAMES[kind])([1], np.array([1]))


@given(seed=seeds, shift=st.floats(-1e3, 1e3))
def test_identities(seed, shift):
    labels, z = random_batch("sparse", (5, 2), seed, "float64")
    sparse, sigmoid = (getattr(nn, NAMES[kind]) for kind in ("sparse", "binary"))
    loss, gradient = value_and_gradient(sparse)(labels, z)
    difference = z[:, 1] - z[:, 0]
    assert_close(sparse(labels, z + shift), loss, 1e-10)
    assert_close(nn.softmax(z + shift), nn.softmax(z), 1e-10)
    assert_close(nn.softmax(z)[:, 1], nn.sigmoid(difference), 1e-12)
    assert_close(sigmoid(labels, difference), loss, 1e-12)
    assert_close(nn.logistic_loss(2 * labels - 1, difference), loss, 1e-12)
    assert_close(gradient, nn.softmax(z) - np.eye(2)[labels], atol=1e-15)


@every_kind
@given(seed=seeds, share=st.floats(0, 1))
def test_convexity(kind, seed, share):
    labels, a = random_batch(kind, (4, 3), seed, "float64")
    b = random_batch(kind, (4, 3), seed + 1, "float64")[1]
    loss = partial(getattr(nn, NAMES[kind]), labels)
    chord = share * loss(a) + (1 - share) * loss(b)
    assert np.all(loss(share * a + (1 - share) * b) <= chord + 1e-12)
