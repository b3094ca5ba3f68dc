"""Exact fitting: a design (dense, sparse or streamed rows), a family and a penalty."""

from tflogreg.solvers.design import Design
from tflogreg.solvers.fitting import fit, fit_path
from tflogreg.solvers.inference import Information, information
from tflogreg.solvers.solution import ConvergenceWarning, Fit, Penalty, Solution

__all__ = [
    "ConvergenceWarning",
    "Design",
    "Fit",
    "Information",
    "Penalty",
    "Solution",
    "fit",
    "fit_path",
    "information",
]
