"""The same few ways to compile and differentiate a function, under any of Keras's backends."""

import contextlib

import keras
import numpy as np
from keras import ops

BACKEND = keras.config.backend()

if BACKEND == "tensorflow":
    import tensorflow as tf

    with_float64 = contextlib.nullcontext
    vmap = tf.vectorized_map

    def compiled(function):
        return tf.function(function, jit_compile=True, autograph=False)

    def gradient(function, x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = function(x)
        return tape.gradient(value, x)

    def jvp(function, x, direction):
        with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
            value = function(x)
        return accumulator.jvp(value)

elif BACKEND == "jax":
    import jax

    compiled = jax.jit

    def with_float64():
        return jax.enable_x64(True)

    def vmap(function, x):
        return jax.vmap(function)(x)

    def gradient(function, x):
        return jax.grad(lambda x: function(x).sum())(x)

    def jvp(function, x, direction):
        return jax.jvp(function, (x,), (direction,))[1]

else:
    import torch

    with_float64 = contextlib.nullcontext

    def compiled(function):
        return function  # Keras doesn't compile for PyTorch. Large losses compile themselves.

    def vmap(function, x):
        return torch.func.vmap(function)(x)

    def gradient(function, x):
        if torch._C._are_functorch_transforms_active():
            return torch.func.grad(lambda x: function(x).sum())(x)
        is_nested = x.requires_grad
        x = x.requires_grad_() if is_nested else x.detach().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x, create_graph=is_nested)[0]

    def jvp(function, x, direction):
        return torch.func.jvp(function, (x,), (direction,))[1]


def tensor(x, dtype=None):
    """Python's numbers become 32 bits wide, and arrays keep their dtype."""
    default = {"f": "float32", "i": "int32", "b": "bool"}.get(np.asarray(x).dtype.kind)
    return ops.convert_to_tensor(x, dtype or getattr(x, "dtype", default))


def assert_close(found, expected, rtol=1e-5, atol=0.0):
    found = np.asarray(ops.convert_to_numpy(found), float)
    expected = np.asarray(ops.convert_to_numpy(expected) if ops.is_tensor(expected) else expected)
    np.testing.assert_allclose(found, expected.astype(float), rtol, atol, strict=True)
