"""The classifiers that `compare` knows, each as a path from strong regularisation to weak."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tflogreg import solvers
from tflogreg.experiments.scores import Measures, measure
from tflogreg.families import Family, logistic_family, svm_family

FAMILIES: dict[str, Callable[[int], Family]] = {
    "softmax": logistic_family,
    "ovr": lambda classes: logistic_family(classes, multiclass="ovr"),
    "ovo": lambda classes: logistic_family(classes, multiclass="ovo"),
    "svm": lambda classes: svm_family(classes, "squared_hinge", "ovr"),
    "lda": logistic_family,
}
_PATIENCE = 2
_PATH_TOLERANCE = 1e-4  # This is enough to rank the penalties. The final fit is exact.
# When the held-out rows are all classified correctly, their loss falls for ever as the penalty
# weakens, and the model only grows overconfident. So a path ends at this share of its first loss.
_NEGLIGIBLE_LOSS = 0.01
_NEGLIGIBLE_GAIN = 0.002  # A step must add this share of the path's gain to count as improving.


class Step(NamedTuple):
    """A fit on a path, and how it does on the held-out rows.

    `loss` is the log loss or, for a model with no probabilities, the loss that it minimises.
    """

    strength: float
    fit: solvers.Fit
    measures: Measures
    loss: float


class PenaltyPath:
    """The fits of a family with an L2 penalty."""

    parameter = "l2"
    strengths: Sequence[float] = [
        float(f"{d}e{power}") for power in range(1, -9, -1) for d in (3, 1)
    ]

    def __init__(self, family: Family) -> None:
        self.family = family

    def walk(self, design: solvers.Design, x: np.ndarray, y: np.ndarray) -> Iterator[Step]:
        """Weaken the regularisation until the loss on the held-out `x` and `y` stops falling."""
        fits = self._fits(design, self.strengths, _PATH_TOLERANCE)
        first, lowest, steps_without_gain = math.nan, math.inf, 0
        for strength, fit in zip(self.strengths, fits, strict=True):
            scores = linear_scores(fit, x)
            measures = measure(self.family, scores, y)
            has_log_loss = self.family.has_probabilities
            loss = measures.log_loss if has_log_loss else self.family.value(y, scores).mean()
            yield Step(strength, fit, measures, float(loss))
            first = loss if math.isnan(first) else first
            # Under the strongest penalties, the loss may not have begun to move.
            has_moved = abs(first - loss) > _NEGLIGIBLE_GAIN * first
            has_improved = lowest - loss > _NEGLIGIBLE_GAIN * abs(first - loss)
            steps_without_gain = steps_without_gain + 1 if has_moved and not has_improved else 0
            lowest = min(lowest, loss)
            if steps_without_gain == _PATIENCE or loss <= _NEGLIGIBLE_LOSS * first:
                return

    def refit(self, design: solvers.Design, step: Step) -> solvers.Fit:
        """The exact fit of another design at a step's regularisation."""
        return next(self._fits(design, [step.strength], start=step.fit))

    def _fits(
        self,
        design: solvers.Design,
        strengths: Sequence[float],
        tol: float | None = None,
        start: solvers.Fit | None = None,
    ) -> Iterator[solvers.Fit]:
        penalties = [solvers.Penalty(l2=l2) for l2 in strengths]
        return solvers.fit_path(design, self.family, penalties, tol=tol, start=start)


class ShrinkagePath(PenaltyPath):
    """The fits of linear discriminant analysis, with its covariance shrunk."""

    parameter = "shrinkage"
    strengths = (0.9, 0.7, 0.5, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 0.0)

    def _fits(
        self,
        design: solvers.Design,
        strengths: Sequence[float],
        tol: float | None = None,
        start: solvers.Fit | None = None,
    ) -> Iterator[solvers.Fit]:
        discriminant = solvers.Discriminant(design, self.family.num_classes)
        closed_form = solvers.Solution(True, math.nan, 0, "Solved in closed form.")
        return (solvers.Fit(*discriminant.fit(share), closed_form) for share in strengths)


def path_of(name: str, num_classes: int) -> PenaltyPath:
    """The path of one of the models in `FAMILIES`."""
    return (ShrinkagePath if name == "lda" else PenaltyPath)(FAMILIES[name](num_classes))


def linear_scores(fit: solvers.Fit, x: np.ndarray) -> np.ndarray:
    """The scores of a fit on a matrix of features."""
    return (x @ fit.kernel.astype(x.dtype) + fit.bias).astype(np.float64)
