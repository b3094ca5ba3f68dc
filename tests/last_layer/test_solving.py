"""`solve` on Keras models: the objective is the model's own, and its gradient there is 0."""

import warnings

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers, regularizers
from scipy import sparse

import tflogreg
from tflogreg.last_layer import solving
from tflogreg.models import linear_svm, logistic_regression
from tflogreg.solvers import ConvergenceWarning

_random = np.random.default_rng(0)
X = _random.normal(size=(120, 4)).astype("float32")
Y3 = (X[:, :3] + _random.gumbel(size=(120, 3))).argmax(1)
Y2, HOT = (Y3 == 0).astype(int), np.eye(3)[Y3]
WEIGHTS = _random.integers(0, 4, 120).astype("float32")
L2 = regularizers.L2(0.01)


def plain(loss, units=3, activation=None, before=(), after=(), shape=(4,), **dense):
    head = layers.Dense(units, activation, **{"kernel_regularizer": L2, **dense})
    model = keras.Sequential([keras.Input(shape), *before, head, *after])
    model.compile(loss=loss)
    return model


def assert_optimal(model, x, y, sample_weight=None, head=None):
    head = head or model.layers[-1]
    others = [w for w in model.weights if all(w is not own for own in head.weights)]
    before = [w.numpy() for w in others]
    solution = tflogreg.solve(model, x, y, sample_weight=sample_weight)
    x, y = keras.tree.map_structure(tf.constant, x), tf.constant(y)
    with tf.GradientTape() as tape:
        loss = model.compute_loss(x, y, model(x, training=False), sample_weight)
    assert solution.converged
    assert solution.objective == pytest.approx(float(loss), rel=1e-5)
    for gradient in tape.gradient(loss, head.trainable_weights):
        np.testing.assert_allclose(gradient, 0, atol=1e-5 * max(solution.objective, 1))
    for weight, old in zip(others, before, strict=True):
        np.testing.assert_array_equal(weight.numpy(), old)


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({}, Y3),
        ({"labels": "one_hot", "normalize": "rescale"}, HOT),
        ({"normalize": "standardize", "adapt_on": 3 * X + 1}, Y3[:, None]),
        ({"normalize": "standardize", "adapt_on": 3 * X + 1, "penalize_bias": True}, Y3),
        ({"multiclass": "ovo"}, Y3),
        ({"multilabel": True}, HOT),
        ({"reference_class": 0}, Y3.astype(float)),
        ({"num_classes": 2, "labels": "signed", "link": "probit"}, 2 * Y2 - 1),
        ({"backbone": layers.Dense(5, "tanh")}, Y3),
    ],
)
def test_factory_models(options, y):
    model = logistic_regression(4, **{"num_classes": 3, "l2": 0.01, **options})
    assert_optimal(model, X, y, WEIGHTS)


def test_an_svm_on_images():
    images = np.clip(40 * X + 128, 0, 255).astype("uint8").reshape(-1, 2, 2, 1)
    assert_optimal(linear_svm((2, 2, 1), 3, normalize="rescale", l2=0.01), images, Y3)


@pytest.mark.parametrize("module", [keras.losses, tflogreg.losses])
@pytest.mark.parametrize(
    ("name", "options", "units", "activation", "y"),
    [
        ("BinaryCrossentropy", {}, 1, "sigmoid", Y2),
        ("BinaryCrossentropy", {"from_logits": True, "label_smoothing": 0.2}, 3, None, HOT),
        ("CategoricalCrossentropy", {"label_smoothing": 0.1}, 3, "softmax", HOT),
        ("SparseCategoricalCrossentropy", {"ignore_class": 9}, 3, "softmax", np.r_[9, 9, Y3[2:]]),
        (
            "SparseCategoricalCrossentropy",
            {"reduction": "mean_with_sample_weight"},
            3,
            "softmax",
            Y3,
        ),
        ("SquaredHinge", {}, 3, None, 2 * HOT - 1),
        ("SquaredHinge", {}, 1, None, Y2),
    ],
)
def test_loss_objects(module, name, options, units, activation, y):
    assert_optimal(plain(getattr(module, name)(**options), units, activation), X, y, WEIGHTS)


def test_pos_weight():
    loss = tflogreg.losses.BinaryCrossentropy(from_logits=True, pos_weight=[1.0, 2.0, 0.5])
    assert_optimal(plain(loss), X, HOT)


