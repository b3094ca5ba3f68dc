"""The 80-run grid against loops of `model.fit`, and reading images against Keras's reader.

    python -m benchmarks.grid FOLDER {command,reading,fit,tuned-fit,compare}

FOLDER holds train/<class>/ and test/<class>/ images. Each case is meant for a new process, so
that compile time and peak memory count.
"""

import argparse
import functools
import itertools
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import keras

from benchmarks.measure import medians, peak_memory, print_table, timed
from tflogreg import datasets, experiments

_RELOAD = """
import sys, keras, tflogreg.datasets
data = tflogreg.datasets.load(sys.argv[2])
scores = keras.models.load_model(sys.argv[1]).predict(data.x_test, verbose=0)
print((scores.argmax(axis=1) == data.y_test).mean())
"""


def command(folder):
    """What `tflogreg sweep` does, from the image files to the report, and what it finds."""
    with tempfile.TemporaryDirectory() as out:
        seconds, result = timed(lambda: experiments.sweep(folder, out=out, progress=False))
        memory = peak_memory()
        reload = [sys.executable, "-c", _RELOAD, Path(out, "best.keras"), folder]
        reloaded = float(subprocess.run(reload, capture_output=True, check=True).stdout)
    table = result.table
    best = table.groupby(["normalize", "l2"]).test_accuracy.max().unstack()
    print_table(
        ["Whole sweep", "Peak memory", "Best run in results.csv", "best.keras in a new process"],
        [[f"{seconds:.1f} s", f"{memory / 1e9:.2f} GB", table.test_accuracy[0], reloaded]],
    )
    print()
    print_table(
        ["Highest test accuracy", *(f"L2 = {l2:g}" for l2 in best.columns)],
        [[name, *(f"{value:.3f}" for value in row)] for name, row in best.iterrows()],
    )


def reading(folder):
    size = datasets.load(folder).input_shape[:2]  # also puts the files in the page cache

    def read_with_keras():
        for part in ("train", "test"):
            for _ in keras.utils.image_dataset_from_directory(
                Path(folder, part), image_size=size, batch_size=1024, shuffle=False, verbose=False
            ):
                pass

    ours, theirs = medians({"ours": lambda: datasets.load(folder), "": read_with_keras}, 3).values()
    print_table(
        ["`datasets.load`", "`image_dataset_from_directory`", "Ratio"],
        [[f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.2f}×"]],
    )


def fit(folder, steps_per_execution):
    data = datasets.load(folder)
    # Each sweep traces and compiles anew.
    times, results = zip(
        *(timed(lambda: experiments.sweep(data, progress=False)) for _ in range(3)), strict=True
    )
    ours, result = statistics.median(times), results[0]
    theirs, best = timed(lambda: max(keras_loop(data, steps_per_execution)))
    print_table(
        ["Training and scoring 80 runs", "Time", "Test accuracy of the chosen run", "Ratio"],
        [
            ["`sweep`", f"{ours:.1f} s", f"{result.table.test_accuracy[0]:.3f}", ""],
            [
                f"20 × `fit`, `steps_per_execution={steps_per_execution}`",
                f"{theirs:.0f} s",
                f"{best[1]:.3f}",
                f"{theirs / ours:.1f}×",
            ],
        ],
    )


def keras_loop(data, steps_per_execution):
    """The (validation, test) accuracy of each run, from one `fit` for every four."""
    grid = experiments.Grid()
    train, held = datasets.stratified_split(data.y_train, 0.1, grid.seed)
    x, y = data.x_train[train], data.y_train[train]
    parts = [(data.x_train[held], data.y_train[held]), (data.x_test, data.y_test)]
    scores = []

    class Score(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            # Faster than `evaluate`, which builds a data pipeline for each call.
            predict = self.model.predict_on_batch
            scores.append([(predict(x).argmax(axis=1) == y).mean() for x, y in parts])

    for normalize, optimizer, l2 in itertools.product(grid.normalize, grid.optimizer, grid.l2):
        model = keras.Sequential(
            [
                keras.Input(data.input_shape),
                *([keras.layers.Rescaling(1 / 255)] if normalize == "rescale" else []),
                keras.layers.Flatten(),
                keras.layers.Dense(
                    data.num_classes, kernel_regularizer=keras.regularizers.L2(l2) if l2 else None
                ),
            ]
        )
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimizer, loss, steps_per_execution=steps_per_execution)
        model.fit(x, y, batch_size=32, epochs=max(grid.epochs), callbacks=[Score()], verbose=0)
    return scores


def compare(folder):
    """What `tflogreg compare FOLDER --features patches --models softmax` does."""
    seconds, result = timed(
        lambda: experiments.compare(folder, ["softmax"], features="patches", progress=False)
    )
    row = result.table.iloc[0]
    print_table(
        ["Test accuracy", "L2", "Whole command", "Features", "Path and final fit", "Peak memory"],
        [
            [
                row.test_accuracy,
                f"{row.l2:g}",
                *(f"{part:.0f} s" for part in (seconds, result.feature_seconds, row.seconds)),
                f"{peak_memory() / 1e9:.1f} GB",
            ]
        ],
    )


CASES = {
    "command": command,
    "reading": reading,
    "fit": functools.partial(fit, steps_per_execution=1),
    "tuned-fit": functools.partial(fit, steps_per_execution=201),  # 7 calls an epoch on CIFAR-10
    "compare": compare,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("case", choices=CASES)
    arguments = parser.parse_args()
    CASES[arguments.case](arguments.folder)
