import gc
import tracemalloc

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.special
import tensorflow as tf

from tflogreg import families, layers, models

X = np.random.default_rng(0).normal(size=(20, 3))


@pytest.mark.parametrize(("classes", "options"), [(2, {}), (4, {}), (4, {"reference_class": 3})])
def test_reference_class_keeps_the_probabilities(classes, options):
    full = models.logistic_regression(3, classes, normalize="rescale", dtype="float64", **options)
    full.set_weights([20 * np.cos(w + 1) + w for w in full.get_weights()])
    reduced = models.with_reference_class(full, 1)
    assert reduced.output_shape == (None, classes - 1)
    assert reduced.loss.family == families.Softmax(classes, 1)
    np.testing.assert_allclose(
        models.predict_proba(reduced, X), models.predict_proba(full, X), rtol=1e-12
    )


def test_only_a_softmax_has_a_reference_class():
    with pytest.raises(ValueError, match="Only a softmax"):
        models.with_reference_class(models.linear_svm(3, 3), 0)


def test_every_kind_of_input_gives_float64_probabilities():
    head = layers.LinearHead(families.Softmax(3), dtype="float64")
    model = keras.Sequential([keras.Input((3,), dtype="float64"), head])
    expected = scipy.special.softmax(X @ head.kernel.numpy(), axis=1)
    dataset = tf.data.Dataset.from_tensor_slices((X, np.zeros(20))).batch(7)
    for x in (X, X.tolist(), tf.constant(X), pd.DataFrame(X), scipy.sparse.coo_array(X), dataset):
        np.testing.assert_allclose(models.predict_proba(model, x, 7), expected, rtol=1e-13)
    np.testing.assert_allclose(models.with_probabilities(model)(X), expected, rtol=1e-13)
    assert models.predict_proba(model, X[:0]).shape == (0, 3)


def test_a_missing_value_is_not_predicted_as_class_zero():
    x = X.copy()
    x[7, 1] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        models.predict_classes(models.logistic_regression(3, 2), x)


def test_a_model_without_a_head_is_refused():
    with pytest.raises(ValueError, match="LinearHead"):
        models.predict_classes(keras.Sequential([keras.layers.Dense(2)]), X)


def test_votes_layer_reloads(tmp_path):
    family = families.OneVsOne(families.Hinge(), 4)
    scores = keras.Sequential([keras.Input((3,)), layers.LinearHead(family)])
    keras.Sequential([keras.Input((3,)), scores, layers.Votes(family)]).save(tmp_path / "m.keras")
    votes = keras.models.load_model(tmp_path / "m.keras")(X).numpy()
    np.testing.assert_array_equal(votes.round().sum(1), 6)
    np.testing.assert_array_equal(votes.argmax(1), models.predict_classes(scores, X))


def test_a_subclassed_model_may_assign_its_head_first():
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.head, self.body = layers.LinearHead(families.Softmax(3)), keras.layers.Dense(4)

        def call(self, x):
            return self.head(self.body(x))

    assert models.predict_proba(Own(), np.ones((2, 5))).shape == (2, 3)


def bytes_in_tensors():
    """`tracemalloc` can't see tensors, and TensorFlow counts a CPU's memory only under oneDNN."""
    gc.collect()
    tensors = [x for x in gc.get_objects() if issubclass(type(x), tf.Tensor)]
    return sum(x.shape.num_elements() * x.dtype.size for x in tensors if hasattr(x, "numpy"))


@pytest.mark.slow
def test_prediction_never_holds_all_the_scores(monkeypatch):
    model = models.logistic_regression(2, 100, multiclass="ovo")
    x = np.random.default_rng(0).normal(size=(5000, 2))
    call, sizes, held = layers.LinearHead.call, [], []

    def measured(head, inputs, training=None):
        scores = call(head, inputs)
        sizes.append(len(scores))
        if sum(sizes) == len(x):  # The last rows have their scores now.
            held.append(tracemalloc.get_traced_memory()[1] + bytes_in_tensors() - before)
        return scores

    monkeypatch.setattr(layers.LinearHead, "call", measured)
    before = bytes_in_tensors()
    tracemalloc.start()
    try:
        classes = models.predict_classes(model, x, batch_size=100)
    finally:
        tracemalloc.stop()
    assert 1.98e6 <= held[0] < 40e6  # One batch's scores take 1.98 MB, and all of them 99 MB.
    np.testing.assert_array_equal(classes[-50:], model.loss.family.classes(model(x[-50:])))


def test_several_inputs_are_split_alike():
    inputs = [keras.Input((1,), name="a"), keras.Input((2,), name="b")]
    model = keras.Model(inputs, layers.LinearHead(families.Softmax(3))(keras.ops.hstack(inputs)))
    x = [X[:, :1], X[:, 1:]]
    expected = scipy.special.softmax(model(x), axis=1)
    dataset = tf.data.Dataset.from_tensor_slices((tuple(x), np.zeros(20))).batch(9)
    for data in (x, dataset):
        np.testing.assert_allclose(models.predict_proba(model, data, 7), expected, rtol=1e-5)
