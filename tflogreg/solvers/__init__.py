"""Exact fitting: a design (dense, sparse or streamed rows), a family and a penalty."""

from collections.abc import Callable
from typing import Any

from tflogreg.solvers.data.design import Design
from tflogreg.solvers.factors import Factors
from tflogreg.solvers.fitting import fit, fit_path, zeroing_l1
from tflogreg.solvers.lda import Discriminant, check_shrinkage
from tflogreg.solvers.solution import ConvergenceWarning, Fit, Penalty, Solution

__all__ = [
    "ConvergenceWarning",
    "Design",
    "Discriminant",
    "Factors",
    "Fit",
    "Penalty",
    "Solution",
    "check_shrinkage",
    "fit",
    "fit_path",
    "zeroing_l1",
]

__getattr__: Callable[[str], Any]
"""The root package sets this, to add the functions that work on Keras models."""
