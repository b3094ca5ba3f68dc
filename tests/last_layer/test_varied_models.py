"""For Keras models of many kinds, `solve` reports the model's own loss and leaves no gradient."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, regularizers

import tflogreg

ROWS, STEPS, WIDTH = 60, 3, 4


class Subclassed(keras.Model):
    def __init__(self, steps):
        super().__init__()
        self.steps = {"all": list(steps)}

    def call(self, x):
        for step in self.steps["all"]:
            x = step(x)
        return x


def sequential(inputs, front, ending):
    model = keras.Sequential()
    for layer in (inputs, *front, *ending):
        model.add(layer)
    return model


def functional(inputs, front, ending):
    x = inputs
    for layer in (*front, *ending):
        x = layer(x)
    return keras.Model(inputs, x)


def nested(inputs, front, ending):
    return functional(inputs, front, [keras.Sequential(ending)])


def with_a_head_from_another_model(inputs, front, ending):
    functional(keras.Input(inputs.shape[1:], dtype=inputs.dtype), front, ending)
    return functional(inputs, front, ending)


def subclassed(inputs, front, ending):
    return Subclassed([*front, *ending])


BUILDERS = [sequential, functional, nested, with_a_head_from_another_model, subclassed]


def draw(random, *choices):
    return choices[random.integers(len(choices))]


def draw_front(random):
    """Inputs, the layers before the head, and the shape of the losses."""
    table, sequences = random.normal(size=(ROWS, WIDTH)), random.normal(size=(ROWS, STEPS, WIDTH))
    tokens = random.integers(0, 6, (ROWS, STEPS))
    return draw(
        random,
        (table, [], (ROWS,)),
        (50 * table + 9, [layers.Rescaling(0.02, -0.5), layers.Dropout(0.5)], (ROWS,)),
        (table, [layers.Dense(5, "tanh"), layers.BatchNormalization()], (ROWS,)),
        (table, [layers.Lambda(lambda x: tf.nn.relu(x) - 0.3)], (ROWS,)),
        (sequences, [layers.Flatten()], (ROWS,)),
        (sequences, [], (ROWS, STEPS)),
        (tokens, [layers.Embedding(6, 3, "random_normal", mask_zero=True)], (ROWS, STEPS)),
    )


def draw_loss(random, shape):
    """A loss, the units and the activation that suit it, and labels."""
    module = draw(random, keras.losses, tflogreg.losses)
    classes = random.integers(0, 3, shape)
    one_hot, from_logits = np.eye(3)[classes], draw(random, False, True)
    binary = one_hot[..., : draw(random, 1, 3)]
    name, activation, y = draw(
        random,
        ("BinaryCrossentropy", "sigmoid", binary),
        ("CategoricalCrossentropy", "softmax", 0.9 * one_hot + 0.1 / 3),
        ("SparseCategoricalCrossentropy", "softmax", classes),
        ("SquaredHinge", None, draw(random, binary, 2 * binary - 1)),
    )
    offered = {
        "reduction": draw(random, "mean", "mean_with_sample_weight"),
        "label_smoothing": 0.15,
        "pos_weight": 2.5,
        "class_weight": draw(random, [0.5, 1.0, 3.0], {2: 3.0}),
        "ignore_class": 7,
    }
    accepted = getattr(module, name)().get_config()
    options = {k: v for k, v in offered.items() if k in accepted and random.random() < 0.5}
    if "ignore_class" in options:
        y = y.copy()
        y[random.random(shape) < 0.2] = 7
    if activation:
        options["from_logits"] = from_logits
    units = y.shape[-1] if y.shape != shape else 3
    return getattr(module, name)(**options), units, None if from_logits else activation, y


@pytest.mark.parametrize("seed", range(40))
def test_the_objective_is_the_models_own_loss_at_its_minimum(seed):
    random = np.random.default_rng(seed)
    keras.utils.set_random_seed(seed)
    x, front, shape = draw_front(random)
    x = x.astype("float32" if x.dtype.kind == "f" else "int32")
    loss, units, activation, y = draw_loss(random, shape)
    is_apart = draw(random, False, True)
    head = layers.Dense(
        units,
        None if is_apart else activation,
        use_bias=draw(random, True, True, False),
        kernel_regularizer=draw(random, regularizers.L2(0.01), regularizers.L1L2(0.0, 0.1)),
        bias_regularizer=draw(random, None, regularizers.L2(0.05)),
    )
    ending = [head, layers.Activation(activation or "linear")] if is_apart else [head]
    model = BUILDERS[seed % len(BUILDERS)](keras.Input(x.shape[1:], dtype=x.dtype), front, ending)
    model.compile(loss=loss, loss_weights=draw(random, None, [2.0]))
    weights = draw(random, None, random.integers(0, 3, shape).astype("float32"))

    if draw(random, False, True):
        arrays = (x, y) if weights is None else (x, y, weights)
        solution = tflogreg.solve(model, tf.data.Dataset.from_tensor_slices(arrays).batch(25))
    else:
        solution = tflogreg.solve(model, x, y, sample_weight=weights)

    with tf.GradientTape() as tape:
        own = model.compute_loss(x, tf.constant(y), model(x, training=False), weights)
    assert solution.converged
    assert solution.objective == pytest.approx(float(own), rel=1e-5)
    for gradient in tape.gradient(own, head.trainable_weights):
        np.testing.assert_allclose(gradient, 0, atol=2e-5)
