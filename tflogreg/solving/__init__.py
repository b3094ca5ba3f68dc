"""Exact fits of Keras models: reads a model and its data, and calls the NumPy solvers."""

from tflogreg.solving.lda import linear_discriminant_analysis
from tflogreg.solving.solving import solve

__all__ = ["linear_discriminant_analysis", "solve"]
