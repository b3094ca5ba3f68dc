"""Subclasses in TensorFlow's graphs. `tests/backends` has what holds for every backend."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.harness import (
    MODES,
    assert_close,
    assert_refused,
    modes,
    random_batch,
    value_and_gradient,
)
from tflogreg import losses
from tflogreg.losses import SparseCategoricalCrossentropy as Sparse

LOG2 = np.log(2)
ZEROS = np.zeros((4, 2), "float32")


def subclass(base, body):
    class Subclass(base):
        def call(self, y_true, y_pred):
            inherited = super().call
            return body(lambda y, z: inherited(y, z), y_true, y_pred)

    return Subclass


def hardest(count):
    return lambda call, y, z: tf.math.top_k(call(y, z), count).values


BODIES = {
    "the hardest two": hardest(2),
    "the hardest one": hardest(1),
    "two calls": lambda call, y, z: call(y, z) + call(y[:1], 2 * z[:1]),
    "a function": lambda call, y, z: tf.function(call)(y, z),
    "a branch": lambda call, y, z: tf.cond(z[0, 0, 0] > 0, lambda: call(y, z), lambda: call(y, -z)),
    "a loop": lambda call, y, z: tf.map_fn(lambda x: call(*x), (y, z), fn_output_signature=z.dtype),
}


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize(
    ("name", "kind", "mode"),
    [
        ("SparseCategoricalCrossentropy", "sparse", "eager"),
        ("SparseCategoricalCrossentropy", "sparse", "unknown lengths"),
        ("BinaryCrossentropy", "binary", "unknown lengths"),
    ],
)
def test_against_the_same_subclass_of_keras(name, kind, mode, body):
    ours, expected = (
        value_and_gradient(subclass(getattr(module, name), BODIES[body])(from_logits=True))
        for module in (losses, keras.losses)
    )
    batch = random_batch(kind, (4, 3, 5))
    assert_close(MODES[mode](ours)(*batch), expected(*batch), 1e-4, 1e-7)


@modes("eager", "unknown lengths", "unknown rank", "xla")
@pytest.mark.parametrize(
    ("body", "expected"), [(lambda call, y, z: 1.0 * call(y, z), LOG2), (hardest(2), LOG2 / 2)]
)
def test_ignored_and_invalid_labels(body, expected, mode):
    # A result of another shape counts an ignored label as a loss of 0.
    loss = subclass(Sparse, body)(True, ignore_class=255)
    assert_close(MODES[mode](loss)([255, 255, 0, 255], ZEROS), expected)
    assert_refused(mode, loss, [0, 1, 0, 2], ZEROS, match="whole numbers")


@pytest.mark.parametrize("body", [lambda call, y, z: 1.0 * call(y, z), hardest(2)])
def test_a_graph_for_unknown_lengths_may_be_compiled(body):
    loss = subclass(Sparse, body)(True, ignore_class=255, class_weight=[2, 2])
    specs = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None, 2])
    run = tf.function(value_and_gradient(loss), input_signature=specs, jit_compile=True)
    assert_close(run([0, 1, 0, 255], ZEROS)[0], 2 * LOG2)
