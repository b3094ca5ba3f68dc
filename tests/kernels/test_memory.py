"""Nothing holds on to a model once its user has let go of it."""

import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf

from tflogreg import losses, models, nn


def dense(loss, activation=None):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, activation)])
    model.compile("sgd", loss)
    return model


def fused():
    model = models.FusedSoftmaxClassifier(keras.layers.Dense(4), 3)
    model.compile("sgd")
    return model


@pytest.mark.slow
def test_trained_models_are_freed():
    def trained_weights(model, one_hot=False):
        y = np.arange(8) % 3
        model.fit(np.ones((8, 4)), np.eye(3)[y] if one_hot else y, verbose=0)
        return weakref.ref(model.weights[0].value)

    weights = {
        "sparse": trained_weights(dense(losses.SparseCategoricalCrossentropy(True))),
        "binary": trained_weights(dense(losses.BinaryCrossentropy(True)), one_hot=True),
        "activation": trained_weights(dense("mse", nn.softmax), one_hot=True),
        "factory": trained_weights(models.logistic_regression(4, 3)),
        "fused": trained_weights(fused()),
    }
    keras.backend.clear_session()
    gc.collect()
    assert [name for name, weight in weights.items() if weight() is not None] == []


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_traced_step_is_freed(jit_compile):
    def traced_graph():
        @tf.function(jit_compile=jit_compile)
        def step(labels, logits):
            with tf.GradientTape() as tape:
                tape.watch(logits)
                loss = nn.softmax_cross_entropy_with_logits(labels, nn.log_softmax(logits))
            return tape.gradient(loss, logits)

        return weakref.ref(step.get_concrete_function(tf.eye(3), tf.eye(3)).graph)

    graph = traced_graph()
    gc.collect()
    assert graph() is None
