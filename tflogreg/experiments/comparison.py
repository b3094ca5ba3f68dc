"""Linear classifiers side by side, each fitted exactly."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from tqdm import tqdm

from tflogreg import arguments, datasets, solvers
from tflogreg.datasets.data import VALIDATION_FRACTION
from tflogreg.experiments import output, paths
from tflogreg.experiments.features import KINDS, extract
from tflogreg.experiments.grid import checked_seed
from tflogreg.families import Family
from tflogreg.models import head_of, linear_classifier

MODELS = tuple(paths.FAMILIES)
PATHS = "paths.csv"


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` found.

    Attributes:
        table: the rows of results.csv, one a model.
        paths: the rows of paths.csv: the held-out scores of every regularisation tried.
        models: each compiled model by name. They take raw rows.
        data: the data set.
        feature_seconds: the time of the work that all the models share.
    """

    table: pd.DataFrame
    paths: pd.DataFrame
    models: dict[str, keras.Model]
    data: datasets.Data
    feature_seconds: float


def compare(
    data: datasets.Source,
    models: Sequence[str] = MODELS,
    *,
    features: str = "pixels",
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Comparison:
    """Fit each model exactly, with the regularisation that held-out training rows prefer.

    A seeded tenth of the training rows picks each model's L2 penalty (LDA's shrinkage) along a
    warm-started path. The model is then fitted on all training rows and scored on the test rows.

    Args:
        data: a `Data`, or whatever `datasets.load` takes.
        models: any of `"softmax"`, `"ovr"`, `"ovo"`, `"svm"` (one-vs-rest squared hinge), `"lda"`.
        features: `"pixels"` for the rows as they are, or `"patches"` for `layers.PatchFeatures`.
        seed: picks the held-out rows and the patches.
        out: a folder for results.csv, paths.csv, settings.json and a .keras file for each model.
        overwrite: whether to replace earlier results in `out`.
        progress: whether to show progress bars.

    >>> bool(compare("digits", ["lda"], progress=False).table.test_accuracy[0] > 0.9)
    True
    """
    names = list(dict.fromkeys([models] if isinstance(models, str) else models))
    for name in names or [""]:
        arguments.choice("models", name, MODELS)
    arguments.choice("features", features, KINDS)
    seed = checked_seed(seed)
    files = (output.RESULTS, PATHS, *(f"{name}.keras" for name in names), output.SETTINGS)
    with output.result_folder(out, files, overwrite) as folder:
        result = _compare(datasets.load(data), names, features, seed, progress)
        if folder is not None:
            _save(result, folder, features=features, seed=seed, held_out=VALIDATION_FRACTION)
    return result


def _compare(
    data: datasets.Data, names: list[str], features: str, seed: int, progress: bool
) -> Comparison:
    began = time.perf_counter()
    contenders = [_Contender(name, paths.FAMILIES[name](data.num_classes)) for name in names]
    held = datasets.stratified_split(data.y_train, VALIDATION_FRACTION, seed)[1]
    front, x, x_test = extract(data, features, seed, progress)
    weights = np.ones(len(x))
    weights[held] = 0

    bar_format = "{desc}: {n} fits, {elapsed}"
    with tqdm(desc="Fitting", bar_format=bar_format, disable=not progress) as bar:
        design = solvers.Design.from_arrays(x, data.y_train, weights)
        # LDA alone limits the number of features: let it refuse before the others have run.
        for contender in sorted(contenders, key=lambda contender: contender.name != "lda"):
            contender.choose(design, x[held], data.y_train[held], bar)
        del design  # one copy of the features at a time
        design = solvers.Design.from_arrays(x, data.y_train)
        rows = [contender.finish(design, x_test, data.y_test, bar) for contender in contenders]

    table = pd.DataFrame(rows)
    return Comparison(
        table,
        pd.DataFrame([row for contender in contenders for row in contender.path]),
        {contender.name: contender.model(front) for contender in contenders},
        data,
        time.perf_counter() - began - table["seconds"].sum(),
    )


class _Contender:
    """One model on its way through a comparison: `choose`, `finish`, then `model`."""

    def __init__(self, name: str, family: Family) -> None:
        self.name, self.family = name, family
        self.path: list[dict[str, Any]] = []

    def choose(self, design: solvers.Design, x: np.ndarray, y: np.ndarray, bar: tqdm) -> None:
        began = time.perf_counter()
        bar.set_description_str(f"Choosing for {self.name}")
        steps = []
        for step in paths.walk(self.name, self.family, design, x, y):
            steps.append(step)
            self.path.append(self._row(step) | {"val_loss": step.loss})
            bar.update()
        self.chosen = max(steps, key=lambda step: (step.accuracy, -step.loss))
        self.seconds = time.perf_counter() - began

    def finish(
        self, design: solvers.Design, x: np.ndarray, y: np.ndarray, bar: tqdm
    ) -> dict[str, Any]:
        began = time.perf_counter()
        bar.set_description_str(f"Final fit of {self.name}")
        self.fit = paths.refit(self.name, self.family, design, self.chosen)
        self.fit.solution.warn()
        bar.update()
        return self._row(self.chosen) | {
            "test_accuracy": paths.score(self.family, self.fit, x, y)[0],
            "seconds": self.seconds + time.perf_counter() - began,
            "converged": self.fit.solution.converged,
        }

    def model(self, front: keras.Model) -> keras.Model:
        l2 = 0.0 if self.name == "lda" else self.chosen.strength
        shape = front.input_shape[1:]
        model = linear_classifier(shape, self.family, l2=l2, backbone=front, dtype="float32")
        head_of(model).set_weights([self.fit.kernel, self.fit.bias])
        model.optimizer.build(model.trainable_variables)  # or loading the model warns
        return model

    def _row(self, step: paths.Step) -> dict[str, Any]:
        row = {"model": self.name, "l2": math.nan, "shrinkage": math.nan}
        strength = "shrinkage" if self.name == "lda" else "l2"
        return row | {strength: step.strength, "val_accuracy": step.accuracy}


def _save(result: Comparison, folder: Path, **settings: Any) -> None:
    result.table.to_csv(folder / output.RESULTS, index=False)
    result.paths.to_csv(folder / PATHS, index=False)
    for name, model in result.models.items():
        model.save(folder / f"{name}.keras")
    output.write_settings(folder, "compare", result.data, models=list(result.models), **settings)
