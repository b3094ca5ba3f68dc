"""The classifiers that `compare` knows, and how each one's regularisation is chosen."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from tflogreg import solvers
from tflogreg.datasets import Data
from tflogreg.experiments.comparing.calibration import calibrate
from tflogreg.experiments.comparing.folds import Folds
from tflogreg.experiments.results import keras_models, scores
from tflogreg.families import Family, logistic_family, svm_family
from tflogreg.solvers import path

FAMILIES: dict[str, Callable[[int], Family]] = {
    "softmax": logistic_family,
    "ovr": lambda classes: logistic_family(classes, multiclass="ovr"),
    "ovo": lambda classes: logistic_family(classes, multiclass="ovo"),
    "svm": lambda classes: svm_family(classes, "squared_hinge", "ovr"),
    "lda": logistic_family,
}
_STRENGTHS = {
    "l2": [float(f"{digit}e{power}") for power in range(1, -9, -1) for digit in (3, 1)],
    "shrinkage": [0.9, 0.7, 0.5, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 0.0],
}
_PATH_TOLERANCE = 1e-4  # This is enough to rank the penalties. The final fit is exact.


class Classifier:
    """One model in a comparison. Call `choose`, then `finish`, and then the other methods.

    Attributes:
        held_scores, test_scores: the calibrated scores, which are those of `logistic_family`.
    """

    def __init__(self, name: str, num_classes: int) -> None:
        self.name, self.family = name, FAMILIES[name](num_classes)
        self.parameter = "shrinkage" if name == "lda" else "l2"
        self.path_rows: list[dict[str, Any]] = []
        self._calibrated_family = logistic_family(num_classes)

    def choose(self, folds: Folds, bar: tqdm) -> None:
        """Find the regularisation with the lowest held-out loss, and calibrate on its scores.

        That is the log loss or, for a fit with no probabilities, the loss that it minimises.
        """
        y = folds.y[folds.held]

        def walk(strengths: Sequence[float]) -> Iterator[path.Step]:
            paths = [self._fold_fits(folds, fold, strengths) for fold in range(len(folds.parts))]
            for strength, *fits in zip(strengths, *paths, strict=True):
                held_scores = _held_scores(folds, fits)
                measures = scores.measure("val", self.family, held_scores, y)
                loss = measures["val_log_loss"]
                if not self.family.has_probabilities:
                    loss = float(self.family.value(y, held_scores).mean())
                row = {"model": self.name, "l2": math.nan, "shrinkage": math.nan}
                row |= {self.parameter: strength, **measures, "val_loss": loss}
                self.path_rows.append(row)
                bar.update(len(fits))
                yield path.Step(strength, fits, [loss])

        began = time.perf_counter()
        bar.set_description_str(f"Choosing for {self.name}")
        remaining = walk(strengths := _STRENGTHS[self.parameter])
        steps = path.search(lambda _: [next(remaining)], len(strengths), path.while_improving)
        best = path.Curve.of([step.losses for step in steps]).best
        self._strength, fits, _ = steps[best]
        self._fit, held_scores = fits[0], _held_scores(folds, fits)
        self._calibration = calibrate(self.family, held_scores, y, np.bincount(folds.y))
        self.held_scores = self._calibration.scores(held_scores)
        measures = scores.measure("val", self._calibrated_family, self.held_scores, y)
        self._row = self.path_rows[best] | measures
        self._seconds = time.perf_counter() - began

    def finish(
        self, design: solvers.Design, x: np.ndarray, y: np.ndarray, bar: tqdm
    ) -> dict[str, Any]:
        """Fit `design` exactly, and return the table's row with the scores on `x` and `y`."""
        began = time.perf_counter()
        bar.set_description_str(f"Final fit of {self.name}")
        self._fit = self.fit(design)
        bar.update()
        self.test_scores = self._calibration.scores(_linear_scores(self._fit, x))
        return {
            **self._row,
            **scores.measure("test", self._calibrated_family, self.test_scores, y),
            "seconds": self._seconds + time.perf_counter() - began,
            "converged": self._fit.solution.converged,
        }

    def fit(self, design: solvers.Design) -> solvers.Fit:
        """The exact fit of `design` with the chosen regularisation."""
        fit = next(self._fits(design, [self._strength], start=self._fit))
        fit.solution.warn()
        return fit

    def cross_validate(self, folds: Folds) -> np.ndarray:
        """The calibrated scores of the rows `folds.held`, with the chosen regularisation."""
        options = {"tol": _PATH_TOLERANCE, "start": self._fit}
        fits: list[solvers.Fit] = []
        for fold in range(len(folds.parts)):
            fits += self._fits(folds.design(fold), [self._strength], **options)
            folds.release()
        return self._calibration.scores(_held_scores(folds, fits))

    def model(
        self,
        data: Data,
        preprocessing: list[keras.Layer],
        dtype: str,
        fit: solvers.Fit | None = None,
    ) -> keras.Model:
        """The calibrated model of `fit`, or else of the fit that `finish` scored."""
        layers, weights = self._calibration.layers(fit or self._fit, dtype)
        return keras_models.build_model(
            data,
            [*preprocessing, *layers],
            self._calibrated_family,
            weights,
            dtype,
            l2=self._strength if self.parameter == "l2" else 0.0,
            optimizer="sgd",  # Any other would save slots as large as the weights.
        )

    def _fold_fits(
        self, folds: Folds, fold: int, strengths: Sequence[float]
    ) -> Iterator[solvers.Fit]:
        """One fold's path. If memory is short, it holds no design between steps."""
        if folds.fit_in_memory:
            yield from self._fits(folds.design(fold), strengths, tol=_PATH_TOLERANCE)
            return
        fit = None
        for strength in strengths:
            fit = next(self._fits(folds.design(fold), [strength], tol=_PATH_TOLERANCE, start=fit))
            yield fit

    def _fits(
        self, design: solvers.Design, strengths: Sequence[float], **options: Any
    ) -> Iterator[solvers.Fit]:
        if self.parameter == "l2":
            penalties = [solvers.Penalty(l2=l2) for l2 in strengths]
            return solvers.fit_path(design, self.family, penalties, **options)
        discriminant = solvers.Discriminant(design, self.family.num_classes)
        closed_form = solvers.Solution(True, math.nan, 0, "Solved in closed form.")
        return (solvers.Fit(*discriminant.fit(share), closed_form) for share in strengths)


def _linear_scores(fit: solvers.Fit, x: np.ndarray) -> np.ndarray:
    return (x @ fit.kernel.astype(x.dtype) + fit.bias).astype(np.float64)


def _held_scores(folds: Folds, fits: Sequence[solvers.Fit]) -> np.ndarray:
    """The scores of the rows `folds.held`, each from the fit that didn't see it."""
    pairs = zip(fits, folds.parts, strict=True)
    return np.concatenate([_linear_scores(fit, folds.x[rows]) for fit, rows in pairs])
