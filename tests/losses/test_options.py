"""The arguments that Keras's losses don't have: `class_weight`, binary `ignore_class`, `z_loss`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.harness import (
    INF,
    MODES,
    NAN,
    assert_close,
    assert_same,
    main_modes,
    random_batch,
    value_and_gradient,
    with_gradients,
)
from tflogreg import nn
from tflogreg.losses import BinaryCrossentropy as Binary
from tflogreg.losses import CategoricalCrossentropy as Categorical
from tflogreg.losses import SparseCategoricalCrossentropy as Sparse


@pytest.mark.parametrize("shape", [(6, 3), (2, 4, 5, 3)])
@pytest.mark.parametrize("reduction", ["mean", "mean_with_sample_weight", "sum", None])
@pytest.mark.parametrize("class_weight", [[0.5, 1, 0], {0: 0.5, 2: 0}])
def test_class_weights_equal_sample_weights(shape, reduction, class_weight):
    labels, logits = random_batch("sparse", shape)
    own = random_batch("binary", shape[:-1])[0]
    weights = own * tf.gather([0.5, 1, 0], labels)
    theirs = keras.losses.SparseCategoricalCrossentropy(True, reduction=reduction)
    expected = with_gradients(theirs)(labels, logits, weights)
    for loss, y in [(Sparse, labels), (Categorical, tf.one_hot(labels, 3))]:
        ours = loss(True, reduction=reduction, class_weight=class_weight)
        assert_same(with_gradients(ours)(y, logits, own), expected)
        assert_same(loss.from_config(ours.get_config())(y, logits, own), expected[0])


def test_class_weights_with_another_axis_and_ignored_labels():
    labels, logits = np.array([[0, 255, 2]]), random_batch("sparse", (1, 3, 3))[1]
    found = Sparse(True, 255, axis=1, class_weight=[2, 3, 4])(labels, np.moveaxis(logits, -1, 1))
    assert_close(found, Sparse(True, 255)(labels, logits, [[2, 9, 4]]))


def test_bad_class_weights():
    for class_weight in ([1, 2], {3: 1.0}):
        with pytest.raises(ValueError, match="one number for each of the 3 classes"):
            Sparse(True, class_weight=class_weight)([0], tf.zeros((1, 3)))
    with pytest.raises(ValueError, match="whole numbers"):
        Sparse(True, class_weight=[1, 1, 0])([7], tf.zeros((1, 3)))
    with pytest.raises(ValueError, match="not negative"):
        Categorical(class_weight=[1, -1])


@main_modes
@pytest.mark.parametrize("weights", [None, [2.0, 1, 5], [[2.0, 2], [1, 1], [5, 5]]])
@pytest.mark.parametrize("reduction", ["mean", "mean_with_sample_weight", "sum"])
def test_ignored_binary_labels(mode, weights, reduction):
    labels, logits = [[1.0, 255], [0, 1], [255, 255]], [[0.5, NAN], [1, 2], [INF, 0]]
    loss = Binary(True, reduction=reduction, ignore_class=255)
    value, gradient = MODES[mode](value_and_gradient(loss))(
        labels, logits, *[weights] * bool(weights)
    )
    counts = np.array([2 if weights else 1, 1, 1])
    total = counts @ np.logaddexp(0, [-0.5, 1, -2])
    divisor = {"mean": 3, "mean_with_sample_weight": counts.sum(), "sum": 2}[reduction]
    assert_close(value, total / divisor)
    np.testing.assert_array_equal(gradient != 0, np.not_equal(labels, 255))


@main_modes
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_z_loss(mode, smoothing):
    def textbook(labels, logits):
        one_hot = tf.one_hot(labels, 4, dtype=tf.float64) * (1 - smoothing) + smoothing / 4
        each = tf.nn.softmax_cross_entropy_with_logits(one_hot, logits)
        return tf.reduce_mean(each + 0.1 * tf.reduce_logsumexp(logits, -1) ** 2)

    def second(loss):
        return with_gradients(lambda *batch: with_gradients(loss)(*batch)[1])

    batch = random_batch("sparse", (3, 4), dtype="float64")
    ours = Sparse(True, label_smoothing=smoothing, z_loss=0.1, dtype="float64")
    assert_same(MODES[mode](with_gradients(ours))(*batch), with_gradients(textbook)(*batch))
    if mode == "eager":
        assert_same(second(ours)(*batch), second(textbook)(*batch))


def test_z_loss_needs_logits():
    loss, logits = Sparse(z_loss=0.1), tf.constant([[2, -INF, 0.5]])
    assert_close(loss([0], nn.softmax(logits)), 0.20141328 + 0.1 * 2.20141328**2)
    with pytest.raises(ValueError, match="from_logits=True"):
        loss([0], [[0.5, 0.5]])
