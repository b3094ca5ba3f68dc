"""The hyperparameter sweep, the comparison of classifiers, and their reports."""

from tflogreg.experiments.comparison import Comparison, compare
from tflogreg.experiments.effects import Finding, findings
from tflogreg.experiments.figures import plot_effect, weight_images
from tflogreg.experiments.grid import Grid
from tflogreg.experiments.sweeping import SweepResult, sweep

__all__ = [
    "Comparison",
    "Finding",
    "Grid",
    "SweepResult",
    "compare",
    "findings",
    "plot_effect",
    "sweep",
    "weight_images",
]
