"""Rounds the weights to their dtype, and finds out what is then left of the optimum."""

from typing import NamedTuple

import numpy as np

from tflogreg.solvers.methods.descent import Ending, Outcome
from tflogreg.solvers.methods.smoothing import HINGE_GAP
from tflogreg.solvers.methods.verdict import GOOD_ENOUGH
from tflogreg.solvers.objective import Objective

# Rounding can move a row from just outside a hinge's margin to just inside it, which matters when
# there is almost no other loss. Weights that are larger by one of these shares keep it outside.
_INFLATIONS = (2.0**-22, 2.0**-19, 2.0**-16)
# Scores that move by less than this don't show in the objective, at an optimum or elsewhere.
_INVISIBLE_AT_OPTIMUM, _INVISIBLE = 1e-5, 1e-9


class Stored(NamedTuple):
    """Weights in the user's units, the objective there, and whether rounding lost the optimum."""

    kernel: np.ndarray
    bias: np.ndarray
    value: float
    is_lost: bool


def store(objective: Objective, outcome: Outcome) -> Stored:
    """The weights in the design's dtype or, if that is too narrow and not fixed, in float64."""
    design, theta = objective.design, objective.by_score(outcome.theta)
    if objective.family.shift_invariant and design.intercept and not objective.penalty.on_bias:
        theta = theta.copy()
        theta[:, -1] -= design.to_user(theta, np.float64)[1].mean()
    first = stored = _rounded(objective, outcome, theta, design.dtype)
    for inflation in _INFLATIONS if objective.family.has_margin else ():
        if stored.is_lost:
            stored = _rounded(objective, outcome, theta, design.dtype, inflation)
    if stored.is_lost and not design.is_dtype_fixed:
        return _rounded(objective, outcome, theta, np.dtype(np.float64))
    return first if stored.is_lost else stored


def too_narrow(dtype: np.dtype) -> str:
    """The message of a fit whose optimum was lost in rounding."""
    return (
        f"The dtype {dtype.name} is too narrow for these features: rounding the weights and scores "
        "to it loses the optimum. Centre and scale the features"
        + ("." if dtype == np.float64 else ', or use dtype="float64".')
    )


def _rounded(
    objective: Objective, outcome: Outcome, theta: np.ndarray, dtype: np.dtype, inflation: float = 0
) -> Stored:
    design, family, size = objective.design, objective.family, objective.magnitude(outcome.value)
    kernel, bias = design.to_user(theta * (1.0 + inflation) if inflation else theta, dtype)
    stored = design.from_user(kernel, bias)
    error = (np.abs(stored - theta) @ design.typical).max()
    is_flat = outcome.ending is Ending.OPTIMUM and design.product_dtype == np.float32
    invisible = _INVISIBLE_AT_OPTIMUM if is_flat and not family.has_kink else _INVISIBLE
    is_same = error < invisible * min(size, 1.0) and not design.has_outliers
    value = outcome.value if is_same else objective.in_float64.value(stored)
    # A model also rounds each term of its product, in which the features have their offsets.
    terms = (np.abs(design.shift) + design.units.typical * np.abs(design.scale)) * kernel.T
    epsilon = float(np.nextafter(dtype.type(1), dtype.type(2))) - 1.0
    noise = np.einsum("ij,ij->i", terms, terms).max() * (epsilon / 4) ** 2
    excess = value - outcome.value + 0.1 * min(size, 1.0) * noise
    allowed = (0.2 * HINGE_GAP if family.has_kink else 0.5 * GOOD_ENOUGH) * size
    return Stored(kernel, bias, value, not excess <= allowed)
