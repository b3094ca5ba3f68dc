"""What the solver's methods need to fit one weight vector and ordered thresholds."""

from tflogreg.solvers.ordinal import hessians  # noqa: F401 - registers its functions
from tflogreg.solvers.ordinal.design import ThresholdDesign
from tflogreg.solvers.ordinal.objective import OrdinalObjective

__all__ = ["OrdinalObjective", "ThresholdDesign"]
