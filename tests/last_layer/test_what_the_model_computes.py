"""`solve` minimises what the model really computes, or says that it can't."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import sparse

import tflogreg
from tflogreg import families
from tflogreg.layers import batches
from tflogreg.models import linear_classifier, logistic_regression
from tflogreg.solvers import ConvergenceWarning

_random = np.random.default_rng(0)
X = _random.normal(size=(200, 4)).astype("float32")
Y = (2 * X[:, 0] + _random.logistic(size=200) > 0).astype(int)
YEARS = np.round(X * [5, 1, 1, 1]) + np.array([2010, 0, 0, 0])


def compiled(*steps, loss=None):
    model = steps[0] if isinstance(steps[0], keras.Model) else None
    model = model or keras.Sequential([keras.Input((4,)), *steps])
    model.compile(loss=loss or keras.losses.BinaryCrossentropy(from_logits=True))
    return model


def own_loss(model, x, y):
    return float(model.compute_loss(x, tf.constant(y), model(x)))


class Custom(keras.Model):
    """A hidden layer and a head, called by `function(model, x)`."""

    def __init__(self, function):
        super().__init__()
        self.hidden, self.head, self.function = layers.Dense(4), layers.Dense(1), function

    def call(self, x):
        return self.function(self, self.hidden(x))


class AddsLoss(layers.Layer):
    def call(self, x):
        self.add_loss(tf.reduce_mean(tf.square(x)))
        return x


def penalises(choose):
    def function(model, x):
        scores = model.head(x)
        model.add_loss(tf.reduce_mean(tf.square(choose(model, x, scores))))
        return scores

    return Custom(function)


def used_twice():
    dense = layers.Dense(4)
    return keras.Sequential([keras.Input((4,)), keras.Sequential([dense]), dense])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: [layers.Dense(1), layers.ActivityRegularization(l2=0.1)], "ActivityRegulariz"),
        (lambda: [layers.Dense(1), AddsLoss()], "add_loss.*AddsLoss"),
        (lambda: [layers.Dense(1), layers.Activation(None, activity_regularizer="l2")], "Activat"),
        (lambda: [penalises(lambda model, x, scores: tf.sigmoid(scores))], "add_loss.*Custom"),
        (lambda: [penalises(lambda model, x, scores: model.head.kernel)], "add_loss.*Custom"),
        (lambda: [Custom(lambda model, x: model.head(x.numpy()))], "must run in a `tf.function`"),
        (lambda: [used_twice()], "second use"),
        (lambda: [Custom(lambda model, x: model.head(x + model.head(x)))], "second use"),
        (lambda: [Custom(lambda model, x: 2 * model.head(x))], "must be that of a `Dense`"),
        (lambda: [Custom(lambda model, x: model.head(x) + x[:, :1])], "must be that of a `Dense`"),
    ],
)
def test_a_loss_or_a_step_that_the_solver_would_miss_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        tflogreg.solve(compiled(*build()), X, Y)


@pytest.mark.parametrize(
    "build",
    [lambda: [AddsLoss(), layers.Dense(1)], lambda: [penalises(lambda model, x, scores: x)]],
)
def test_a_loss_of_the_earlier_layers_is_a_constant(build):
    model = compiled(*build())
    solution = tflogreg.solve(model, X, Y)
    assert solution.converged
    assert solution.objective == pytest.approx(float(model.loss(Y[:, None], model(X))), rel=1e-5)


def test_a_regulariser_that_keras_ignores_is_ignored():
    model = compiled(layers.Dense(1))
    model.layers[-1].kernel_regularizer = keras.regularizers.L2(1.0)  # Too late: it is built.
    assert tflogreg.solve(model, X, Y).objective == pytest.approx(own_loss(model, X, Y), rel=1e-5)


@families.register("wavy")
@dataclasses.dataclass(frozen=True)
class Wavy(families.Softmax):
    convex = False


def test_losses_that_are_not_convex_are_refused_by_name():
    focal = ["BinaryFocalCrossentropy", "CategoricalFocalCrossentropy", "binary_focal_crossentropy"]
    for module in (keras.losses, tflogreg.losses):
        for name in filter(lambda name, module=module: hasattr(module, name), focal):
            loss = getattr(module, name)
            model = compiled(layers.Dense(1), loss=loss() if isinstance(loss, type) else loss)
            with pytest.raises(ValueError, match=f"{name}, which is not convex"):
                tflogreg.solve(model, X, Y)
    with pytest.raises(ValueError, match=r"Wavy.*not convex"):
        tflogreg.solve(linear_classifier(4, Wavy(2)), X, Y)


def test_an_option_from_a_later_keras_is_refused_by_name(monkeypatch):
    loss = keras.losses.BinaryCrossentropy(from_logits=True)
    model, config = compiled(layers.Dense(1), loss=loss), loss.get_config()
    monkeypatch.setattr(loss, "get_config", lambda: {**config, "temperature": 2.0})
    with pytest.raises(ValueError, match="`temperature` of BinaryCrossentropy"):
        tflogreg.solve(model, X, Y)


@pytest.mark.parametrize(
    "build",
    [
        lambda: logistic_regression(4, 2, dtype="mixed_bfloat16"),
        lambda: logistic_regression(4, 2, dtype="mixed_bfloat16", normalize="rescale"),
        lambda: logistic_regression(4, 2, dtype="mixed_float16"),
        lambda: compiled(layers.Dense(1, dtype="bfloat16")),
        lambda: compiled(
            keras.Sequential([keras.Input((4,), sparse=True), layers.Dense(1, dtype="bfloat16")])
        ),
        lambda: compiled(keras.Sequential([keras.Sequential([layers.Dense(1, dtype="bfloat16")])])),
    ],
)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_half_precision_that_loses_the_optimum_is_reported(build, is_sparse):
    model = build()
    with pytest.warns(ConvergenceWarning, match="float16, and that half precision loses"):
        solution = tflogreg.solve(model, sparse.csr_array(YEARS) if is_sparse else YEARS, Y)
    assert not solution.converged
    # Both sides have the same rounded scores, so only the float32 of the loss separates them.
    x = tf.sparse.from_dense(YEARS) if is_sparse else YEARS
    assert solution.objective == pytest.approx(own_loss(model, x, Y), rel=1e-5)


def test_half_precision_on_wide_sparse_rows_in_many_batches(monkeypatch):
    monkeypatch.setattr(batches, "VALUES_PER_BATCH", 64)
    x = sparse.random_array((200, 300), density=0.02, rng=0).toarray()
    x[:20] = 0  # Some batches use no column at all.
    model = logistic_regression(300, 2, l2=0.01, dtype="mixed_bfloat16")
    solution = tflogreg.solve(model, sparse.csr_array(x), Y)
    assert solution.objective == pytest.approx(own_loss(model, x, Y), rel=1e-5)


def test_half_precision_that_loses_an_optimum_of_zero_is_reported():
    model = compiled(layers.Dense(1, dtype="mixed_bfloat16"), loss=keras.losses.Hinge())
    with pytest.warns(ConvergenceWarning, match="half precision loses"):
        solution = tflogreg.solve(model, YEARS, YEARS[:, 0] > 2010)
    assert not solution.converged


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "mixed_float16", "float16"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_half_precision_converges_on_scaled_features(dtype, container):
    model = logistic_regression(4, 2, dtype=dtype)
    solution = tflogreg.solve(model, container(X), Y)
    assert solution.converged
    x = X if container is np.asarray else tf.sparse.from_dense(X)
    assert solution.objective == pytest.approx(own_loss(model, x, Y), rel=1e-5)


@pytest.mark.parametrize("is_nested", [False, True])
def test_threads_share_a_backbone_and_leave_it_untouched(is_nested):
    both_inside = threading.Barrier(2, timeout=20)
    waits = False

    class Meeting(layers.Layer):
        def call(self, x):
            if waits:
                both_inside.wait()
            return x

    hidden = layers.Dense(6, "tanh")
    backbone = keras.Sequential([keras.Input((4,)), hidden, Meeting()])
    heads = [keras.Sequential([layers.Dense(1)]) if is_nested else layers.Dense(1) for _ in "ab"]
    models = [compiled(keras.Sequential([keras.Input((4,)), backbone, head])) for head in heads]
    labels, attributes = [Y, np.roll(Y, 1)], set(vars(hidden))
    waits = True
    with ThreadPoolExecutor(2) as pool:
        solutions = list(pool.map(tflogreg.solve, models, [X, X], labels))
    waits = False
    assert set(vars(hidden)) == attributes
    for model, y, solution in zip(models, labels, solutions, strict=True):
        assert solution.objective == pytest.approx(own_loss(model, X, y), rel=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: logistic_regression(4, 2, labels="one_hot"),
        lambda: logistic_regression(4, 2, multilabel=True),
        lambda: compiled(layers.Dense(2, "softmax"), loss=tflogreg.losses.categorical_crossentropy),
        lambda: compiled(layers.Dense(2, "sigmoid"), loss=tflogreg.losses.binary_crossentropy),
    ],
)
def test_labels_that_are_off_by_rounding_pass_as_in_the_loss(build):
    model, y = build(), np.eye(2)[Y] - 1e-6
    assert tflogreg.solve(model, X, y).objective == pytest.approx(own_loss(model, X, y), rel=1e-4)
    with pytest.raises(ValueError, match="in row 0"):
        tflogreg.solve(model, X, y - 0.1)


def test_sparse_features_from_a_preprocessing_layer():
    encoding = layers.CategoryEncoding(5, "multi_hot", sparse=True)
    model = keras.Sequential([keras.Input((2,), dtype="int32"), encoding, layers.Dense(1)])
    tokens = _random.integers(0, 5, (200, 2))
    solution = tflogreg.solve(compiled(model), tokens, Y)
    assert solution.objective == pytest.approx(own_loss(model, tokens, Y), rel=1e-5)


def test_a_subclassed_model_takes_a_sparse_matrix():
    model = Custom(lambda model, x: model.head(x))
    model.hidden = layers.Identity()
    solution = tflogreg.solve(compiled(model), sparse.csr_array(X), Y)
    assert solution.objective == pytest.approx(own_loss(model, X, Y), rel=1e-5)
