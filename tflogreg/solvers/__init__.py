"""Exact fitting: a design (dense, sparse or streamed rows), a family and a penalty."""

from tflogreg.solvers.design import Design
from tflogreg.solvers.fitting import fit, fit_path
from tflogreg.solvers.inference import Information, information
from tflogreg.solvers.lda import Discriminant, linear_discriminant_analysis
from tflogreg.solvers.solution import ConvergenceWarning, Fit, Penalty, Solution
from tflogreg.solvers.solving import solve

__all__ = [
    "ConvergenceWarning",
    "Design",
    "Discriminant",
    "Fit",
    "Information",
    "Penalty",
    "Solution",
    "fit",
    "fit_path",
    "information",
    "linear_discriminant_analysis",
    "solve",
]
