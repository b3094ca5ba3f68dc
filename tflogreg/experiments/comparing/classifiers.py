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
    """One model in a comparison. Call `choose`, then `finish`, and then `model`."""

    def __init__(self, name: str, num_classes: int) -> None:
        self.name, self.family = name, FAMILIES[name](num_classes)
        self.parameter = "shrinkage" if name == "lda" else "l2"
        self.path_rows: list[dict[str, Any]] = []

    def choose(self, design: solvers.Design, x: np.ndarray, y: np.ndarray, bar: tqdm) -> None:
        """Find the regularisation of `design` with the lowest loss on the held-out `x` and `y`.

        That is the log loss or, for a model with no probabilities, the loss that it minimises.
        """

        def walk(strengths: Sequence[float]) -> Iterator[path.Step]:
            fits = self._fits(design, strengths, tol=_PATH_TOLERANCE)
            for strength, fit in zip(strengths, fits, strict=True):
                held_scores = _linear_scores(fit, x)
                measures = scores.measure("val", self.family, held_scores, y)
                loss = measures["val_log_loss"]
                if not self.family.has_probabilities:
                    loss = float(self.family.value(y, held_scores).mean())
                row = {"model": self.name, "l2": math.nan, "shrinkage": math.nan}
                row |= {self.parameter: strength, **measures, "val_loss": loss}
                self.path_rows.append(row)
                bar.update()
                yield path.Step(strength, [fit], [loss])

        began = time.perf_counter()
        bar.set_description_str(f"Choosing for {self.name}")
        steps, best = path.search(walk(_STRENGTHS[self.parameter]))
        self._step, self._row = steps[best], self.path_rows[best]
        self._seconds = time.perf_counter() - began

    def finish(
        self, design: solvers.Design, x: np.ndarray, y: np.ndarray, bar: tqdm
    ) -> dict[str, Any]:
        """Fit `design` exactly, and return the table's row with the scores on `x` and `y`."""
        began = time.perf_counter()
        bar.set_description_str(f"Final fit of {self.name}")
        self._fit = next(self._fits(design, [self._step.strength], start=self._step.fits[0]))
        self._fit.solution.warn()
        bar.update()
        self.test_scores = _linear_scores(self._fit, x)
        return {
            **self._row,
            **scores.measure("test", self.family, self.test_scores, y),
            "seconds": self._seconds + time.perf_counter() - began,
            "converged": self._fit.solution.converged,
        }

    def model(self, data: Data, preprocessing: list[keras.Layer], dtype: str) -> keras.Model:
        l2 = self._step.strength if self.parameter == "l2" else 0.0
        weights = [self._fit.kernel, self._fit.bias]
        return keras_models.build_model(data, preprocessing, self.family, weights, dtype, l2=l2)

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