def test_strings_loss_weights_and_a_sum():
    assert_optimal(plain("binary_crossentropy", 1, "sigmoid", use_bias=False), X, Y2)
    model = plain("sparse_categorical_crossentropy", after=[layers.Softmax()], bias_regularizer=L2)
    model.compile(loss=["sparse_categorical_crossentropy"], loss_weights=[3.0])
    assert_optimal(model, X, Y3, head=model.layers[0])
    loss = keras.losses.SquaredHinge(reduction="sum")
    assert_optimal(plain(loss, 1, kernel_regularizer=None), X, Y2, WEIGHTS)


def test_earlier_layers_run_once_in_inference_mode():
    seen = []

    class Counting(layers.Layer):
        def call(self, inputs):
            seen.extend([inputs.shape[0]] * tf.executing_eagerly())
            return inputs

    before = [Counting(), layers.BatchNormalization(), layers.Dropout(0.5)]
    model = plain("sparse_categorical_crossentropy", 3, "softmax", before)
    tflogreg.solve(model, X, Y3)
    assert sum(seen) == len(X)
    assert_optimal(model, X, Y3)


def test_nested_subclassed_and_multi_input_models():
    class Custom(keras.Model):
        def __init__(self):
            super().__init__()
            self.head, self.hidden = layers.Dense(1, "sigmoid"), layers.Dense(3, "tanh")

        def call(self, inputs):
            return self.head(self.hidden(inputs))

    custom = Custom()
    custom.compile(loss="binary_crossentropy")
    assert_optimal(custom, X, Y2, head=custom.head)

    inputs = {"a": keras.Input((1,), name="a"), "b": keras.Input((3,), name="b")}
    inner = plain("squared_hinge", 1)
    outer = keras.Model(inputs, inner(layers.Concatenate()([inputs["a"], inputs["b"]])))
    outer.compile(loss="squared_hinge")
    assert_optimal(outer, {"a": X[:, :1], "b": X[:, 1:]}, Y2, head=inner.layers[-1])


def test_sequences_with_and_without_a_mask():
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    tokens, y = _random.integers(0, 6, (40, 3)), Y3.reshape(40, 3)
    assert_optimal(
        plain(loss, before=[layers.Embedding(6, 2, mask_zero=True)], shape=(3,)), tokens, y
    )
    assert_optimal(plain(loss, shape=(3, 4)), X.reshape(40, 3, 4), y, WEIGHTS.reshape(40, 3))


def solved(x, y=None, normalize=None, **arguments):
    model = logistic_regression(4, 3, l1=0.01, l2=0.01, dtype="float64", normalize=normalize)
    assert tflogreg.solve(model, x, y, **arguments).converged
    return np.vstack(model.layers[-1].get_weights())


def test_every_kind_of_data_gives_one_answer():
    expected = solved(X, Y3, sample_weight=WEIGHTS)
    spoiled_x, spoiled_y = np.where(WEIGHTS[:, None], X, np.nan), np.where(WEIGHTS, Y3, 7)
    arrays = [(tf.constant(X), tf.constant(Y3)), (X.tolist(), Y3.tolist()), (spoiled_x, spoiled_y)]
    arrays += [(pd.DataFrame(X), pd.Series(Y3)), (sparse.coo_matrix(X), Y3)]
    for x, y in arrays:
        np.testing.assert_allclose(solved(x, y, sample_weight=WEIGHTS), expected, atol=1e-12)
    for x in (X, tf.sparse.from_dense(X)):
        dataset = tf.data.Dataset.from_tensor_slices((x, Y3, WEIGHTS)).shuffle(120).batch(7)
        np.testing.assert_allclose(solved(dataset), expected, atol=1e-12)
    by_class = solved(X, Y3, sample_weight=WEIGHTS / np.where(Y3 == 1, 4, 1), class_weight={1: 4})
    np.testing.assert_allclose(by_class, expected, atol=1e-12)


