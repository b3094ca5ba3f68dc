"""Trains every run of a grid, in `Stack`s of limited size that run in a few threads."""

import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple

import joblib
import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from tqdm import tqdm

from tflogreg import memory, models
from tflogreg.datasets import Data
from tflogreg.datasets.splits import VALIDATION_FRACTION, stratified_split
from tflogreg.experiments.features.extraction import precision_for
from tflogreg.experiments.progress import progress_bar
from tflogreg.experiments.results import keras_models
from tflogreg.experiments.sweeping.grid import AXES, Grid
from tflogreg.experiments.sweeping.optimizers import has_slots, saveable
from tflogreg.experiments.sweeping.stack import Stack, can_stack, evaluate

STACK_BYTES = 2**26
_WORKING_COPIES = 8  # Copies of the weights: the gradient, the optimizer's state and temporaries.
# Each normalisation is a template model, which computes the features, and a factor on those. Runs
# with the same template can share a stack, and wide stacks are faster.
_TEMPLATE_AND_FACTOR = {
    "none": ("none", 1.0),
    "rescale": ("none", 1 / 255),
    "standardize": ("standardize", 1.0),
}
_MAX_THREADS = 4  # One step is too small to keep several cores busy, so stacks run side by side.
_NOTABLE_GAIN = 0.02  # The share by which a run's loss must still be falling to count as improving.


class BestRun(NamedTuple):
    """The best run's row of the table, its head's weights, its optimizer, and its template."""

    row: dict[str, Any]
    weights: list[np.ndarray]
    optimizer: keras.optimizers.Optimizer
    template: keras.Model
    """A factory's model that normalises the features as this run did."""

    def model(self, data: Data, preprocessing: list[keras.Layer]) -> keras.Model:
        """The run as a compiled model, for rows that `preprocessing` turns into its features."""
        return keras_models.build_model(
            data,
            [*preprocessing, *self.template.layers[1:-1]],
            models.head_of(self.template).family,
            self.weights,
            self.template.inputs[0].dtype,
            l1=self.row["l1"],
            l2=self.row["l2"],
            # Slots would make the file several times as large, and hold nothing but zeros.
            optimizer="sgd" if has_slots(self.optimizer) else saveable(self.optimizer),
        )


def train_grid(data: Data, grid: Grid, progress: bool) -> tuple[pd.DataFrame, BestRun]:
    """A table of all the runs, best first, and the best run."""
    trainer = _Trainer(data, grid)
    groups = list(itertools.product(trainer.optimizers, grid.batch_size, trainer.templates))
    total = len(grid) // len(grid.epochs) * max(grid.epochs) * len(trainer.train)
    bar_format = (
        f"Training {len(grid):,} runs: {{percentage:3.0f}}%|{{bar}}| {{elapsed}}<{{remaining}}"
    )
    with (
        progress_bar(progress, total=total, bar_format=bar_format) as bar,
        ThreadPoolExecutor(min(_MAX_THREADS, joblib.cpu_count())) as pool,
    ):
        try:
            for done in as_completed([pool.submit(trainer.run, bar, *group) for group in groups]):
                done.result()
        finally:
            trainer.stopped.set()
            pool.shutdown(cancel_futures=True)
    return trainer.results()


