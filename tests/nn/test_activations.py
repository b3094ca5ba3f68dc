from functools import partial

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from hypothesis import given

from tests.harness import (
    INF,
    MODES,
    assert_close,
    assert_refused,
    assert_same,
    every_mode,
    main_modes,
    random_batch,
    seeds,
    value_and_gradient,
    with_gradients,
)
from tflogreg import nn


@every_mode
@pytest.mark.parametrize(
    ("name", "options"),
    [("sigmoid", {}), ("softmax", {}), ("softmax", {"axis": 0}), ("log_softmax", {"axis": -2})],
)
def test_against_tensorflow(name, options, mode):
    logits = random_batch("dense", (2, 3, 4))[1]
    ours = MODES[mode](with_gradients(partial(getattr(nn, name), **options), (0,)))(logits)
    assert_same(ours, with_gradients(partial(getattr(tf.nn, name), **options), (0,))(logits))


def test_infinite_logits():
    logits = [[INF, 0.0], [0, -INF], [-INF, -INF]]
    assert_close(nn.softmax(logits), [[1, 0], [1, 0], [0, 0]])
    assert_close(nn.log_softmax(logits), [[0, -INF], [0, -INF], [-INF, -INF]])


def test_an_axis_out_of_range_is_refused():
    with pytest.raises(tf.errors.InvalidArgumentError, match="axis=2"):
        nn.softmax([[1.0, 2.0]], axis=2)


@given(seed=seeds)
def test_information_against_scipy(seed):
    p, q = (random_batch("dense", (3, 4), seed + i, "float64")[0] for i in range(2))
    assert_close(nn.entropy(p), scipy.stats.entropy(p, axis=-1), 1e-12)
    assert_close(nn.kl_divergence(p, q), scipy.stats.entropy(p, q, axis=-1), 1e-10)
    assert_close(nn.cross_entropy(p, q), nn.entropy(p) + nn.kl_divergence(p, q), 1e-12)
    assert_close(nn.cross_entropy(p[0], q)[1], nn.cross_entropy(p[0], q[1]), 1e-12)
    assert_close(nn.entropy(tf.transpose(p), axis=0), nn.entropy(p), 1e-12)


@main_modes
@pytest.mark.parametrize("function", [nn.cross_entropy, nn.kl_divergence])
def test_information_at_zero(function, mode):
    p, q = [[1.0, 0], [0.5, 0.5]], [[1.0, 0], [1, 0]]
    value, gradient = MODES[mode](value_and_gradient(function))(p, q)
    assert_close(value, [0, INF])
    assert_close(gradient[0], [-1, 0])
    assert_refused(mode, function, [0.5, 0.5], [-3.0, 2], match="`q` must hold probabilities")


def test_distributions_need_the_same_outcomes():
    with pytest.raises(ValueError, match="same number of outcomes"):
        nn.kl_divergence(np.ones((3, 1)), np.full((3, 2), 0.5))


def test_ragged_inputs():
    z = tf.ragged.constant([[1.0, 2], [], [3.0]])
    for name, *args in [
        ("sigmoid", z),
        ("softmax", z),
        ("sigmoid_cross_entropy_with_logits", z / 3, z),
    ]:
        ours, theirs = (getattr(module, name)(*args) for module in (nn, tf.nn))
        assert ours.row_lengths().numpy().tolist() == [2, 0, 1]
        assert_same(ours.values, theirs.values)
    with pytest.raises(ValueError, match="flat_values"):
        nn.log_softmax(z)


def test_a_list_of_arrays_keeps_their_dtype():
    assert nn.softmax([np.zeros(2), np.ones(2)]).dtype == tf.float64


def test_a_scalar_has_no_axis():
    with pytest.raises(ValueError, match="axis"):
        nn.softmax(1.0)


def test_a_softmax_converts_to_lite():
    function = tf.function(nn.softmax).get_concrete_function(tf.TensorSpec([None, 100]))
    assert tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module()).convert()


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("shape", [(1, 128, 128, 5), (1, 127, 127, 5), (None, 50)])
def test_an_exported_activation_holds_nothing_that_converters_refuse(name, shape):
    function = tf.function(getattr(nn, name)).get_concrete_function(tf.TensorSpec(shape))
    graph = function.graph.as_graph_def()
    ops = {node.op for inner in graph.library.function for node in inner.node_def}
    assert ops and not any(op.startswith("Xla") or "While" in op for op in ops)