def test_a_sparse_matrix_is_never_densified():
    random = np.random.default_rng(0)
    places = random.integers([[100_000], [400_000]], size=(2, 200_000))
    x = sparse.csr_array((random.random(200_000), places), (100_000, 400_000))  # 320 GB dense.
    model = logistic_regression(400_000, 2, l2=1e-3, normalize="rescale")
    assert tflogreg.solve(model, x, np.arange(100_000) % 2).converged


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_large_dataset_is_read_once_and_streamed(monkeypatch, is_sparse):
    expected, reads = solved(X, Y3), []
    monkeypatch.setattr(solving, "STREAM_MEMORY", 0)
    monkeypatch.setattr("tflogreg.solvers.data.spool._CHUNK_ROWS", 16)
    monkeypatch.setattr("tflogreg.solvers.data.design.LARGE", 0)

    def generate():
        reads.append(1)
        yield from zip(np.split(X, 6), np.split(Y3, 6), strict=True)

    signature = tf.TensorSpec((None, 4)), tf.TensorSpec((None,), tf.int64)
    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature)
    if is_sparse:
        dataset = dataset.map(lambda x, y: (tf.sparse.from_dense(x), y))
    np.testing.assert_allclose(solved(dataset), expected, atol=1e-12)
    assert len(reads) == 1


def test_a_failure_warns_and_names_the_column():
    frame = pd.DataFrame({"age": [1, 2, 2, 1, 3, 1], "smoker": [0, 0, 0, 0, 1, 1]})
    with pytest.warns(ConvergenceWarning, match="No finite optimum.*'smoker'"):
        assert not tflogreg.solve(logistic_regression(2, 2), frame, [0, 1, 0, 1, 1, 1]).converged


@pytest.mark.parametrize("offset", [1e6, 1e9])
def test_float32_is_too_narrow_for_an_offset_unless_it_is_taken_out(offset):
    x = X.astype(float).round() + offset
    with pytest.warns(ConvergenceWarning, match="float32 is too narrow"):
        tflogreg.solve(logistic_regression(4, 2), x, Y2)
    if offset < 2**24:
        assert_optimal(logistic_regression(4, 2, normalize="standardize", adapt_on=x), x, Y2)


def test_verbose_shows_the_objective(capsys):
    solved(X, Y3, verbose=True)
    assert "objective" in capsys.readouterr().err


def test_an_interrupt_or_a_raised_warning_leaves_the_weights(monkeypatch):
    model = logistic_regression(4, 3)
    before, bias = model.get_weights(), model.layers[-1].bias
    with warnings.catch_warnings(), pytest.raises(ConvergenceWarning):
        warnings.simplefilter("error", ConvergenceWarning)
        tflogreg.solve(model, X, Y3, max_iter=1)

    def interrupt(*_, **__):
        monkeypatch.undo()
        raise KeyboardInterrupt

    for owner, name in [(solving, "fit"), (bias, "assign")]:
        monkeypatch.setattr(owner, name, interrupt)
        with pytest.raises(KeyboardInterrupt):
            tflogreg.solve(model, X, Y3)
        for weight, old in zip(model.get_weights(), before, strict=True):
            np.testing.assert_array_equal(weight, old)


SPARSE = "sparse_categorical_crossentropy"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: keras.Sequential([layers.Dense(3)]), "compile"),
        (lambda: plain("mse"), "mean_squared_error"),
        (lambda: plain(keras.losses.CategoricalFocalCrossentropy()), "CategoricalFocal"),
        (lambda: plain(tflogreg.losses.SparseCategoricalCrossentropy(True, z_loss=1)), "z_loss"),
        (
            lambda: plain(tflogreg.losses.SparseCategoricalCrossentropy(True, class_weight=[1, 2])),
            "`class_weight` must have one number for each of the 3 classes",
        ),
        (lambda: plain(SPARSE), "from_logits=False.*activation linear"),
        (lambda: plain(SPARSE, 3, "relu"), "activation relu"),
        (lambda: plain(SPARSE, 1, "softmax"), "binary loss"),
        (lambda: plain("hinge", after=[layers.LayerNormalization()]), "LayerNormalization"),
        (lambda: plain("hinge", kernel_constraint="non_neg"), "kernel_constraint` NonNeg"),
        (
            lambda: plain("hinge", bias_regularizer=regularizers.Regularizer()),
            "bias_regularizer` Reg",
        ),
        (lambda: plain("hinge", activity_regularizer="l1"), "activity_regularizer"),
        (lambda: plain("hinge", lora_rank=1), "LoRA"),
        (lambda: plain("hinge", trainable=False), "trainable"),
        (lambda: plain(keras.losses.Hinge(reduction="sum")), "batch size"),
        (lambda: plain(keras.losses.Hinge(reduction=None)), "reduction=None"),
    ],
)
@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_what_cannot_be_honoured_is_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        tflogreg.solve(build(), X, Y3)


