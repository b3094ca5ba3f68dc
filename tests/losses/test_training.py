"""The losses and the endpoint layers inside Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.harness import assert_close, mirrored_strategy, random_batch, slow
from tflogreg import layers, losses

KINDS = {
    "BinaryCrossentropy": "binary",
    "CategoricalCrossentropy": "dense",
    "SparseCategoricalCrossentropy": "sparse",
}
ENDPOINTS = {
    layers.SigmoidCrossEntropy: "BinaryCrossentropy",
    layers.SoftmaxCrossEntropy: "CategoricalCrossentropy",
    layers.SparseSoftmaxCrossEntropy: "SparseCategoricalCrossentropy",
}


@pytest.fixture(
    params=["plain", *map(slow, ["xla", "mixed_float16", "mixed_bfloat16", "mirrored"])]
)
def setting(request):
    """Options for `compile`, under a dtype policy or a strategy."""
    strategy = mirrored_strategy() if request.param == "mirrored" else tf.distribute.get_strategy()
    keras.config.set_dtype_policy(request.param if "mixed" in request.param else "float32")
    with strategy.scope():
        yield {"jit_compile": request.param == "xla"}
    keras.config.set_dtype_policy("float32")


def dense(units=3, **options):
    return keras.layers.Dense(
        units, kernel_initializer=keras.initializers.GlorotUniform(0), **options
    )


def trained(model, x, y, weights=None):
    """What `fit` and `evaluate` report, and the weights."""
    history = model.fit(x, y, sample_weight=weights, batch_size=8, shuffle=False, verbose=0)
    loss = model.evaluate(x, y, sample_weight=weights, batch_size=8, verbose=0)
    return [history.history["loss"][0], loss, *model.get_weights()]


def assert_trains_alike(ours, theirs):
    tolerance = 2e-2 if "mixed" in keras.config.dtype_policy().name else 1e-5
    assert_close(ours, theirs, tolerance, tolerance)


@pytest.mark.parametrize("name", KINDS)
def test_fit_and_evaluate_match_keras(name, setting):
    y, x = (t.numpy() for t in random_batch(KINDS[name], (20, 3)))
    results = []
    for module in (losses, keras.losses):
        model = keras.Sequential([keras.Input((3,)), dense()])
        model.compile("sgd", getattr(module, name)(from_logits=True), **setting)
        results.append(trained(model, x, y, np.linspace(0, 2, 20)))
    assert_trains_alike(*results)


@pytest.mark.parametrize(
    ("loss", "labels"),
    [
        (losses.SparseCategoricalCrossentropy(True), [3]),
        (losses.SparseCategoricalCrossentropy(True), [1.9]),
        (losses.CategoricalCrossentropy(True), [[2, np.inf, 0]]),
        (losses.BinaryCrossentropy(True), [[1, -1, 0]]),
        (losses.BinaryCrossentropy(), [[1, 1, 0]]),
        (losses.CategoricalCrossentropy(), [[1, 0, 0]]),
        (losses.SparseCategoricalCrossentropy(), [0]),
        (losses.Hinge(), [[1, 2, 0]]),
    ],
)
def test_failed_checks_give_nan_when_keras_compiles(loss, labels):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Identity()])
    model.compile(loss=loss, jit_compile=True)
    assert np.isnan(model.test_on_batch(np.array([[-3.0, 2, 0]]), np.array(labels)))


@pytest.mark.parametrize(
    "loss",
    [
        losses.BinaryCrossentropy(True, 0.1, reduction="sum", pos_weight=np.array([1.0, 2, 3])),
        losses.CategoricalCrossentropy(True, 0.1, name="other", dtype="float64"),
        losses.SparseCategoricalCrossentropy(True, ignore_class=0, label_smoothing=0.1),
        losses.SquaredHinge(),
        losses.categorical_crossentropy,
    ],
)
def test_saving(loss, tmp_path):
    x = random_batch("dense", (4, 3))[1].numpy()
    y = np.arange(4) % 3
    y = y if isinstance(loss, losses.SparseCategoricalCrossentropy) else np.eye(3)[y]
    activation = None if isinstance(loss, keras.Loss) else "softmax"
    model = keras.Sequential([keras.Input((3,)), dense(activation=activation)])
    model.compile("sgd", loss)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert type(loaded.loss) is type(loss)
    assert loaded.test_on_batch(x, y) == model.test_on_batch(x, y)


def endpoint_model(endpoint, y, reduction="mean"):
    inputs = [keras.Input((3,)), keras.Input(y.shape[1:], dtype=y.dtype.name), keras.Input(())]
    return keras.Model(inputs, endpoint(reduction)(dense()(inputs[0]), *inputs[1:]))


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_an_endpoint_trains_like_its_loss(reduction, setting):
    y, x = (t.numpy() for t in random_batch("sparse", (16, 3)))
    weights = np.linspace(0, 2, 16)
    ours = endpoint_model(layers.SparseSoftmaxCrossEntropy, y, reduction)
    ours.compile("sgd", **setting)
    theirs = keras.Sequential([keras.Input((3,)), dense()])
    theirs.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True, reduction=reduction))
    assert_trains_alike(trained(ours, [x, y, weights], None), trained(theirs, x, y, weights))


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_endpoints(endpoint, tmp_path):
    y, x = random_batch(KINDS[ENDPOINTS[endpoint]], (4, 3))
    layer = endpoint()
    activation = tf.sigmoid if endpoint is layers.SigmoidCrossEntropy else tf.nn.softmax
    assert_close(layer(x), activation(x))
    assert not layer.losses
    x._keras_mask = tf.constant([True, True, False, True])
    layer(x, labels=y)
    assert_close(layer.losses[0], getattr(keras.losses, ENDPOINTS[endpoint])(True)(y, x))
    model = endpoint_model(endpoint, y, "sum")
    model.save(tmp_path / "model.keras")
    assert keras.saving.load_model(tmp_path / "model.keras").layers[-1].reduction == "sum"


def test_a_sigmoid_endpoint_sums_over_a_vector_of_logits():
    layer = layers.SigmoidCrossEntropy("sum")
    layer(tf.zeros(3), labels=tf.ones(3))
    assert_close(layer.losses[0], 3 * np.log(2))
