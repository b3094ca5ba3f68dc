"""Linear classifiers side by side, each fitted exactly."""

import math
import os
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from tqdm import tqdm

from tflogreg import datasets, solvers
from tflogreg.datasets.sizing import ImageSize
from tflogreg.datasets.splits import VALIDATION_FRACTION
from tflogreg.experiments import options, output, paths, saved, scores
from tflogreg.experiments.features import Extraction, extract, scaled
from tflogreg.experiments.reports import compare_report, compare_summary

_HAVE_LIMITS = ("ovo", "lda")  # "ovo" limits the number of classes, and "lda" that of features.
_COLUMNS = [
    *("model", "l2", "shrinkage", "val_accuracy", "test_accuracy", "seconds", "converged"),
    *("val_balanced_accuracy", "test_balanced_accuracy", "val_log_loss", "test_log_loss"),
]


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` found.

    Attributes:
        table: the rows of results.csv, one for each model.
        paths: the rows of paths.csv, with the held-out scores of every regularisation tried.
        models: each compiled model by name. They take raw rows.
        data: the data set.
        feature_seconds: the time of the work that all the models share.
        winner: the name of the best model.
        baseline: the scores of always guessing the commonest class, under the table's column names.
        held_rows: how many training rows were held out to make the choices.
        notes: sentences on any models that were left out.
    """

    table: pd.DataFrame
    paths: pd.DataFrame
    models: dict[str, keras.Model]
    data: datasets.Data
    feature_seconds: float
    winner: str
    baseline: dict[str, float]
    held_rows: int
    notes: tuple[str, ...]

    def summary(self) -> str:
        """The table and the verdict, as the command prints them."""
        return compare_summary.as_text(self)


def compare(
    data: datasets.Source,
    models: Sequence[str] | None = None,
    *,
    features: options.FeatureChoice = "pixels",
    image_size: ImageSize = None,
    seed: int = 0,
    out: output.Destination | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Comparison:
    """Fit each model exactly, with the regularisation that suits held-out rows, and name a winner.

    A seeded tenth of the training rows is held out. Each model takes the L2 penalty (or LDA's
    shrinkage) with the lowest loss on them, and is then fitted on all the training rows. Of the
    models within the sampling margin of the highest held-out accuracy, the one with the lowest
    held-out log loss wins. The test rows decide nothing.

    Args:
        data: a `Data`, or whatever `datasets.load` takes.
        models: any of `"softmax"`, `"ovr"`, `"ovo"`, `"svm"` (one-vs-rest squared hinge) and
            `"lda"`. The default is all those whose limits the data is within.
        features: `"pixels"` for the rows as they are, `"patches"` for `layers.PatchFeatures`, the
            path of a .keras file, or a KerasHub preset such as `"hf://facebook/dinov2-small"`.
        image_size: the side, or the (height, width), to scale and centre-crop images to.
        seed: picks the held-out rows and the patches.
        out: a folder for the tables, the report and the models.
        overwrite: whether to replace earlier results in `out`.
        progress: whether to show progress bars.

    >>> bool(compare("digits", ["lda"], progress=False).table.test_accuracy[0] > 0.9)
    True
    """
    names, seed = options.checked_models(models), options.checked_seed(seed)
    files = [output.RESULTS, output.PATHS, output.REPORT, output.BEST_MODEL, output.SETTINGS]
    files += [f"{name}.keras" for name in names]
    with output.result_folder(out, files, overwrite) as folder:
        began = time.perf_counter()
        extraction = extract(data, features, image_size, seed, progress)
        result, test_scores = _compare(extraction, names, models is None, seed, progress, began)
        if folder is not None:
            _save(result, test_scores, folder, os.fspath(features), seed)
    return result


class _Candidate:
    """One model in a comparison. Call `choose`, then `finish`, and then `model`."""

    def __init__(self, name: str, num_classes: int) -> None:
        self.name, self.path = name, paths.path_of(name, num_classes)
        self.path_rows: list[dict[str, Any]] = []

    def choose(self, design: solvers.Design, x: np.ndarray, y: np.ndarray, bar: tqdm) -> None:
        began = time.perf_counter()
        bar.set_description_str(f"Choosing for {self.name}")
        steps = []
        for step in self.path.walk(design, x, y):
            steps.append(step)
            self.path_rows.append(self._row(step) | {"val_loss": step.loss})
            bar.update()
        self.chosen = min(steps, key=lambda step: step.loss)
        self.seconds = time.perf_counter() - began

    def finish(
        self, design: solvers.Design, x: np.ndarray, y: np.ndarray, bar: tqdm
    ) -> dict[str, Any]:
        began = time.perf_counter()
        bar.set_description_str(f"Final fit of {self.name}")
        self.fit = self.path.refit(design, self.chosen)
        self.fit.solution.warn()
        bar.update()
        self.test_scores = paths.linear_scores(self.fit, x)
        return {
            **self._row(self.chosen),
            **scores.measure(self.path.family, self.test_scores, y).named("test"),
            "seconds": self.seconds + time.perf_counter() - began,
            "converged": self.fit.solution.converged,
        }

    def model(
        self, data: datasets.Data, preprocessing: list[keras.Layer], dtype: str
    ) -> keras.Model:
        l2 = self.chosen.strength if self.path.parameter == "l2" else 0.0
        weights = [self.fit.kernel, self.fit.bias]
        return saved.build_model(data, preprocessing, self.path.family, weights, dtype, l2=l2)

    def _row(self, step: paths.Step) -> dict[str, Any]:
        row = {"model": self.name, "l2": math.nan, "shrinkage": math.nan}
        return row | {self.path.parameter: step.strength} | step.measures.named("val")


def _compare(
    extraction: Extraction,
    names: list[str],
    may_leave_out: bool,
    seed: int,
    progress: bool,
    began: float,
) -> tuple[Comparison, dict[str, np.ndarray]]:
    """The comparison, and each model's scores on the test rows."""
    data, y = extraction.data, extraction.data.y_train
    preprocessing, x, x_test = scaled(extraction)
    kept, held = datasets.stratified_split(y, VALIDATION_FRACTION, seed, data.train_groups)
    weights = np.ones(len(x))
    weights[held] = 0

    chosen, notes = {}, []
    with tqdm(
        desc="Fitting", bar_format="{desc}: {n} fits, {elapsed}", disable=not progress
    ) as bar:
        design = solvers.Design.from_arrays(x, y, weights)
        # The models with limits go first, so that they refuse before time is spent on the others.
        for name in sorted(names, key=lambda name: name not in _HAVE_LIMITS):
            try:
                candidate = _Candidate(name, data.num_classes)
                candidate.choose(design, x[held], y[held], bar)
                chosen[name] = candidate
            except (ValueError, MemoryError) as error:
                if not (may_leave_out and name in _HAVE_LIMITS):
                    raise
                notes.append(f"{options.MODEL_TITLES[name].capitalize()} is left out. {error}")
        del design  # Keep one copy of the features at a time.
        design = solvers.Design.from_arrays(x, y)
        candidates = [chosen[name] for name in names if name in chosen]
        rows = [candidate.finish(design, x_test, data.y_test, bar) for candidate in candidates]

    table = pd.DataFrame(rows, columns=_COLUMNS)
    winner = scores.ranked_finalists(table, len(held))[0]
    table["winner"] = table["model"] == winner
    result = Comparison(
        table,
        pd.DataFrame([row for candidate in candidates for row in candidate.path_rows]),
        {
            candidate.name: candidate.model(data, preprocessing, x.dtype.name)
            for candidate in candidates
        },
        data,
        time.perf_counter() - began - table["seconds"].sum(),
        winner,
        scores.measure_baseline(y[kept], y[held]).named("val")
        | scores.measure_baseline(y, data.y_test).named("test"),
        len(held),
        tuple(notes),
    )
    return result, {candidate.name: candidate.test_scores for candidate in candidates}


def _save(
    result: Comparison, test_scores: dict[str, np.ndarray], folder: Path, features: str, seed: int
) -> None:
    result.table.to_csv(folder / output.RESULTS, index=False)
    result.paths.to_csv(folder / output.PATHS, index=False)
    for name, model in result.models.items():
        model.save(folder / f"{name}.keras")
    shutil.copyfile(folder / f"{result.winner}.keras", folder / output.BEST_MODEL)
    (folder / output.REPORT).write_bytes(compare_report.render(result, test_scores, features))
    output.write_settings(
        folder,
        "compare",
        result.data,
        models=list(result.models),
        winner=result.winner,
        baseline=result.baseline,
        features=features,
        seed=seed,
        held_out=VALIDATION_FRACTION,
    )
