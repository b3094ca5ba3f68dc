"""The fused head against `Dense` + `tf.nn`: forward + backward time, and added memory.

python -m benchmarks.fused [CASE ...]

Each side of each case runs in a fresh process, after one tiny step that loads the code it needs.
Set TF_ENABLE_ONEDNN_OPTS to 0 or 1 to choose the products that `Dense` uses.
"""

import statistics
import sys
from typing import NamedTuple

import numpy as np

from benchmarks.measure import added_memory, in_new_process, print_table, timed

IGNORED = -1


class Case(NamedTuple):
    interface: str = "tf.function"
    rows: int = 8192
    features: int = 256
    classes: int = 32_000
    policy: str = "float32"
    ignored: float = 0.0
    has_peer: bool = True


WIDE = Case(rows=6144, features=384, classes=50_257)
CASES = {
    "plain": Case(),
    "plain-wide": WIDE,
    "narrow": Case(rows=4096, features=192, classes=50_257),
    "few-classes": Case(rows=50_000, features=64, classes=2000),
    "few-rows": Case(rows=200),
    "half-ignored": Case(ignored=0.5),
    "half-ignored-wide": WIDE._replace(ignored=0.5),
    "bfloat16": Case(policy="mixed_bfloat16"),
    "bfloat16-wide": WIDE._replace(policy="mixed_bfloat16"),
    "eager": Case("eager"),
    "xla": Case("xla"),
    "fit": Case("fit", rows=4096),
    "evaluate": Case("evaluate", rows=4096),
    "tenfold": Case(rows=81_920, has_peer=False),
}


def function_step(case, side, x, y):
    import keras
    import tensorflow as tf

    from tflogreg import nn

    dense = keras.layers.Dense(case.classes, dtype=case.policy)
    dense.build(x.shape)
    x, y = tf.cast(x, dense.compute_dtype), tf.constant(y)

    def fused(x, y):
        return nn.linear_softmax_cross_entropy(y, x, dense.kernel, dense.bias, ignore_class=IGNORED)

    def unfused(x, y):
        logits = tf.cast(dense(x), tf.float32)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.maximum(y, 0), logits)
        kept = tf.cast(y != IGNORED, tf.float32)
        return tf.reduce_sum(losses * kept) / tf.reduce_sum(kept)

    def step(x, y):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = (fused if side == "fused" else unfused)(x, y)
        return loss, tape.gradient(loss, [x, dense.kernel.value, dense.bias.value])

    if case.interface != "eager":
        step = tf.function(step, jit_compile=case.interface == "xla" or None)
    return lambda: step(x, y)


def keras_step(case, side, x, y):
    import keras
    import tensorflow as tf

    from tflogreg import models

    backbone = keras.layers.Dense(case.features)
    if side == "fused":
        model, loss = models.FusedSoftmaxClassifier(backbone, case.classes), None
    else:
        model = keras.Sequential([backbone, keras.layers.Dense(case.classes)])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("sgd", loss, metrics=["accuracy"])
    model(x[:1])
    # With arrays, the times of such short calls come out near 0.01 s times a power of 2.
    options = tf.data.Options()
    options.autotune.enabled = False
    batch = tf.data.Dataset.from_tensors((x, y)).with_options(options)
    return lambda: getattr(model, case.interface)(batch, verbose=0)


def prepared_step(case, side):
    random = np.random.default_rng(0)
    x = random.standard_normal((case.rows, case.features), np.float32)
    y = random.integers(case.classes, size=case.rows)
    y[random.random(case.rows) < case.ignored] = IGNORED
    make_step = keras_step if case.interface in ("fit", "evaluate") else function_step
    return make_step(case, side, x, y)


def measure(case, side):
    """The first call's seconds, the median of the later ones, and the most memory added by any."""
    prepared_step(case._replace(rows=1024, features=8, classes=1000), side)()
    step, times = prepared_step(case, side), []
    memory = added_memory(lambda: times.extend(timed(step)[0] for _ in range(4)))
    return times[0], statistics.median(times[1:]), memory


def cells(first, later, memory):
    return [f"{later:.2f} s ({first:.2f})", f"{memory / 1e6:,.0f} MB"]


def row(name):
    case = CASES[name]
    ours = in_new_process(measure, case, "fused")
    start = [name, f"{case.rows:,} × {case.features} × {case.classes:,}", *cells(*ours)]
    if not case.has_peer:
        return [*start, "", "", "", ""]
    peer = in_new_process(measure, case, "dense")
    return [*start, *cells(*peer), f"{peer[1] / ours[1]:.2f}×", f"{ours[2] / peer[2]:.2f}"]


if __name__ == "__main__":
    header = ["Case", "Rows × features × classes", "Fused (first call)", "Memory"]
    header += ["Dense (first call)", "Memory", "Speed", "Share of memory"]
    print_table(header, map(row, sys.argv[1:] or CASES))
