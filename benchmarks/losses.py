"""Forward + backward time of the losses, beside TensorFlow, Keras and optax.

python -m benchmarks.losses [large] [small] [lengths]
"""

import argparse
import itertools
import time

import jax
import keras
import numpy as np
import optax
import tensorflow as tf

import tflogreg
from benchmarks.measure import geometric_mean, in_new_process, medians, print_table, timed

SHAPES = [
    "200000x5",
    "100000x10",
    "76923x13",
    "50000x24",
    "8192x300",
    "512x1000",
    "16x128x2000",
    "1024x32000",
]
KINDS = {
    "sparse": (
        "sparse_softmax_cross_entropy_with_logits",
        "SparseCategoricalCrossentropy",
        optax.softmax_cross_entropy_with_integer_labels,
    ),
    "one-hot": (
        "softmax_cross_entropy_with_logits",
        "CategoricalCrossentropy",
        optax.softmax_cross_entropy,
    ),
    "sigmoid": (
        "sigmoid_cross_entropy_with_logits",
        "BinaryCrossentropy",
        optax.sigmoid_binary_cross_entropy,
    ),
}
MODES = {
    "eager": lambda step: step,
    "tf.function": tf.function,
    "XLA": lambda step: tf.function(step, jit_compile=True),
}
APIS = ("nn", "class")
SIDES = {"ours": (tflogreg.nn, tflogreg.losses), "peer": (tf.nn, keras.losses)}


tf.get_logger().setLevel("ERROR")  # Tracing many steps is the point here.


def batch(kind, shape):
    random = np.random.default_rng(0)
    logits = tf.constant(3 * random.standard_normal(shape, np.float32))
    classes = tf.constant(random.integers(shape[-1], size=shape[:-1]), tf.int32)
    return classes if kind == "sparse" else tf.one_hot(classes, shape[-1]), logits


def step(kind, api, side):
    """The mean loss and its gradient."""
    function_name, class_name, _ = KINDS[kind]
    nn, losses = SIDES[side]
    function, instance = getattr(nn, function_name), getattr(losses, class_name)(from_logits=True)

    def run(labels, logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            if api == "nn":
                loss = tf.reduce_mean(function(labels=labels, logits=logits))
            else:
                loss = instance(labels, logits)
        return loss, tape.gradient(loss, logits)

    return run


def cell(kind, shape, modes):
    """Median and first-call seconds by (mode, api, side), for optax and for a copy."""
    labels, logits = batch(kind, shape)
    calls = {
        (mode, api, side): lambda f=MODES[mode](step(kind, api, side)): f(labels, logits)  # noqa: B008
        for mode, api, side in itertools.product(modes, APIS, SIDES)
    }
    jitted = jax.jit(jax.value_and_grad(lambda z, y: KINDS[kind][2](z, y).mean()))
    arrays = jax.device_put((logits.numpy(), labels.numpy()))
    calls["optax"] = lambda: jax.block_until_ready(jitted(*arrays))
    calls["copy"] = lambda: tf.negative(logits)
    first = {name: timed(call)[0] for name, call in calls.items()}
    for name, call in calls.items():
        if name[0] == "eager":  # Eager calls are compiled once their shape has come back.
            call(), call()
    times = {}
    for mode, api in itertools.product(modes, APIS):
        names = [(mode, api, side) for side in SIDES]
        names += ["optax", "copy"] if (mode, api) == ("XLA", "nn") else []
        times |= medians({name: calls[name] for name in names}, repeats=5, seconds=0.3)
    return times, first


def cells(shape, modes):
    return {kind: cell(kind, tuple(map(int, shape.split("x"))), modes) for kind in KINDS}


def compare(shapes, modes):
    columns = list(itertools.product(modes, APIS))
    rows, ratios = [], []
    for shape in shapes:
        for kind, (times, first) in in_new_process(cells, shape, modes).items():
            fastest = modes[-1], "nn", "ours"
            ratio = [times[*column, "peer"] / times[*column, "ours"] for column in columns]
            ratios.append([*ratio, times["optax"] / times[fastest]])
            ours = [*((*column, "ours") for column in columns), fastest]
            rows.append(
                [
                    shape.replace("x", "×"),
                    kind,
                    *(
                        f"{times[o] * 1e3:.3g} ({r:.2f}×)"
                        for o, r in zip(ours, ratios[-1], strict=True)
                    ),
                    f"{times['copy'] * 1e3:.2g}",
                    " / ".join(f"{first['tf.function', 'nn', side]:.2f}" for side in SIDES),
                ]
            )
    for name, summary in (("geometric mean", geometric_mean), ("worst", min)):
        rows.append([name, "", *(f"{summary(c):.2f}×" for c in zip(*ratios, strict=True)), "", ""])
    names = [f"{mode}, {api}" for mode, api in columns]
    print_table(["Logits", "Loss", *names, "against optax", "copy", "first call, s"], rows)


def fit(kind):
    """Seconds an epoch of 32×10 batches, by side. The last batch is partial, as it usually is."""
    labels, x = (tensor.numpy() for tensor in batch(kind, (16010, 10)))
    calls = {}
    for side, (_, losses) in SIDES.items():
        model = keras.Sequential([keras.Input((10,)), keras.layers.Dense(10)])
        model.compile("sgd", getattr(losses, KINDS[kind][1])(from_logits=True))
        calls[side] = lambda model=model: model.fit(x, labels, batch_size=32, verbose=0)
        calls[side]()
    return medians(calls, repeats=5)


def lengths(kind, side, shortest, width, mode):
    """Seconds for 200 batches of different lengths, tracing and compiling included."""
    labels, logits = batch(kind, (shortest * 4 + 200, width))
    counts = np.random.default_rng(0).choice(np.arange(shortest, len(logits)), 200, replace=False)
    run = step(kind, "nn", side)
    if mode == "one trace":
        specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in (labels, logits)]
        run = tf.function(run, input_signature=specs)
    elif mode == "retraced":
        run = tf.function(run)
    tf.function(lambda x: x + 1)(1.0)  # TensorFlow's own start-up is neither side's.
    start = time.perf_counter()
    for count in counts:
        run(labels[:count], logits[:count])
    return time.perf_counter() - start


def all_lengths(side, shortest, width, modes):
    return {(m, k): lengths(k, side, shortest, width, m) for m in modes for k in KINDS}


def compare_lengths(modes):
    rows = []
    for shortest, width in ((8, 10), (500, 1000)):
        ours, peer = (in_new_process(all_lengths, s, shortest, width, modes) for s in SIDES)
        for mode in modes:
            pairs = [(ours[mode, kind], peer[mode, kind]) for kind in KINDS]
            size = f"{shortest} to {shortest * 4 + 200} × {width}"
            rows.append([size, mode, *(f"{a:.2f} / {b:.2f} ({a / b:.2f})" for a, b in pairs)])
    print_table(["Logits", "Mode", *KINDS], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["large", "small", "lengths"])
    parser.add_argument("--shapes", nargs="+", default=SHAPES, help="such as 64x128x500")
    args = parser.parse_args()
    if "large" in args.parts:
        compare(args.shapes, list(MODES))
    if "small" in args.parts:
        compare(["32x10"], list(MODES))
        times = {kind: fit(kind) for kind in KINDS}
        ratios = [f"{t['ours']:.2f} s ({t['peer'] / t['ours']:.2f}×)" for t in times.values()]
        print_table(["32×10", *KINDS], [["an epoch of `fit`", *ratios]])
    if "lengths" in args.parts:
        compare_lengths(["one trace", "eager", "retraced"])


if __name__ == "__main__":
    main()
