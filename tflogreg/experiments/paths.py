"""The classifiers that `compare` knows, each as a path from strong regularisation to weak."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tflogreg import solvers
from tflogreg.families import Family
from tflogreg.families.options import logistic_family, svm_family

FAMILIES: dict[str, Callable[[int], Family]] = {
    "softmax": logistic_family,
    "ovr": lambda classes: logistic_family(classes, multiclass="ovr"),
    "ovo": lambda classes: logistic_family(classes, multiclass="ovo"),
    "svm": lambda classes: svm_family(classes, "squared_hinge", "ovr"),
    "lda": logistic_family,
}
_L2 = [float(f"{digit}e-{power}") for power in range(9) for digit in (3, 1)]
_SHRINKAGES = [0.9, 0.7, 0.5, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 0.0]
_PATIENCE = 2
_PATH_TOLERANCE = 1e-4  # enough to rank the penalties; the final fit is exact


class Step(NamedTuple):
    """A fit on a path, with its scores on the held-out rows."""

    strength: float
    fit: solvers.Fit
    accuracy: float
    loss: float


def walk(
    name: str, family: Family, design: solvers.Design, x: np.ndarray, y: np.ndarray
) -> Iterator[Step]:
    """Fit ever weaker regularisation, until neither held-out accuracy nor loss improves any more.

    The loss counts because accuracy can stay flat for long while a model is still too simple.
    """
    strengths = _SHRINKAGES if name == "lda" else _L2
    fits = _fits(name, family, design, strengths, _PATH_TOLERANCE)
    highest, lowest, idle = -math.inf, math.inf, 0
    for strength, fit in zip(strengths, fits, strict=True):
        step = Step(strength, fit, *score(family, fit, x, y))
        yield step
        idle = 0 if step.accuracy > highest or step.loss < lowest else idle + 1
        highest, lowest = max(highest, step.accuracy), min(lowest, step.loss)
        if idle == _PATIENCE:
            return


def refit(name: str, family: Family, design: solvers.Design, step: Step) -> solvers.Fit:
    """The exact fit of another design at a step's regularisation."""
    return next(_fits(name, family, design, [step.strength], start=step.fit))


def score(family: Family, fit: solvers.Fit, x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The accuracy and the mean loss."""
    scores = tf.constant(x @ fit.kernel + fit.bias)
    loss = family.value(tf.constant(y), scores).numpy().mean(dtype=np.float64)
    return float(np.mean(family.classes(scores).numpy() == y)), float(loss)


def _fits(
    name: str,
    family: Family,
    design: solvers.Design,
    strengths: Sequence[float],
    tol: float | None = None,
    start: solvers.Fit | None = None,
) -> Iterator[solvers.Fit]:
    if name != "lda":
        penalties = [solvers.Penalty(l2=l2) for l2 in strengths]
        return solvers.fit_path(design, family, penalties, tol=tol, start=start)
    discriminant = solvers.Discriminant(design, family.num_classes)
    closed_form = solvers.Solution(True, math.nan, 0, "Solved in closed form.")
    return (solvers.Fit(*discriminant.fit(share), closed_form) for share in strengths)
