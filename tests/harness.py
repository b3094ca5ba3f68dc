"""Ways to run and differentiate a loss, shared by the tests."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

INF = float("inf")
NAN = float("nan")


def _with_specs(spec):
    def mode(function):
        def run(*args):
            tensors = [tf.convert_to_tensor(a) for a in args]
            return tf.function(function, input_signature=[spec(t) for t in tensors])(*tensors)

        return run

    return mode


def _in_a_session(function):
    def run(*args):
        arrays = [tf.convert_to_tensor(a).numpy() for a in args]
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            feeds = {tf.compat.v1.placeholder(a.dtype, [None] * a.ndim): a for a in arrays}
            results = session.run(function(*feeds), feeds)
        return tf.nest.map_structure(tf.constant, results)

    return run


MODES = {
    "eager": lambda function: lambda *args: function(*map(tf.convert_to_tensor, args)),
    "function": _with_specs(tf.TensorSpec.from_tensor),
    "unknown lengths": _with_specs(lambda t: tf.TensorSpec([None] * t.shape.rank, t.dtype)),
    "unknown rank": _with_specs(lambda t: tf.TensorSpec(None, t.dtype)),
    "session": _in_a_session,
    "xla": lambda function: (
        lambda *args: tf.function(function, jit_compile=True)(*map(tf.convert_to_tensor, args))
    ),
}


def slow(*values):
    """A case that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def modes(*names):
    """Runs a test in each of these modes. Those that compile or leave the rank open are slow."""
    quick = ("eager", "function", "unknown lengths")
    return pytest.mark.parametrize("mode", [n if n in quick else slow(n) for n in names])


every_mode, main_modes = modes(*MODES), modes("eager", "function", "xla")
seeds = st.integers(0, 2**16)


def mirrored_strategy():
    """Two logical CPUs. Collective keys would clash between the strategies of one process."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice())


def with_gradients(function, wrt=(1,)):
    """`function`, returning also the gradients of an unevenly weighted sum of its result."""

    def run(*args):
        watched = [args[i] for i in wrt]
        with tf.GradientTape() as tape:
            tape.watch(watched)
            value = function(*args)
        uneven = tf.reshape(1 + tf.range(tf.size(value)) % 3, tf.shape(value))
        return value, *tape.gradient(value, watched, tf.cast(uneven, value.dtype))

    return run


def value_and_gradient(function):
    """`function(labels, logits)` and the gradient of its sum for the logits."""

    def run(labels, logits, *rest):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            value = function(labels, logits, *rest)
        return value, tape.gradient(value, logits)

    return run


def assert_close(found, expected, rtol=1e-5, atol=0.0):
    for a, b in zip(tf.nest.flatten(found), _leaves(expected, found), strict=True):
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=rtol, atol=atol)


def _leaves(expected, found):
    return expected if isinstance(found, tuple | list) else [expected]


def assert_same(found, expected):
    """Equal dtypes and shapes, and values equal up to the rounding of the dtype."""
    for a, b in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        assert a.dtype == b.dtype
        tolerance = {"float64": 1e-11, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
        assert_close(a, b, rtol=tolerance[a.dtype.name], atol=tolerance[a.dtype.name])


def assert_refused(mode, function, *args, match):
    """An error that matches or, under XLA, which can't raise, NaN."""
    if mode == "xla":
        assert np.isnan(MODES[mode](function)(*args)).any()
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match=match):
            MODES[mode](function)(*args)


def random_batch(kind, shape, seed=0, dtype="float32"):
    """Labels ("sparse", "dense" or "binary") and logits."""
    random = np.random.default_rng(seed)
    logits = tf.cast(3 * random.standard_normal(shape), dtype)
    if kind == "sparse":
        return tf.constant(random.integers(shape[-1], size=shape[:-1])), logits
    labels = random.uniform(0.05, 0.95, size=shape)
    return tf.cast(
        labels / labels.sum(-1, keepdims=True) if kind == "dense" else labels, dtype
    ), logits