class _Trainer:
    """What the threads share: the data, the finished runs, and the weights of the best so far."""

    def __init__(self, data: Data, grid: Grid) -> None:
        self.data, self.grid = data, grid
        self.optimizers = grid.optimizer_configs()
        self.train, self.held = stratified_split(
            data.y_train, VALIDATION_FRACTION, grid.seed, data.train_groups
        )
        memory.require(
            self._run_bytes(max(grid.batch_size)),
            f"One run on {math.prod(data.input_shape):,} features and {data.num_classes:,} classes",
            "Use a smaller --image-size, a smaller batch size or fewer values of epochs.",
        )
        self.precision = (
            precision_for(data.x_train) if "standardize" in grid.normalize else "float32"
        )
        x = np.asarray(data.x_train, np.uint8 if data.x_train.dtype == np.uint8 else self.precision)
        self.x, self.y = tf.constant(x), tf.constant(data.y_train)
        self.parts = {
            "val": (data.x_train[self.held], data.y_train[self.held]),
            "test": (data.x_test[:], data.y_test),
        }
        self.templates = {
            template: self._model(template)
            for template in {_TEMPLATE_AND_FACTOR[str(n)][0] for n in grid.normalize}
        }
        self.rows: list[dict[str, Any]] = []
        self.best: tuple[dict[str, Any], list[np.ndarray]] | None = None
        self.lock, self.stopped = threading.Lock(), threading.Event()

    def run(self, bar: tqdm, key: tuple[str, float], batch_size: int, template: str) -> None:
        """Train and score the runs that can share one compiled loop."""
        grid, model, optimizer = self.grid, self.templates[template], self.optimizers[key]
        shared = {"optimizer": key[0], "learning_rate": key[1], "batch_size": batch_size}
        runs: list[dict[str, Any]] = [
            shared | {"normalize": normalize, "l1": l1, "l2": l2}
            for normalize, l1, l2 in itertools.product(grid.normalize, grid.l1, grid.l2)
            if _TEMPLATE_AND_FACTOR[str(normalize)][0] == template
        ]
        most = max(1, STACK_BYTES // self._run_bytes(batch_size)) if can_stack(optimizer) else 1
        size = math.ceil(len(runs) / math.ceil(len(runs) / most))
        stack = Stack(model, optimizer, size, batch_size, self.x, self.y, len(self.train))
        shape = models.head_of(model).kernel.shape
        for seed, first in itertools.product(grid.seeds, range(0, len(runs), size)):
            chunk = runs[first : first + size]
            start = keras.initializers.GlorotUniform(seed)(shape, "float32").numpy()
            stack.reset(start, [(_factor(run), run["l1"], run["l2"]) for run in chunk])
            shuffler = np.random.default_rng(seed)
            rows, weights, last = [], [], max(grid.epochs)
            initial = halfway = [np.stack([w] * len(chunk)) for w in (start.T, 0 * start[0])]
            for epoch in range(1, last + 1):
                for count in stack.train(shuffler.permutation(self.train)):
                    if self.stopped.is_set():
                        return
                    with self.lock:
                        bar.update(count * len(chunk))
                if epoch == last // 2:
                    halfway = [part[: len(chunk)] for part in stack.snapshot()]
                if epoch in grid.epochs:
                    weights.append([part[: len(chunk)] for part in stack.snapshot()])
                    rows += [run | {"epochs": epoch, "seed": seed} for run in chunk]
            kernels, biases = map(np.concatenate, zip(*weights, strict=True))
            self._score(model, rows, kernels, biases)
            final_loss = np.array([row["val_loss"] for row in rows[-len(chunk) :]])
            improving = self._is_improving(model, chunk, initial, halfway, weights[-1], final_loss)
            for row, is_improving in zip(rows, itertools.cycle(improving.tolist()), strict=False):
                row["still_improving"] = is_improving
            self._record(rows, kernels, biases)

    def results(self) -> tuple[pd.DataFrame, BestRun]:
        if self.best is None:
            raise ValueError(
                "Every run diverged. Lower the learning rate or the penalties, or standardize."
            )
        scores = ["val_accuracy", "test_accuracy", "val_loss", "test_loss"]
        flags = ["diverged", "still_improving"]
        table = pd.DataFrame(sorted(self.rows, key=_rank), columns=[*AXES, "seed", *scores, *flags])
        table.insert(0, "run", np.arange(1, len(table) + 1))
        row, weights = self.best
        optimizer = self.optimizers[row["optimizer"], row["learning_rate"]]
        return table, BestRun(row, weights, optimizer, self._model(row["normalize"]))

    def _score(
        self,
        model: keras.Model,
        rows: list[dict[str, Any]],
        kernels: np.ndarray,
        biases: np.ndarray,
    ) -> None:
        """Add the validation and test scores to each row."""
        scores = {}
        for part in self.parts:
            accuracy, loss = self._evaluate(model, rows, kernels, biases, part)
            scores[f"{part}_accuracy"], scores[f"{part}_loss"] = accuracy, loss
        finite = np.isfinite(kernels).all(axis=(1, 2)) & np.isfinite(biases).all(axis=1)
        finite &= np.isfinite(scores["val_loss"])
        for i, row in enumerate(rows):
            row |= {name: values[i] if finite[i] else np.nan for name, values in scores.items()}
            row["diverged"] = not finite[i]

    def _is_improving(
        self,
        model: keras.Model,
        runs: list[dict[str, Any]],
        initial: list[np.ndarray],
        halfway: list[np.ndarray],
        final: list[np.ndarray],
        final_loss: np.ndarray,
    ) -> np.ndarray:
        """Whether each run's validation loss falls if its weights go on as in the second half.

        That separates an undertrained run from an unstable one, whose loss also falls at times
        but whose weights only jitter.
        """
        with np.errstate(all="ignore"):  # Diverged runs have infinite weights.
            further = [end + (end - middle) / 2 for middle, end in zip(halfway, final, strict=True)]
            kernels, biases = map(np.concatenate, zip(initial, further, strict=True))
            losses = self._evaluate(model, runs * 2, kernels, biases, "val")[1]
            initial_loss, further_loss = np.split(losses, 2)
            # With a tiny learning rate, the gain is small next to the loss but large next to the
            # progress so far, so compare it with the smaller of the two.
            progress = initial_loss - final_loss
            needed = _NOTABLE_GAIN * np.minimum(final_loss, progress)
            return (progress > 0) & (final_loss - further_loss > needed)

    def _evaluate(
        self,
        model: keras.Model,
        runs: list[dict[str, Any]],
        kernels: np.ndarray,
        biases: np.ndarray,
        part: str,
    ) -> tuple[np.ndarray, np.ndarray]:
        factors = np.array([_factor(run) for run in runs], np.float32)
        return evaluate(model, kernels * factors[:, None, None], biases, *self.parts[part])

    def _record(self, rows: list[dict[str, Any]], kernels: np.ndarray, biases: np.ndarray) -> None:
        with self.lock:
            for i, row in enumerate(rows):
                if not row["diverged"] and (self.best is None or _rank(row) < _rank(self.best[0])):
                    self.best = row, [kernels[i].T.copy(), biases[i].copy()]
            self.rows += rows

    def _model(self, normalize: Any) -> keras.Model:
        is_standardized = normalize == "standardize"
        return models.logistic_regression(
            self.data.input_shape,
            self.data.num_classes,
            normalize=None if normalize == "none" else normalize,
            adapt_on=self.data.x_train[self.train] if is_standardized else None,
            dtype=self.precision if is_standardized else "float32",
        )

    def _run_bytes(self, batch_size: int) -> int:
        """About what one run adds to a stack, with its snapshots."""
        weights = math.prod(self.data.input_shape) * (_WORKING_COPIES + 3 * len(self.grid.epochs))
        return 4 * self.data.num_classes * (weights + 4 * min(batch_size, len(self.train)))


def _factor(run: dict[str, Any]) -> float:
    return _TEMPLATE_AND_FACTOR[run["normalize"]][1]


def _rank(row: dict[str, Any]) -> tuple[Any, ...]:
    """Lowest for the best run. No two runs tie, so the threads' timing can't change the order."""
    quality = (1, 0) if row["diverged"] else (-row["val_accuracy"], row["val_loss"])
    return (*quality, *(row[axis] for axis in AXES), row["seed"])
