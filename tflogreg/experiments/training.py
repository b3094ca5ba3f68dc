"""Training every run of a grid: stacks of bounded size, a few at a time."""

import itertools
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from tqdm import tqdm

from tflogreg import models
from tflogreg.datasets import Data, stratified_split
from tflogreg.datasets.data import VALIDATION_FRACTION, require_memory
from tflogreg.experiments.grid import AXES, Grid, copy_optimizer
from tflogreg.experiments.stack import Stack, can_stack, evaluate

STACK_BYTES = 2**26
_WORKING_COPIES = 8  # of the weights: the gradient, the optimizer's state, and temporaries
# Each normalisation, as a model to take features from and a factor on them. Wide stacks are faster.
_FRONTS = {"none": ("none", 1.0), "rescale": ("none", 1 / 255), "standardize": ("standardize", 1.0)}
_MAX_THREADS = 4  # one step is too small to keep several cores busy


def train_grid(data: Data, grid: Grid, progress: bool) -> tuple[pd.DataFrame, keras.Model]:
    """A table of all runs, best first, and the model of the best."""
    trainer = _Trainer(data, grid)
    groups = list(itertools.product(trainer.optimizers, grid.batch_size, trainer.templates))
    total = len(grid) // len(grid.epochs) * max(grid.epochs) * len(trainer.train)
    bar_format = (
        f"Training {len(grid):,} runs: {{percentage:3.0f}}%|{{bar}}| {{elapsed}}<{{remaining}}"
    )
    with (
        tqdm(total=total, disable=not progress, bar_format=bar_format) as bar,
        ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as pool,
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
        self.train, self.held = stratified_split(data.y_train, VALIDATION_FRACTION, grid.seed)
        require_memory(
            self._run_bytes(max(grid.batch_size)),
            f"One run on {math.prod(data.input_shape):,} features and {data.num_classes:,} classes",
            "Use smaller rows, a smaller batch size or fewer values of epochs.",
        )
        x = data.x_train if data.x_train.dtype == np.uint8 else np.asarray(data.x_train, np.float32)
        self.x, self.y = tf.constant(x), tf.constant(data.y_train)
        self.parts = {
            "val": (data.x_train[self.held], data.y_train[self.held]),
            "test": (data.x_test, data.y_test),
        }
        self.templates = {
            front: self._model(front) for front in {_FRONTS[str(n)][0] for n in grid.normalize}
        }
        self.rows: list[dict[str, Any]] = []
        self.best: tuple[dict[str, Any], list[np.ndarray]] | None = None
        self.lock, self.stopped = threading.Lock(), threading.Event()

    def run(self, bar: tqdm, key: tuple[str, float], batch_size: int, front: str) -> None:
        """Train and score the runs that can share one compiled loop."""
        grid, model, optimizer = self.grid, self.templates[front], self.optimizers[key]
        shared = {"optimizer": key[0], "learning_rate": key[1], "batch_size": batch_size}
        runs: list[dict[str, Any]] = [
            shared | {"normalize": normalize, "l1": l1, "l2": l2}
            for normalize, l1, l2 in itertools.product(grid.normalize, grid.l1, grid.l2)
            if _FRONTS[str(normalize)][0] == front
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
            rows, weights = [], []
            for epoch in range(1, max(grid.epochs) + 1):
                for count in stack.train(shuffler.permutation(self.train)):
                    if self.stopped.is_set():
                        return
                    with self.lock:
                        bar.update(count * len(chunk))
                if epoch in grid.epochs:
                    weights.append([part[: len(chunk)] for part in stack.snapshot()])
                    rows += [run | {"epochs": epoch, "seed": seed} for run in chunk]
            self._record(model, rows, *map(np.concatenate, zip(*weights, strict=True)))

    def results(self) -> tuple[pd.DataFrame, keras.Model]:
        if self.best is None:
            raise ValueError(
                "Every run diverged. Lower the learning rate or the penalties, or standardize."
            )
        scores = ["val_accuracy", "test_accuracy", "val_loss", "test_loss", "diverged"]
        table = pd.DataFrame(sorted(self.rows, key=_rank), columns=[*AXES, "seed", *scores])
        table.insert(0, "run", np.arange(1, len(table) + 1))
        row, weights = self.best
        optimizer = copy_optimizer(self.optimizers[row["optimizer"], row["learning_rate"]])
        model = self._model(row["normalize"], l1=row["l1"], l2=row["l2"], optimizer=optimizer)
        models.head_of(model).set_weights(weights)
        model.optimizer.build(model.trainable_variables)  # or loading the model warns
        return table, model

    def _record(self, model: keras.Model, rows: list[dict[str, Any]], *weights: np.ndarray) -> None:
        kernels, biases = weights
        scaled = kernels * np.array([_factor(row) for row in rows], np.float32)[:, None, None]
        scores = {}
        for part, (x, y) in self.parts.items():
            scores[f"{part}_accuracy"], scores[f"{part}_loss"] = evaluate(
                model, scaled, biases, x, y
            )
        finite = np.isfinite(kernels).all(axis=(1, 2)) & np.isfinite(biases).all(axis=1)
        finite &= np.isfinite(scores["val_loss"])
        with self.lock:
            for i, row in enumerate(rows):
                row |= {name: values[i] if finite[i] else np.nan for name, values in scores.items()}
                row["diverged"] = not finite[i]
                if finite[i] and (self.best is None or _rank(row) < _rank(self.best[0])):
                    self.best = row, [kernels[i].T.copy(), biases[i].copy()]
            self.rows += rows

    def _model(self, normalize: Any, **options: Any) -> keras.Model:
        return models.logistic_regression(
            self.data.input_shape,
            self.data.num_classes,
            normalize=None if normalize == "none" else normalize,
            adapt_on=self.data.x_train[self.train] if normalize == "standardize" else None,
            dtype="float32",
            **options,
        )

    def _run_bytes(self, batch_size: int) -> int:
        """About what one run adds to a stack, with its snapshots."""
        weights = math.prod(self.data.input_shape) * (_WORKING_COPIES + 3 * len(self.grid.epochs))
        return 4 * self.data.num_classes * (weights + 4 * min(batch_size, len(self.train)))


def _factor(run: dict[str, Any]) -> float:
    return _FRONTS[run["normalize"]][1]


def _rank(row: dict[str, Any]) -> tuple[Any, ...]:
    """Lowest for the best run on the validation rows. No two runs tie, so threads can't matter."""
    quality = (1, 0) if row["diverged"] else (-row["val_accuracy"], row["val_loss"])
    return (*quality, *(row[axis] for axis in AXES), row["seed"])
