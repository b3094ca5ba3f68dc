"""The losses under the transforms that only JAX has."""

import keras
import numpy as np
import pytest

from tests.backends.autodiff import BACKEND, assert_close
from tflogreg import families, losses

if BACKEND != "jax":
    pytest.skip("These transforms are JAX's.", allow_module_level=True)

import jax

_random = np.random.default_rng(0)
Z = _random.normal(size=(4, 3)).astype("float32")
WEIGHTS = _random.uniform(size=4).astype("float32")
LABELS = {
    "SparseCategoricalCrossentropy": np.array([0, 2, 1, 0], "int32"),
    "BinaryCrossentropy": _random.uniform(size=(4, 3)).astype("float32"),
}


def scanned(f):
    return lambda z: jax.lax.scan(lambda total, x: (total + f(x), None), 0.0, z * Z[:2, :1, None])[
        0
    ]


def forward(f):
    return lambda z: jax.jvp(f, (z,), (z,))[1]


TRANSFORMS = {
    "checkpoint": lambda f: jax.grad(jax.checkpoint(f)),
    "checkpoints in a scan": lambda f: jax.grad(scanned(jax.checkpoint(f))),
    "hessian": jax.hessian,
    "hessian of a checkpoint": lambda f: jax.hessian(jax.checkpoint(f)),
    "forward twice": lambda f: jax.jacfwd(jax.jacfwd(f)),
    "gradient of forward": lambda f: jax.grad(forward(f)),
    "linearize": lambda f: lambda z: jax.linearize(f, z)[1](z),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", LABELS)
def test_against_keras(name, transform):
    def transformed(module):
        loss = getattr(module, name)(from_logits=True)
        return jax.jit(TRANSFORMS[transform](lambda z: loss(LABELS[name], z, WEIGHTS)))(Z)

    assert_close(transformed(losses), transformed(keras.losses), 1e-4, 1e-6)


def test_a_checkpoint_keeps_the_tails_and_skips_rows_without_weight():
    z, weights = np.float32([[20, 0], [np.nan, 0]]), np.float32([1, 0])
    loss = losses.SparseCategoricalCrossentropy(True, reduction="sum")
    slope = jax.grad(jax.checkpoint(lambda z: loss(np.int32([0, 9]), z, weights)))(z)
    assert_close(slope, [[-2.0611536e-9, 2.0611536e-9], [0, 0]])


def test_a_checkpoint_around_a_link_that_is_computed_in_float64():
    loss = losses.FamilyLoss(families.TwoClass(families.Probit()))
    slope = jax.grad(jax.checkpoint(lambda z: loss(np.int32([1]), z)))(np.float32([[0]]))
    assert_close(slope, [[-np.sqrt(2 / np.pi)]])


def test_a_subclass_may_transform_the_base_call():
    class Checkpointed(losses.SparseCategoricalCrossentropy):
        def call(self, y_true, y_pred):
            return jax.checkpoint(super().call)(y_true, y_pred)

    ours, expected = (
        jax.jit(jax.grad(kind(True), 1))(LABELS["SparseCategoricalCrossentropy"], Z)
        for kind in (Checkpointed, keras.losses.SparseCategoricalCrossentropy)
    )
    assert_close(ours, expected)
