"""The fused head against `Dense` + `tf.nn`: forward + backward time, and added memory.

python -m benchmarks.fused
"""

import statistics

import keras
import numpy as np
import tensorflow as tf

import tflogreg
from benchmarks.measure import added_memory, in_new_process, print_table, timed

FEATURES, CLASSES = 256, 32_000


def function_step(side, x, y):
    dense = keras.layers.Dense(CLASSES)
    dense.build(x.shape)
    x, y = tf.constant(x), tf.constant(y)

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            tape.watch(x)
            if side == "fused":
                loss = tflogreg.nn.linear_softmax_cross_entropy(y, x, dense.kernel, dense.bias)
            else:
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, dense(x)))
        return loss, tape.gradient(loss, [x, dense.kernel.value, dense.bias.value])

    return lambda: step(x, y)


def keras_step(method, side, x, y):
    backbone = keras.layers.Dense(FEATURES)
    if side == "fused":
        model = tflogreg.models.FusedSoftmaxClassifier(backbone, CLASSES)
        model.compile("sgd")
    else:
        model = keras.Sequential([backbone, keras.layers.Dense(CLASSES)])
        model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model(x[:1])
    return lambda: getattr(model, method)(x, y, batch_size=len(y), verbose=0)


def measure(interface, side, rows):
    """The first call's seconds, the median of the later ones, and the most memory added by any."""
    random = np.random.default_rng(0)
    x, y = random.standard_normal((rows, FEATURES), np.float32), random.integers(CLASSES, size=rows)
    is_function = interface == "tf.function"
    step = function_step(side, x, y) if is_function else keras_step(interface, side, x, y)
    times = []
    memory = added_memory(lambda: times.extend(timed(step)[0] for _ in range(4)))
    return times[0], statistics.median(times[1:]), memory


def cells(first, later, memory):
    return [f"{later:.2f} s ({first:.2f})", f"{memory / 1e6:,.0f} MB"]


def rows():
    for interface in ("tf.function", "fit", "evaluate"):
        ours, peer = (in_new_process(measure, interface, s, 8192) for s in ("fused", "dense"))
        ratios = [f"{peer[1] / ours[1]:.2f}×", f"{ours[2] / peer[2]:.2f}"]
        yield [f"`{interface}`", "8,192", *cells(*ours), *cells(*peer), *ratios]
    tenfold = in_new_process(measure, "tf.function", "fused", 81_920)
    yield ["`tf.function`", "81,920", *cells(*tenfold), "", "", "", ""]


if __name__ == "__main__":
    header = ["Through", "Rows", "Fused (first call)", "Memory", "Dense (first call)", "Memory"]
    print_table([*header, "Speed", "Share of memory"], rows())
