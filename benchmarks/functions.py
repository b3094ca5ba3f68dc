"""Forward + backward time of the functions and options that `benchmarks.losses` leaves out.

python -m benchmarks.functions [--eager] [PART OF A NAME ...]
"""

import argparse
from functools import partial
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf

from benchmarks.measure import medians, print_table
from tflogreg import losses, nn

SHAPES = [(48, 7), (61_003, 12), (19, 77, 830)]
OURS = SimpleNamespace(nn=nn, v1=losses, classes=losses, kl=nn.kl_divergence)
PEER = SimpleNamespace(
    nn=tf.nn, v1=tf.compat.v1.losses, classes=keras.losses, kl=keras.losses.kl_divergence
)

tf.get_logger().setLevel("ERROR")  # Tracing many steps is the point here.


def cases(api, shape):
    """By name, a function of one tensor, and that tensor."""
    random = np.random.default_rng(0)
    z = tf.constant(random.normal(size=shape), tf.float32)
    index = tf.constant(random.integers(shape[-1], size=shape[:-1]))
    hot, weights = tf.one_hot(index, shape[-1]), tf.constant(random.random(shape[:-1]), tf.float32)
    p = tf.constant(tf.nn.softmax(z).numpy())  # A copy has no cached logits.
    sparse = partial(api.nn.sparse_softmax_cross_entropy_with_logits, index)

    def instance(name, labels, **options):
        return partial(getattr(api.classes, name)(**options), labels, sample_weight=weights)

    def from_logits(teacher, student):
        if api is OURS:
            return losses.KLDivergence(from_logits=True, temperature=2.0)(teacher, student)
        return keras.losses.KLDivergence()(tf.nn.softmax(teacher / 2), tf.nn.softmax(student / 2))

    return {
        "binary focal": (instance("BinaryFocalCrossentropy", hot, from_logits=True), z),
        "one-hot focal": (instance("CategoricalFocalCrossentropy", hot, from_logits=True), z),
        "sparse focal": (
            instance("SparseCategoricalFocalCrossentropy", index, from_logits=True),
            z,
        ),
        "`KLDivergence`, from logits": (partial(from_logits, tf.reverse(z, [-1])), z),
        "`KLDivergence`": (instance("KLDivergence", tf.reverse(p, [-1])), p),
        "`CategoricalHinge`": (instance("CategoricalHinge", hot), z),
        "version 1 `log_loss`": (partial(api.v1.log_loss, hot), p),
        "weighted": (partial(api.nn.weighted_cross_entropy_with_logits, hot, pos_weight=2.0), z),
        "sparse, bfloat16": (sparse, tf.cast(z, tf.bfloat16)),
        "sparse, float64": (sparse, tf.cast(z, tf.float64)),
        "version 1 sigmoid": (partial(api.v1.sigmoid_cross_entropy, hot), z),
        "version 1 softmax": (partial(api.v1.softmax_cross_entropy, hot, weights=weights), z),
        "`ignore_class`": (
            instance("SparseCategoricalCrossentropy", index, from_logits=True, ignore_class=0),
            z,
        ),
        "`label_smoothing`": (
            instance("CategoricalCrossentropy", hot, from_logits=True, label_smoothing=0.1),
            z,
        ),
        "`Hinge`": (instance("Hinge", hot), z),
        "sparse, of probabilities": (instance("SparseCategoricalCrossentropy", index), p),
        "one-hot, of probabilities": (instance("CategoricalCrossentropy", hot), p),
        "binary, of probabilities": (instance("BinaryCrossentropy", hot), p),
        "`sigmoid`": (lambda x: hot * api.nn.sigmoid(x), z),
        "`softmax`": (lambda x: hot * api.nn.softmax(x), z),
        "`log_softmax`": (lambda x: hot * api.nn.log_softmax(x), z),
        "`kl_divergence`": (partial(api.kl, p), tf.reverse(p, [-1])),
    }


def step(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(function(x))
    return total, tape.gradient(total, x)


def ratio(ours, peer, eager):
    calls = {}
    for side, (function, x) in (("ours", ours), ("peer", peer)):
        run = partial(step, function)
        calls[side] = partial(run if eager else tf.function(run), x)
    medians(calls, repeats=2)  # Traces and compiles.
    ours, peer = medians(calls, repeats=7, seconds=0.15).values()
    return f"{peer / ours:.2f}×"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--eager", action="store_true")
    args = parser.parse_args()
    pairs = [(cases(OURS, shape), cases(PEER, shape)) for shape in SHAPES]
    names = [name for name in pairs[0][0] if any(part in name for part in args.names)]
    print_table(
        ["Function", *("×".join(map(str, shape)) for shape in SHAPES)],
        ([name, *(ratio(a[name], b[name], args.eager) for a, b in pairs)] for name in names),
    )
