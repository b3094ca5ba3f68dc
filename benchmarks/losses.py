"""Forward + backward time of the losses, under TensorFlow, beside `tf.nn` and Keras.

python -m benchmarks.losses [large] [small] [varying] [--seed N] [--shapes 64x128x500 ...]
"""

import argparse
import itertools
from functools import partial

import keras
import numpy as np
import tensorflow as tf

import tflogreg
from benchmarks.measure import (
    geometric_mean,
    in_new_process,
    medians,
    parsed_shape,
    print_table,
    random_shapes,
    timed,
)

KINDS = {
    "sparse": ("sparse_softmax_cross_entropy_with_logits", "SparseCategoricalCrossentropy"),
    "one-hot": ("softmax_cross_entropy_with_logits", "CategoricalCrossentropy"),
    "sigmoid": ("sigmoid_cross_entropy_with_logits", "BinaryCrossentropy"),
}
MODES = {
    "tf.function": lambda step, batch: tf.function(step),
    "XLA": lambda step, batch: tf.function(step, jit_compile=True),
    "unknown rows": lambda step, batch: traced_once(step, batch, unknown_axes=1),
    "eager": lambda step, batch: step,
}
COLUMNS = [
    *itertools.product(["tf.function", "XLA"], ["nn", "class"]),
    ("unknown rows", "nn"),
    ("eager", "nn"),
]
SIDES = {"ours": (tflogreg.nn, tflogreg.losses), "peer": (tf.nn, keras.losses)}


tf.get_logger().setLevel("ERROR")  # Tracing many steps is the point here.


def batch(kind, shape):
    random = np.random.default_rng(0)
    logits = tf.constant(3 * random.standard_normal(shape, np.float32))
    classes = tf.constant(random.integers(shape[-1], size=shape[:-1]), tf.int32)
    return classes if kind == "sparse" else tf.one_hot(classes, shape[-1]), logits


def traced_once(function, batch, unknown_axes):
    shapes = ([None] * min(unknown_axes, x.ndim) + x.shape[unknown_axes:].as_list() for x in batch)
    specs = [tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, batch, strict=True)]
    return tf.function(function, input_signature=specs)


def step(kind, api, side):
    """The mean loss and its gradient."""
    function_name, class_name = KINDS[kind]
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

    return run


def cell(kind, shape, mode, api):
    """Our median seconds and the peer's, and the same for the first call."""
    tensors = batch(kind, shape)
    calls = {side: partial(MODES[mode](step(kind, api, side), tensors), *tensors) for side in SIDES}
    first = [timed(call)[0] for call in calls.values()]
    return *medians(calls, repeats=7, seconds=0.15).values(), first


def compare(shapes, kinds):
    rows, ratios = [], {kind: [] for kind in kinds}
    for shape, kind in itertools.product(shapes, kinds):
        cells = [cell(kind, shape, *column) for column in COLUMNS]
        ratios[kind].append([peer / ours for ours, peer, _ in cells])
        times = (f"{ours * 1e3:.3g} ({peer / ours:.2f}×)" for ours, peer, _ in cells)
        first = " / ".join(f"{seconds:.2f}" for seconds in cells[0][2])
        rows.append(["×".join(map(str, shape)), kind, *times, first])
    for name, summary in [("geometric mean", geometric_mean), ("worst", min)] * (len(shapes) > 1):
        for kind, found in ratios.items():
            rows.append([name, kind, *(f"{summary(c):.2f}×" for c in np.transpose(found)), ""])
    print_table(["Logits", "Loss", *map(", ".join, COLUMNS), "first call, s"], rows)


def fit(kind, classes):
    """The peer's seconds an epoch over ours. The last batch of 32 is partial, as it usually is."""
    labels, calls = batch(kind, (9610, classes))[0].numpy(), {}
    x = np.random.default_rng(0).standard_normal((len(labels), 20), np.float32)
    # A dataset that tunes itself ends an epoch on a timer, which would round the times.
    options = tf.data.Options()
    options.autotune.enabled = False
    data = tf.data.Dataset.from_tensor_slices((x, labels)).batch(32).cache().with_options(options)
    for side, (_, losses) in SIDES.items():
        model = keras.Sequential([keras.Input((20,)), keras.layers.Dense(classes)])
        model.compile("sgd", getattr(losses, KINDS[kind][1])(from_logits=True))
        calls[side] = partial(model.fit, data, shuffle=False, verbose=0)
        calls[side]()
    times = medians(calls, repeats=7)
    return f"{times['ours']:.2f} s ({times['peer'] / times['ours']:.2f}×)"


VARYING = {
    "8 to 207 rows × 10": [(rows, 10) for rows in range(8, 208)],
    "500 to 2,092 rows × 1,000": [(rows, 1000) for rows in range(500, 2100, 8)],
    "64 × 600 to 799 classes": [(64, width) for width in range(600, 800)],
    "512 × 1,000 to 1,199 classes": [(512, width) for width in range(1000, 1200)],
}


def varying(side, kinds):
    """Seconds for 200 batches of different shapes, tracing and compiling included."""
    tf.function(lambda x: x + 1)(1.0)  # TensorFlow's own start-up is neither side's.
    times = {}
    for (name, shapes), mode, kind in itertools.product(
        VARYING.items(), ["one trace", "eager"], kinds
    ):
        labels, logits = batch(kind, max(shapes))
        run, total = step(kind, "nn", side), 0.0
        if mode == "one trace":
            run = traced_once(run, (labels, logits), unknown_axes=1 if "rows" in name else 2)
        for rows, width in shapes:
            y = labels[:rows] % width if kind == "sparse" else labels[:rows, :width]
            total += timed(partial(run, y, logits[:rows, :width]))[0]
        times[name, mode, kind] = total
    return times


def compare_varying(kinds):
    ours, peer = (in_new_process(varying, side, kinds) for side in SIDES)
    rows = []
    for row in itertools.product(VARYING, ["one trace", "eager"]):
        pairs = [(ours[*row, kind], peer[*row, kind]) for kind in kinds]
        rows.append([*row, *(f"{a:.2f} / {b:.2f} ({a / b:.2f})" for a, b in pairs)])
    print_table(["Logits", "Mode", *kinds], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["large", "small", "varying"])
    parser.add_argument("--shapes", nargs="+", type=parsed_shape, help="such as 64x128x500")
    parser.add_argument("--seed", type=int, default=0, help="picks the random shapes")
    parser.add_argument("--losses", nargs="+", choices=KINDS, default=list(KINDS))
    args = parser.parse_args()
    if "large" in args.parts:
        compare(args.shapes or random_shapes(args.seed), args.losses)
    if "small" in args.parts:
        compare([(32, 10)], args.losses)
        rows = [[n, *(fit(kind, n) for kind in args.losses)] for n in (10, 100, 1000)]
        print_table(["Classes in `fit`", *args.losses], rows)
    if "varying" in args.parts:
        compare_varying(args.losses)


if __name__ == "__main__":
    main()
