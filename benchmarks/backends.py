"""Forward + backward time of the loss classes under JAX or PyTorch, on a CPU or a GPU.

KERAS_BACKEND=jax python -m benchmarks.backends [--seed N] [--shapes 8192x50257 ...]
"""

import argparse
import itertools
from functools import partial

import keras
import numpy as np

import tflogreg
from benchmarks.measure import (
    geometric_mean,
    medians,
    parsed_shape,
    print_table,
    random_shapes,
    timed,
)

CLASSES = {
    "sparse": "SparseCategoricalCrossentropy",
    "one-hot": "CategoricalCrossentropy",
    "sigmoid": "BinaryCrossentropy",
}

if keras.config.backend() == "jax":
    import jax
    import optax

    PEER, INDEX = "optax", "int32"
    FUNCTIONS = {
        "sparse": lambda y, z: optax.softmax_cross_entropy_with_integer_labels(z, y).mean(),
        "one-hot": lambda y, z: optax.softmax_cross_entropy(z, y).mean(),
        "sigmoid": lambda y, z: optax.sigmoid_binary_cross_entropy(z, y).mean(),
    }

    def step(loss):
        compiled = jax.jit(jax.value_and_grad(loss, 1))
        return lambda y, z: jax.block_until_ready(compiled(y, z))

    def copy(z):
        return jax.block_until_ready(z.copy())

else:
    import torch
    from torch.nn import functional

    PEER, INDEX = "torch.nn.functional", "int64"
    FUNCTIONS = {
        "sparse": lambda y, z: functional.cross_entropy(z, y),
        "one-hot": lambda y, z: functional.cross_entropy(z, y),
        "sigmoid": lambda y, z: functional.binary_cross_entropy_with_logits(z, y),
    }

    def finished(x):
        return torch.cuda.synchronize() if x.is_cuda else None

    def step(loss):
        def run(y, z):
            z = z.detach().requires_grad_()
            finished(torch.autograd.grad(loss(y, z), z)[0])

        return run

    def copy(z):
        finished(z.clone())


def cell(kind, shape):
    """The median seconds of each side, and those of our first call."""
    logits = 3 * keras.random.normal(shape, seed=0)
    classes = np.random.default_rng(0).integers(shape[-1], size=shape[:-1])
    labels = keras.ops.convert_to_tensor(classes, INDEX)
    labels = labels if kind == "sparse" else keras.ops.one_hot(labels, shape[-1])
    losses = {
        "ours": getattr(tflogreg.losses, CLASSES[kind])(from_logits=True),
        PEER: FUNCTIONS[kind],
        "Keras": getattr(keras.losses, CLASSES[kind])(from_logits=True),
    }
    calls = {name: partial(step(loss), labels, logits) for name, loss in losses.items()}
    calls["copy"] = partial(copy, logits)
    first = [timed(call)[0] for call in calls.values()]
    # Each side runs alone, because one that took turns would pay for another's freed memory.
    times = {name: medians({name: call}, 9, 0.1)[name] for name, call in calls.items()}
    return times, first[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", type=parsed_shape, help="in place of random ones")
    parser.add_argument("--seed", type=int, default=0, help="picks the random shapes")
    args = parser.parse_args()
    rows, ratios = [], {kind: [] for kind in CLASSES}
    for shape, kind in itertools.product(args.shapes or random_shapes(args.seed), CLASSES):
        times, first = cell(kind, shape)
        ratios[kind].append([times[name] / times["ours"] for name in (PEER, "Keras")])
        ours, copied = (f"{times[name] * 1e3:.3g}" for name in ("ours", "copy"))
        peers = (f"{ratio:.2f}×" for ratio in ratios[kind][-1])
        rows.append(["×".join(map(str, shape)), kind, ours, *peers, copied, f"{first:.1f}"])
    for name, summary in (("geometric mean", geometric_mean), ("worst", min)):
        for kind, found in ratios.items():
            rows.append(
                [name, kind, "", *(f"{summary(c):.2f}×" for c in np.transpose(found)), "", ""]
            )
    print_table(["Logits", "Loss", "ours, ms", PEER, "Keras", "a copy, ms", "first call, s"], rows)


if __name__ == "__main__":
    main()
