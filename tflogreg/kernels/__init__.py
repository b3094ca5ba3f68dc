"""The families' formulas as fast, checked, differentiable TensorFlow operations."""

from tflogreg.kernels import arrays, backend  # noqa: F401
from tflogreg.kernels.evaluate import Losses, evaluate
from tflogreg.kernels.formulas import BinaryFormula, FamilyFormula, SoftmaxFormula

__all__ = ["BinaryFormula", "FamilyFormula", "Losses", "SoftmaxFormula", "evaluate"]
