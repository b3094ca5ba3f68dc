"""The Keras losses against keras.losses, where it is right."""

import keras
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
    modes,
    random_batch,
    seeds,
    with_gradients,
)
from tflogreg import losses

KINDS = {
    "BinaryCrossentropy": "binary",
    "CategoricalCrossentropy": "dense",
    "SparseCategoricalCrossentropy": "sparse",
}
FUNCTIONS = {
    "binary_crossentropy": "binary",
    "categorical_crossentropy": "dense",
    "sparse_categorical_crossentropy": "sparse",
}
reductions = st.sampled_from(
    ["sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", None]
)
shapes = st.lists(st.integers(2, 4), min_size=2, max_size=3).map(tuple)


def predictions(kind, logits, from_logits):
    if from_logits:
        return logits
    return tf.sigmoid(logits / 2) if kind == "binary" else tf.nn.softmax(logits / 2)


@every_mode
@pytest.mark.parametrize("name", KINDS)
@settings(max_examples=6)
@given(
    shape=shapes,
    seed=seeds,
    from_logits=st.booleans(),
    smoothing=st.sampled_from([0.0, 0.2]),
    reduction=reductions,
    dtype=st.sampled_from(["float32", "float64"]),
    weighted=st.booleans(),
)
def test_values_and_gradients(
    name, mode, shape, seed, from_logits, smoothing, reduction, dtype, weighted
):
    labels, logits = random_batch(KINDS[name], shape, seed, dtype)
    args = [labels, predictions(KINDS[name], logits, from_logits)]
    if weighted:
        args.append(random_batch("binary", shape[:-1], seed + 1, dtype)[0])
    options = {"label_smoothing": smoothing, "reduction": reduction, "dtype": dtype}
    if name.startswith("Sparse"):
        options["ignore_class"] = [None, 1][seed % 2]
        # For probabilities, Keras's smoothed gradient differs along (1, …, 1) alone.
        if not from_logits:
            del options["label_smoothing"]
    ours, theirs = (getattr(m, name)(from_logits, **options) for m in (losses, keras.losses))
    wrt = (1, 2) if weighted else (1,)
    assert_same(MODES[mode](with_gradients(ours, wrt))(*args), with_gradients(theirs, wrt)(*args))


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("from_logits", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions(name, from_logits, dtype):
    labels, logits = random_batch(FUNCTIONS[name], (2, 3, 4), dtype=dtype)
    args = labels, predictions(FUNCTIONS[name], logits, from_logits), from_logits
    ours, theirs = (getattr(m, name)(*args, label_smoothing=0.1) for m in (losses, keras.losses))
    assert_same(ours, theirs)


@pytest.mark.parametrize("name", ["Hinge", "SquaredHinge"])
@modes("eager", "unknown rank", "xla")
@pytest.mark.parametrize("negative", [0.0, -1.0])
def test_hinges(name, mode, negative):
    soft, scores = random_batch("binary", (5, 3))
    args = tf.where(soft > 0.5, 1.0, negative), scores, soft[:, 0]
    ours, theirs = (with_gradients(getattr(m, name)()) for m in (losses, keras.losses))
    assert_same(MODES[mode](ours)(*args), theirs(*args))


@pytest.mark.parametrize(
    ("name", "axis"),
    [("BinaryCrossentropy", 0), ("BinaryCrossentropy", (1, 2)), ("CategoricalCrossentropy", 1)],
)
@pytest.mark.parametrize("from_logits", [True, False])
def test_axis(name, axis, from_logits):
    labels, logits = random_batch("binary", (2, 3, 4))
    args = labels, logits if from_logits else tf.sigmoid(logits)
    ours, theirs = (
        getattr(m, name)(from_logits, axis=axis, reduction=None) for m in (losses, keras.losses)
    )
    assert_same(ours(*args), theirs(*args))


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("reduction", ["mean", "mean_with_sample_weight", "sum", None])
@pytest.mark.parametrize("weight_shape", [(), (2, 1), (2, 3, 1)])
def test_keras_masks(name, reduction, weight_shape):
    labels, logits = random_batch(KINDS[name], (2, 3, 4))
    logits._keras_mask = tf.constant([[True, True, False], [True, False, False]])
    args = labels, logits, random_batch("binary", weight_shape)[0]
    ours, theirs = (getattr(m, name)(True, reduction=reduction) for m in (losses, keras.losses))
    assert_same(ours(*args), theirs(*args))


def test_the_sparse_function_masks_what_it_ignores():
    values = losses.sparse_categorical_crossentropy([0, 9], tf.zeros((2, 2)), True, ignore_class=9)
    assert_close(values, [np.log(2), 0])
    assert values._keras_mask.numpy().tolist() == [True, False]


def test_pos_weight():
    labels, logits = random_batch("binary", (3, 2))
    expected = tf.reduce_mean(
        tf.nn.weighted_cross_entropy_with_logits(labels, logits, np.float32([3, 0.5]))
    )
    assert_same(losses.BinaryCrossentropy(True, pos_weight=[3, 0.5])(labels, logits), expected)
    assert_same(
        losses.BinaryCrossentropy(pos_weight=[3, 0.5])(labels, tf.sigmoid(logits)), expected
    )


def test_a_subclass_can_change_call():
    class Doubled(losses.SparseCategoricalCrossentropy):
        def call(self, y_true, y_pred):
            return 2 * super().call(y_true, y_pred)

    assert_close(Doubled(from_logits=True)([0, 1], np.zeros((2, 2))), 2 * np.log(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_smoothing": 1.5}, "label_smoothing"),
        ({"reduction": "average"}, "reduction"),
        ({"pos_weight": [1, -1]}, "pos_weight"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        losses.BinaryCrossentropy(**options)
