"""Exact fits of Keras models: reads a model and its data, and calls the NumPy solvers."""

from tflogreg.last_layer.lda import linear_discriminant_analysis
from tflogreg.last_layer.solving import solve

__all__ = ["linear_discriminant_analysis", "solve"]
