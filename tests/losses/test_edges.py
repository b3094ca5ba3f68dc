"""The inputs on which keras.losses fails, or is silently wrong."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.harness import (
    INF,
    MODES,
    NAN,
    assert_close,
    assert_refused,
    every_mode,
    main_modes,
    modes,
    random_batch,
    value_and_gradient,
)
from tflogreg import families, losses, metrics, nn
from tflogreg.losses import BinaryCrossentropy as Binary
from tflogreg.losses import CategoricalCrossentropy as Categorical
from tflogreg.losses import Hinge, SquaredHinge, binary_crossentropy
from tflogreg.losses import SparseCategoricalCrossentropy as Sparse

LOG2 = np.log(2)


@every_mode
@pytest.mark.parametrize("loss", [Binary(True, reduction=None), Hinge(reduction=None)])
def test_a_vector_of_labels_meets_a_column_of_scores(loss, mode):
    labels, scores = tf.constant([1.0, 0, 1]), tf.constant([[0.5], [2], [-1]])
    assert_close(
        MODES[mode](loss)(labels, scores), loss(labels[:, None], scores).numpy().reshape(3)
    )


@every_mode
def test_sparse_labels_may_be_a_column(mode):
    assert_close(
        MODES[mode](Sparse(True, reduction=None))([[0], [1]], tf.zeros((2, 2))), [LOG2] * 2
    )


@main_modes
@pytest.mark.parametrize(
    ("loss", "labels", "y_pred", "message"),
    [
        (Binary(), [[1.0, 0]], [[-3.0, 2]], "from_logits"),
        (Categorical(), [[1.0, 0]], [[3.0, 2]], "from_logits"),
        (Sparse(), [0], [[-0.3, 0.2]], "from_logits"),
        (Binary(True, label_smoothing=0.5), [[-0.6, 0]], [[0.0, 0]], "between 0 and 1"),
        (Binary(True), [[255.0]], [[0.5]], "between 0 and 1"),
        (Binary(), [[2.0]], [[0.5]], "between 0 and 1"),
        (Categorical(), [[NAN, 1]], [[0.5, 0.5]], "finite"),
        (Sparse(True), [1.9], [[0.0, 0, 0]], "whole numbers"),
        (Sparse(True, label_smoothing=0.1), [3], [[0.0, 0, 0]], "whole numbers"),
        (Hinge(), [[2.0]], [[0.0]], "Hinge labels"),
        (SquaredHinge(), [[-1.0], [0], [1]], [[0.0], [0], [0]], "Hinge labels"),
    ],
)
def test_bad_values(loss, labels, y_pred, message, mode):
    assert_refused(mode, loss, labels, y_pred, match=message)


@modes("eager", "function", "unknown lengths")
@pytest.mark.parametrize("loss", [Categorical(), Categorical(True), Sparse(True)])
def test_one_unit_softmax(loss, mode):
    assert_refused(mode, loss, tf.zeros((3, 1)), tf.ones((3, 1)), match="BinaryCrossentropy")


@pytest.mark.parametrize("loss", [Binary(True), Categorical(True), Hinge()])
def test_labels_never_broadcast(loss):
    with pytest.raises(ValueError, match="same shape"):
        loss(tf.ones((3, 1)), tf.ones((3, 3)))


@main_modes
def test_cached_logits_are_used_only_by_their_own_loss(mode):
    softmax, sigmoid = keras.activations.softmax, keras.activations.sigmoid
    y, z = tf.constant([[1.0, 0, 0]]), tf.constant([[1, 2, 0.5]])
    assert_close(MODES[mode](lambda y, z: Binary()(y, softmax(z)))(y, z), 0.86858923)
    expected = Categorical()(y, tf.sigmoid(z))
    assert_close(MODES[mode](lambda y, z: Categorical()(y, sigmoid(z)))(y, z), expected)
    y, z = random_batch("dense", (2, 3, 4))
    expected = Categorical()(y, tf.nn.softmax(z, 1))
    assert_close(MODES[mode](lambda y, z: Categorical()(y, softmax(z, 1)))(y, z), expected)


@main_modes
@pytest.mark.parametrize("module", [keras.activations, nn])
def test_a_saturated_model_keeps_its_gradient(module, mode):
    def run(loss, labels, logits):
        return MODES[mode](value_and_gradient(loss))(labels, logits)

    assert_close(run(lambda y, z: Binary()(y, module.sigmoid(z)), [[0.0]], [[20.0]]), (20, [[1]]))
    assert_close(
        run(lambda y, z: Sparse()(y, module.softmax(z)), [1], [[40.0, 0]]), (40, [[1, -1]])
    )
    found = run(lambda y, z: Sparse(axis=1)(y, module.softmax(z, 1)), [[1]], [[[40.0], [0]]])
    assert_close(found, (40, [[[1], [-1]]]))


def test_probabilities_without_logits_are_clipped():
    reshaped = tf.reshape(keras.activations.sigmoid(tf.constant([20.0])), (1, 1))
    assert_close(
        Binary()([[0.0]], reshaped), keras.losses.BinaryCrossentropy()(np.zeros((1, 1)), reshaped)
    )
    assert np.isnan(Binary()([[0.0]], [[NAN]]))


def test_probabilities_taken_for_logits_warn():
    with pytest.warns(UserWarning, match="from_logits=True"):
        assert_close(Binary(True)([[0.0]], keras.activations.sigmoid(tf.constant([[20.0]]))), 20)


@main_modes
def test_labels_a_little_outside_the_unit_interval(mode):
    found = MODES[mode](value_and_gradient(Binary(True)))([[1.125]], [[2.0]])
    assert_close(found, (-0.12307199, [[-0.24420292]]))


@main_modes
@pytest.mark.parametrize(
    "loss", [Binary(True, reduction=None), partial(binary_crossentropy, from_logits=True)]
)
def test_unreduced_binary_losses_take_placeholder_labels(loss, mode):
    assert_close(MODES[mode](loss)([[-1.0], [255]], [[2.0], [0]]), [4.1269280, LOG2])


@pytest.mark.parametrize("name", ["BinaryCrossentropy", "CategoricalCrossentropy", "Hinge"])
@pytest.mark.parametrize(
    ("shape", "weight_shape"),
    [((6, 4), (6, 1)), ((6, 4), (6,)), ((6, 4), (1, 1)), ((6, 2, 4), (6, 2, 1)), ((6, 1, 4), (6,))],
)
def test_unreduced_losses_have_the_shape_of_keras(name, shape, weight_shape):
    labels, scores = random_batch("binary", shape)
    args = tf.round(labels), tf.sigmoid(scores), random_batch("binary", weight_shape, 1)[0]
    ours, theirs = (getattr(m, name)(reduction="none")(*args) for m in (losses, keras.losses))
    assert_close(ours, theirs)


def test_a_bad_label_stops_fit_before_the_weights_change():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", Binary(True))
    before = model.get_weights()
    with pytest.raises(tf.errors.InvalidArgumentError, match="between 0 and 1"):
        model.fit(np.ones((4, 2)), np.array([0, 1, 255, 0]), verbose=0)
    assert_close(model.get_weights(), before, rtol=0)


def test_half_precision():
    one = tf.ones((1, 1), tf.float16)
    assert_close(binary_crossentropy(one, one), [0], atol=2e-7)
    assert_close(Binary(dtype="float16")(one, one), 0, atol=2e-7)
    mean = Binary(True, dtype="float16")(np.zeros((4000, 1)), tf.fill((4000, 1), np.float16(20)))
    assert (mean.dtype, float(mean)) == (tf.float16, 20)
    logits = 30 * tf.one_hot([301], 400)
    assert_close(Sparse(True, dtype="bfloat16")([301], logits), 3.73e-11, rtol=1e-2)


@main_modes
@pytest.mark.parametrize(
    ("loss", "labels", "y_pred", "expected"),
    [
        (Binary(True), [[1.0], [1]], [[2.0], [-INF]], 0.06346401),
        (Binary(), [[1.0], [-1]], [[0.5], [NAN]], LOG2 / 2),
        (Categorical(True), [[1.0, 0], [NAN, 1]], [[0.0, 0], [NAN, INF]], LOG2 / 2),
        (Categorical(), [[1.0, 0], [NAN, -1]], [[0.5, 0.5], [-3, INF]], LOG2 / 2),
        (Sparse(True), [0, 99], [[0.0, 0], [-INF, -INF]], LOG2 / 2),
        (Hinge(), [[0.0], [-1]], [[1.0], [NAN]], 1),
    ],
)
def test_a_row_of_weight_zero_may_hold_anything(loss, labels, y_pred, expected, mode):
    value, gradient = MODES[mode](value_and_gradient(loss))(labels, y_pred, [1.0, 0])
    assert_close(value, expected)
    assert np.isfinite(gradient).all() and not np.any(gradient[1])


def test_weights_are_broadcast_before_they_are_summed():
    loss = Binary(True, reduction="mean_with_sample_weight")
    assert_close(loss(tf.ones((2, 5, 1)), tf.zeros((2, 5, 1)), tf.ones((2, 1))), LOG2)
    with pytest.raises(ValueError, match=r"shape \(batch, 1\)"):
        loss(tf.ones((2, 5, 1)), tf.zeros((2, 5, 1)), tf.ones(2))


def test_weights_along_a_sequence_of_single_predictions():
    labels, logits = random_batch("binary", (2, 3))
    each = nn.sigmoid_cross_entropy_with_logits(labels, logits)
    assert_close(Binary(True)(labels, logits[..., None], labels), np.mean(each * labels))
    assert_close(Binary(True)(labels[0], logits[0], labels[0]), np.mean(each[0] * labels[0]))


@modes("eager", "unknown rank")
def test_sparse_class_axis(mode):
    labels, logits = random_batch("sparse", (2, 4, 3))
    loss, moved = MODES[mode](Sparse(True, axis=1, reduction=None)), np.moveaxis(logits, -1, 1)
    assert_close(loss(labels, moved), Sparse(True, reduction=None)(labels, logits))
    assert_close(loss(labels[:, None], moved), Sparse(True, reduction=None)(labels, logits))


def test_ignore_class_that_the_labels_cannot_hold():
    labels = tf.constant([255, 0], tf.uint8)
    assert_close(
        Sparse(True, ignore_class=-1, reduction="sum")(labels, tf.zeros((2, 256))), 16 * LOG2
    )


@pytest.mark.parametrize("loss", [Binary(True), Categorical(), Sparse(True), Hinge()])
@modes("eager", "unknown lengths")
def test_empty_batch(loss, mode):
    labels = tf.zeros((0,) if isinstance(loss, Sparse) else (0, 2))
    assert_close(MODES[mode](loss)(labels, tf.zeros((0, 2))), 0)


@pytest.mark.parametrize("ragged_rank", [1, 2])
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function])
def test_ragged_batches(ragged_rank, wrap):
    labels = tf.ragged.constant([[0, 1], [0]])
    logits = tf.ragged.constant([[[2.0, 0], [0, 1]], [[0, 3]]], ragged_rank=ragged_rank)
    each = np.logaddexp(0, [-2, -1, 3])
    assert_close(wrap(Sparse(True))(labels, logits), 1.1629257)
    assert_close(wrap(Categorical(True))(tf.one_hot(labels, 2), logits), 1.1629257)
    assert_close(wrap(Sparse(True))(labels, logits, [[2.0], [1]]), np.mean(each * [2, 2, 1]))
    assert_close(wrap(Sparse(True))(labels, logits, labels), each[1] / 3)
    unreduced = wrap(Sparse(True, reduction=None))(labels, logits)
    assert unreduced.row_lengths().numpy().tolist() == [2, 1]
    assert_close(unreduced.values, each)


def test_ragged_binary_predictions():
    labels, logits = tf.ragged.constant([[0.0, 1], [0]]), tf.ragged.constant([[2.0, 0], [3]])
    each = np.logaddexp(0, [2, 0, 3])
    assert_close(Binary(True)(labels, logits), (each[:2].mean() + each[2]) / 2)
    assert_close(Binary(True)(labels, logits, [1.0, 0]), each[:2].mean() / 2)
    assert_close(Binary(True)(labels, logits[..., None]), each.mean())


def test_ragged_rows_must_match():
    logits = tf.ragged.constant([[[2.0, 0], [0, 1]], [[0, 3]]])
    with pytest.raises(ValueError, match="same lengths"):
        Sparse(True)(tf.ragged.constant([[0], [1, 0]]), logits)
    with pytest.raises(ValueError, match="same number of classes"):
        Sparse(True)(tf.ragged.constant([[0, 0]]), tf.ragged.constant([[[2.0, 0], [1]]]))
    with pytest.raises(ValueError, match="both be ragged"):
        Sparse(True)(tf.zeros((2, 2)), logits)


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_weights_of_one_for_each_prediction_change_nothing(reduction):
    loss, batch = Binary(True, reduction=reduction), random_batch("binary", (4, 3))
    assert_close(loss(*batch, tf.ones((4, 3))), loss(*batch))


def test_predictions_with_a_trailing_axis():
    labels, logits = random_batch("dense", (4, 3))
    assert_close(Categorical(True)(labels, logits[..., None]), Categorical(True)(labels, logits))


def test_a_pos_weight_of_the_wrong_length_is_named():
    with pytest.raises(ValueError, match="`pos_weight` must broadcast"):
        Binary(True, pos_weight=[1, 2])(tf.ones((2, 3)), tf.ones((2, 3)))


def test_a_function_in_a_functional_model(tmp_path):
    inputs, batch = [keras.Input((3,)), keras.Input((3,))], random_batch("binary", (4, 3))
    keras.Model(inputs, binary_crossentropy(*inputs, True, 0.1)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(model(list(batch)), binary_crossentropy(*batch, True, 0.1))


@pytest.mark.parametrize("mode", ["unknown lengths", "unknown rank"])
@pytest.mark.parametrize(
    ("loss", "labels", "each"),
    [
        (Sparse, [0, 1], np.log(3)),
        (Categorical, np.eye(2, 3), np.log(3)),
        (Binary, np.eye(2, 3), LOG2),
    ],
)
def test_one_weight_for_a_batch_of_unknown_size(loss, labels, each, mode):
    reductions = ["none", "sum", "mean", "mean_with_sample_weight"]

    def run(y, z):
        return [loss(True, reduction=name)(y, z, 2.0) for name in reductions]

    found = MODES[mode](run)(labels, tf.zeros((2, 3)))
    assert_close(found, [[2 * each] * 2, 4 * each, 2 * each, each])


@pytest.mark.parametrize(
    "metric",
    [metrics.BinaryCrossentropy, partial(metrics.Accuracy, families.Softmax(2), "one_hot")],
)
def test_a_metric_asks_for_the_rank(metric):
    with pytest.raises(ValueError, match="number of axes of `y_pred`"):
        MODES["unknown rank"](metric().update_state)(np.eye(2), np.eye(2))


def test_callbacks_know_that_a_cross_entropy_should_fall():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "softmax")])
    metric = metrics.CategoricalCrossentropy(name="surprise")
    model.compile("sgd", Categorical(), metrics=[metric], run_eagerly=True)
    stopping = keras.callbacks.EarlyStopping("surprise")
    log = model.fit(np.eye(2), np.eye(2), epochs=2, callbacks=[stopping], verbose=0).history
    assert stopping.best == log["surprise"][1] < log["surprise"][0]