def _dataset(*arrays):
    return tf.data.Dataset.from_tensor_slices(arrays or (X, Y3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"x": X}, "`y` is required"),
        (lambda: {"x": X, "y": Y3[1:]}, r"120 rows.*\(119,\)"),
        (lambda: {"x": X[:, 1:], "y": Y3}, r"shape \(None, 4\).*\(None, 3\)"),
        (lambda: {"x": X, "y": np.r_[Y3[:-1], 3]}, "0 to 2. Received: 3 in row 119"),
        (lambda: {"x": X, "y": np.r_[0.5, Y3[1:]]}, "0.5 in row 0"),
        (lambda: {"x": X, "y": HOT}, "labels"),
        (lambda: {"x": X, "y": Y2}, "no rows of class 2"),
        (lambda: {"x": X[:0], "y": Y3[:0]}, "no rows"),
        (lambda: {"x": X, "y": Y3, "class_weight": {3: 1}}, "class_weight"),
        (lambda: {"x": X, "y": Y3, "tol": -1}, "tol"),
        (lambda: {"x": X, "y": Y3, "max_iter": 0.5}, "max_iter"),
        (lambda: {"x": _dataset().batch(8), "y": Y3}, "leave out `y`"),
        (lambda: {"x": _dataset().batch(8).repeat()}, "infinite"),
        (lambda: {"x": _dataset().repeat().filter(lambda x, y: y < 9).batch(8)}, "infinite"),
        (lambda: {"x": _dataset()}, "batch"),
        (lambda: {"x": _dataset(X).batch(8)}, r"\(inputs, labels\)"),
        (lambda: {"x": _dataset(np.r_[X[1:], X[:1] * np.nan], Y3).batch(8)}, "row 119, feature 0"),
    ],
)
def test_bad_data_names_the_place(arguments, message):
    with pytest.raises(ValueError, match=message):
        tflogreg.solve(logistic_regression(4, 3), **arguments())


def test_errors_behind_a_backbone_describe_what_was_passed():
    backbone = keras.Sequential([keras.Input((2, 2, 1)), layers.Conv2D(2, 1), layers.Flatten()])
    model = logistic_regression((2, 2, 1), 3, backbone=backbone)
    x, y = np.resize(X, (400, 2, 2, 1)), np.resize(Y3, 400)
    names = np.array(["ant", "bee", "cat"])[y]
    for arguments, message in [
        ({"x": x, "y": np.eye(3)[y]}, r"shape \(400,\).*`y` of shape \(400, 3\)"),
        ({"x": x, "y": y, "sample_weight": np.ones((400, 2))}, r"\(400,\).*shape \(400, 2\)"),
        ({"x": x, "y": names}, r"np\.unique"),
        ({"x": x, "y": pd.Series(names)}, r"np\.unique"),
        ({"x": _dataset(x, names).batch(8)}, "StringLookup"),
        ({"x": x.reshape(400, 4), "y": y}, r"is the rows\. Received"),
        ({"x": _dataset(x[:, 0], np.eye(2)[y % 2])}, "a dataset must be batched"),
    ]:
        with pytest.raises(ValueError, match=message):
            tflogreg.solve(model, **arguments)


@pytest.mark.parametrize(
    ("front", "offset"),
    [
        (lambda: [keras.Input((1,), dtype="float64"), keras.layers.Activation("relu")], -3.0),
        (lambda: [keras.Input((1,))], 1.7e9),
        (lambda: [keras.Input((1,), dtype="float64"), keras.layers.Flatten()], 1.7e9),
    ],
    ids=["activation", "float32 input", "float32 layer"],
)
def test_the_head_is_fitted_to_what_it_really_receives(front, offset):
    x, y = offset + 40 * np.arange(-4.0, 4)[:, None], np.array([0, 1, 0, 0, 1, 1, 0, 1])
    model = keras.Sequential([*front(), keras.layers.Dense(1, dtype="float64")])
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    solution = tflogreg.solve(model, x, y)
    real = np.logaddexp(0, (1 - 2 * y) * model(x).numpy()[:, 0]).mean()
    assert solution.objective == pytest.approx(real, rel=1e-7)


def test_a_missing_value_in_a_mixed_frame_is_placed():
    frame = pd.DataFrame({"a": [True, False], "b": pd.array([1, None], "Int64")})
    with pytest.raises(ValueError, match="row 1, feature 'b'"):
        tflogreg.solve(tflogreg.models.logistic_regression(2, 2), frame, [0, 1])
