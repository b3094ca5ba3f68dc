import keras
import numpy as np
import pytest
import tensorflow as tf

from tflogreg import models
from tflogreg.experiments.sweeping.optimizers import copy_optimizer
from tflogreg.experiments.sweeping.stack import Stack, can_stack, evaluate

ROWS, BATCH = 37, 8  # the last batch has 5 rows
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 256, (ROWS + 5, 3, 2), np.uint8)
ORDERS = [RANDOM.permutation(len(X))[:ROWS] for _ in range(2)]


class Halving(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1 * 0.5 ** tf.cast(step, tf.float32)


def with_state_outside_its_config():
    optimizer = keras.optimizers.AdamW(Halving(), weight_decay=1.0)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


def factory(classes, normalize, **options):
    adapt_on = X if normalize == "standardize" else None
    return models.logistic_regression(
        (3, 2), classes, normalize=normalize, adapt_on=adapt_on, **options
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "front", "optimizer", "runs"),
    [
        (3, None, lambda: keras.optimizers.Adam(), [(None, 0, 0), ("rescale", 0.01, 0.1)]),
        (2, None, lambda: keras.optimizers.SGD(), [("rescale", 0, 0), ("rescale", 0.1, 0.01)]),
        (
            3,
            "standardize",
            lambda: keras.optimizers.AdamW(0.01, use_ema=True, ema_momentum=0.5),
            [("standardize", 0, 0.1)],
        ),
        (3, None, lambda: keras.optimizers.Lamb(0.01), [("rescale", 0, 0.1)]),
        (3, None, with_state_outside_its_config, [("rescale", 0, 0)]),
    ],
)
def test_a_stacked_run_ends_where_fit_does(classes, front, optimizer, runs):
    y = np.arange(len(X), dtype=np.int32) % classes
    template = factory(classes, front)
    start = models.head_of(template).get_weights()
    stack = Stack(template, optimizer(), len(runs), BATCH, tf.constant(X), tf.constant(y), ROWS)
    settings = [(1 / 255 if normalize == "rescale" else 1, l1, l2) for normalize, l1, l2 in runs]
    for _ in range(2):  # the second start must owe nothing to the first
        stack.reset(start[0], settings)
        for order in ORDERS:
            assert sum(stack.train(order)) == ROWS
            kernels, biases = stack.snapshot()

    batches = [order[i : i + BATCH] for order in ORDERS for i in range(0, ROWS, BATCH)]
    for i, (normalize, l1, l2) in enumerate(runs):
        model = factory(classes, normalize, l1=l1, l2=l2, optimizer=optimizer())
        head = models.head_of(model)
        head.set_weights(start)
        stream = ((X[rows], y[rows]) for rows in batches)
        model.fit(stream, steps_per_epoch=len(batches), shuffle=False, verbose=0)
        assert np.abs(head.kernel.numpy() - start[0]).max() > 1e-3
        np.testing.assert_allclose(kernels[i].T, head.kernel.numpy(), atol=2e-6)
        np.testing.assert_allclose(biases[i], head.bias.numpy(), atol=2e-6)

        scaled = kernels[[i]] * np.float32(settings[i][0])
        accuracy, loss = evaluate(template, scaled, biases[[i]], X, y)
        assert accuracy[0] == np.mean(models.predict_classes(model, X) == y)
        assert loss[0] == pytest.approx(float(model.loss(y, model(X))), rel=1e-4)


def test_only_elementwise_optimizers_are_stacked():
    class Custom(keras.optimizers.SGD):
        pass

    sgd = keras.optimizers.SGD(momentum=0.9, clipvalue=1.0)
    assert can_stack(sgd)
    coupled = [
        copy_optimizer(sgd, clipvalue=None, **{k: 1.0}) for k in ("clipnorm", "global_clipnorm")
    ]
    coupled += [keras.optimizers.Lamb(), keras.optimizers.Adafactor(), Custom()]
    assert not any(map(can_stack, coupled))
