"""The factories' models against plain Keras, and discriminant analysis against scikit-learn.

python -m benchmarks.models {epoch,lda} [--data CIFAR_FOLDER]
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.measure import medians, print_table, timed
from benchmarks.solvers import cifar
from tflogreg import estimators, models, solvers

PAIRS = np.triu_indices(10, 1)
CODE = (np.eye(10)[:, PAIRS[1]] - np.eye(10)[:, PAIRS[0]]).astype("float32")


def indices(y: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reshape(y, [-1]), tf.int32)


def probit(y: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
    return keras.losses.binary_crossentropy(y, 0.5 * tf.math.erfc(-z / 2**0.5))


def cloglog(y: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
    return keras.losses.binary_crossentropy(y, 1 - tf.exp(-tf.exp(z)))


def one_vs_rest(y: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
    return 10 * keras.losses.binary_crossentropy(tf.one_hot(indices(y), 10), z, from_logits=True)


def one_vs_one(y: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
    code = tf.gather(CODE, indices(y))
    return tf.reduce_sum(tf.abs(code) * tf.nn.softplus(-code * z), -1)


def vote_accuracy(y: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
    return keras.metrics.sparse_categorical_accuracy(y, (tf.sign(z) + 0.01 * z) @ CODE.T)


def squared_hinge(y: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
    return 10 * keras.losses.squared_hinge(2 * tf.one_hot(indices(y), 10) - 1, z)


def multiclass_hinge(y: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
    own = tf.gather(z, indices(y), batch_dims=1)
    return tf.reduce_sum(tf.nn.relu(z - own[:, None] + 1), -1) - 1


def kinds() -> Iterator[tuple[str, int, Callable[..., keras.Model], Any, Any]]:
    """Each model's name, classes and factory, and the loss and metric of its plain twin."""
    logistic, svm = models.logistic_regression, models.linear_svm
    binary = partial(keras.metrics.BinaryAccuracy, threshold=0.0)
    softmax = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    yield "softmax", 10, logistic, softmax, "accuracy"
    yield "logit", 2, logistic, keras.losses.BinaryCrossentropy(from_logits=True), binary()
    yield "probit", 2, partial(logistic, link="probit"), probit, binary()
    yield "cloglog", 2, partial(logistic, link="cloglog"), cloglog, binary()
    yield "one-vs-rest", 10, partial(logistic, multiclass="ovr"), one_vs_rest, "accuracy"
    yield "one-vs-one", 10, partial(logistic, multiclass="ovo"), one_vs_one, vote_accuracy
    yield "squared hinge", 10, svm, squared_hinge, "accuracy"
    joint = partial(svm, loss="hinge", multiclass="joint")
    yield "multiclass hinge", 10, joint, multiclass_hinge, "accuracy"


def epoch_rows(shape: tuple[int, ...], rows: int = 3200) -> Iterator[list[str]]:
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (rows, *shape), np.uint8)
    for name, classes, factory, loss, metric in kinds():
        y = random.integers(classes, size=(rows, 1))
        ours = factory(shape, classes, normalize="rescale", l2=1e-3)
        dense = keras.layers.Dense(
            ours.output_shape[1], kernel_regularizer=keras.regularizers.L2(1e-3)
        )
        plain = keras.Sequential(
            [keras.Input(shape), keras.layers.Rescaling(1 / 255), keras.layers.Flatten(), dense]
        )
        plain.compile("adam", loss, metrics=[metric])
        calls = {m.name: partial(m.fit, x, y, verbose=0) for m in (ours, plain)}
        first = [timed(call)[0] for call in calls.values()]
        later = list(medians(calls, repeats=11).values())
        seconds = [f"{s:.3f}" for s in (*first, *later)]
        yield [name, "×".join(map(str, shape)), *seconds, f"{later[0] / later[1]:.2f}"]


def epoch() -> None:
    header = ["Model", "Row", "First, s", "Keras first, s", "Later, s", "Keras later, s", "Ratio"]
    print_table(header, (row for shape in [(20,), (32, 32, 3)] for row in epoch_rows(shape)))


def lda(path: str) -> None:
    x, y = cifar(path)
    peer_seconds, peer = timed(lambda: LinearDiscriminantAnalysis(solver="lsqr").fit(x, y))
    fits = {
        "`solvers.linear_discriminant_analysis`": lambda: partial(
            models.predict_classes, solvers.linear_discriminant_analysis(x, y)
        ),
        "`estimators.LinearDiscriminantAnalysis`": lambda: (
            estimators.LinearDiscriminantAnalysis().fit(x, y).predict
        ),
    }
    rows = [["scikit-learn, lsqr", f"{peer_seconds:.1f}", f"{peer.score(x, y):.4f}", ""]]
    for name, fit in fits.items():
        times, predictors = zip(*(timed(fit) for _ in range(3)), strict=True)
        seconds, accuracy = statistics.median(times), np.mean(predictors[0](x) == y)
        rows.append([name, f"{seconds:.1f}", f"{accuracy:.4f}", f"{peer_seconds / seconds:.1f}×"])
    print_table(["Fit", "Seconds", "Training accuracy", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["epoch", "lda"])
    parser.add_argument("--data", default="cifar10", help="CIFAR-10, as `tflogreg sweep` takes it")
    options = parser.parse_args()
    epoch() if options.case == "epoch" else lda(options.data)


if __name__ == "__main__":
    main()
