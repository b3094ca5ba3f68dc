"""`solve` computes its products on the devices that the caller or the strategy chose."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tflogreg

_random = np.random.default_rng(0)
X = _random.normal(size=(70_000, 128)).astype("float32")  # Enough for several blocks of rows.
Y = (X[:, :3] + _random.gumbel(size=(len(X), 3))).argmax(1)


@pytest.fixture
def devices(monkeypatch):
    """The devices on which the solver's products are computed."""
    used, multiply = set(), tf.raw_ops.MatMul

    def recorded(**operands):
        product = multiply(**operands)
        used.add(product.device.split("device:")[1])
        return product

    monkeypatch.setattr(tf.raw_ops, "MatMul", recorded)
    return used


@pytest.mark.parametrize("classes", [2, 3])
def test_a_device_scope_reaches_the_solvers_threads(devices, classes):
    model = tflogreg.models.logistic_regression(128, classes, l2=1e-3)
    with tf.device("/CPU:1"):
        assert tflogreg.solve(model, X, Y % classes).converged
    assert devices == {"CPU:1"}


def test_a_mirrored_strategy_uses_all_its_devices(devices):
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        model = tflogreg.models.logistic_regression(128, 3, l2=1e-3)
    assert tflogreg.solve(model, X, Y).converged
    assert devices == {"CPU:0", "CPU:1"}


@pytest.mark.parametrize("is_in_scope", [False, True])
def test_a_nested_model_is_traced_under_a_mirrored_strategy(is_in_scope):
    x, y = X[:200, :4], Y[:200]
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        head = keras.Sequential([keras.layers.Dense(3, "softmax")])
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(5, "tanh"), head])
        model.compile(loss="sparse_categorical_crossentropy")
    with strategy.scope() if is_in_scope else tf.device("/CPU:0"):
        solution = tflogreg.solve(model, x, y)
    own = -np.log(model(x).numpy()[np.arange(200), y]).mean()
    assert solution.objective == pytest.approx(own, rel=1e-5)
