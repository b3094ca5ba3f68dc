"""Exact fitting: a design (dense, sparse or streamed rows), a family and a penalty."""

import importlib
from typing import Any

from tflogreg.solvers.data.design import Design
from tflogreg.solvers.fitting import fit, fit_path
from tflogreg.solvers.lda import Discriminant, check_shrinkage
from tflogreg.solvers.solution import ConvergenceWarning, Fit, Penalty, Solution

__all__ = [
    "ConvergenceWarning",
    "Design",
    "Discriminant",
    "Fit",
    "Penalty",
    "Solution",
    "check_shrinkage",
    "fit",
    "fit_path",
]


def __getattr__(name: str) -> Any:
    # These two work on Keras models, so they load TensorFlow only when they are used.
    if name in ("linear_discriminant_analysis", "solve"):
        return getattr(importlib.import_module("tflogreg.solving"), name)
    raise AttributeError(f"module 'tflogreg.solvers' has no attribute {name!r}")
