"""Forward + backward time of the losses, beside TensorFlow, Keras and optax.

python -m benchmarks.losses [large] [small] [lengths] [--seed N] [--shapes 64x128x500 ...]
"""

import argparse
import itertools
import time
from functools import partial

import jax
import keras
import numpy as np
import optax
import tensorflow as tf

import tflogreg
from benchmarks.measure import geometric_mean, in_new_process, medians, print_table, timed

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
    "forward": tf.function,
}
COLUMNS = [
    *itertools.product(["tf.function", "XLA"], ["nn", "class"]),
    ("eager", "nn"),
    ("forward", "nn"),
]
SIDES = {"ours": (tflogreg.nn, tflogreg.losses), "peer": (tf.nn, keras.losses)}


tf.get_logger().setLevel("ERROR")  # Tracing many steps is the point here.


def batch(kind, shape):
    random = np.random.default_rng(0)
    logits = tf.constant(3 * random.standard_normal(shape, np.float32))
    classes = tf.constant(random.integers(shape[-1], size=shape[:-1]), tf.int32)
    return classes if kind == "sparse" else tf.one_hot(classes, shape[-1]), logits


def random_shapes(seed, count=8):
    """Shapes of 0.5 to 16 million logits, with widths spread from 2 to 32,000 classes."""
    random = np.random.default_rng(seed)
    widths = 2 * 16_000 ** ((np.arange(count) + random.random(count)) / count)
    sizes = 500_000 * 32 ** random.random(count)
    return [
        f"{int(size / int(width)) + 1}x{int(width)}"
        for size, width in zip(sizes, widths, strict=True)
    ]


def step(kind, api, side, backward=True):
    """The mean loss and its gradient."""
    function_name, class_name, _ = KINDS[kind]
    nn, losses = SIDES[side]
    function, instance = getattr(nn, function_name), getattr(losses, class_name)(from_logits=True)

    def mean_loss(labels, logits):
        if api == "nn":
            return tf.reduce_mean(function(labels=labels, logits=logits))
        return instance(labels, logits)

    def run(labels, logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = mean_loss(labels, logits)
        return loss, tape.gradient(loss, logits)

    return run if backward else mean_loss


def cell(kind, shape, columns):
    """Median and first-call seconds by (mode, api, side), and for optax."""
    labels, logits = batch(kind, shape)
    jitted = jax.jit(jax.value_and_grad(lambda z, y: KINDS[kind][2](z, y).mean()))
    arrays = jax.device_put((logits.numpy(), labels.numpy()))
    times, first = {}, {}
    for mode, api in columns:
        calls = {
            (mode, api, side): partial(
                MODES[mode](step(kind, api, side, mode != "forward")), labels, logits
            )
            for side in SIDES
        }
        first |= {name: timed(call)[0] for name, call in calls.items()}
        times |= medians(calls, repeats=7, seconds=0.15)
    # JAX's threads spin after a call, which would slow the next one, so it doesn't take turns.
    optax_step = {"optax": lambda: jax.block_until_ready(jitted(*arrays))}
    medians(optax_step, repeats=1)
    times |= medians(optax_step, repeats=7, seconds=0.08)
    return times, first


def compare(shapes, columns):
    rows, ratios = [], {kind: [] for kind in KINDS}
    for shape, kind in itertools.product(shapes, KINDS):
        times, first = cell(kind, tuple(map(int, shape.split("x"))), columns)
        ours = [times[*column, "ours"] for column in [*columns, ("XLA", "nn")]]
        peers = [*(times[*column, "peer"] for column in columns), times["optax"]]
        ratios[kind].append(np.divide(peers, ours))
        cells = (f"{o * 1e3:.3g} ({p / o:.2f}×)" for o, p in zip(ours, peers, strict=True))
        firsts = " / ".join(f"{first['tf.function', 'nn', side]:.2f}" for side in SIDES)
        rows.append([shape.replace("x", "×"), kind, *cells, firsts])
    if len(shapes) > 1:
        ratios["all"] = [row for kind in KINDS for row in ratios[kind]]
        for name, summary in (("geometric mean", geometric_mean), ("worst", min)):
            for kind, found in ratios.items():
                rows.append([name, kind, *(f"{summary(c):.2f}×" for c in np.transpose(found)), ""])
    names = [f"{mode}, {api}" for mode, api in columns]
    print_table(["Logits", "Loss", *names, "against optax", "first call, s"], rows)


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
    parser.add_argument("--shapes", nargs="+", help="such as 64x128x500, in place of random ones")
    parser.add_argument("--seed", type=int, default=0, help="picks the random shapes")
    args = parser.parse_args()
    if "large" in args.parts:
        compare(args.shapes or random_shapes(args.seed), COLUMNS)
    if "small" in args.parts:
        compare(["32x10"], COLUMNS)
        times = {kind: fit(kind) for kind in KINDS}
        ratios = [f"{t['ours']:.2f} s ({t['peer'] / t['ours']:.2f}×)" for t in times.values()]
        print_table(["32×10", *KINDS], [["an epoch of `fit`", *ratios]])
    if "lengths" in args.parts:
        compare_lengths(["one trace", "eager"])


if __name__ == "__main__":
    main()
