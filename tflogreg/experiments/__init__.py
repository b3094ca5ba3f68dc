"""The hyperparameter sweep, the comparison of classifiers, and prediction with their models.

Each name is imported on first use, so that the command can check its flags without TensorFlow.
No subpackage may be named after a function, because importing it would replace that function.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tflogreg.experiments.comparing.comparison import Comparison
    from tflogreg.experiments.comparing.run import compare
    from tflogreg.experiments.evaluating.evaluation import Evaluation
    from tflogreg.experiments.evaluating.run import evaluate
    from tflogreg.experiments.exporting.run import ExportResult, export
    from tflogreg.experiments.predicting.run import PredictResult, predict
    from tflogreg.experiments.sweeping.effects import Finding, findings
    from tflogreg.experiments.sweeping.figures import plot_effect, weight_images
    from tflogreg.experiments.sweeping.grid import Grid
    from tflogreg.experiments.sweeping.run import SweepResult, sweep

__all__ = [
    "Comparison",
    "Evaluation",
    "ExportResult",
    "Finding",
    "Grid",
    "PredictResult",
    "SweepResult",
    "compare",
    "evaluate",
    "export",
    "findings",
    "plot_effect",
    "predict",
    "sweep",
    "weight_images",
]

_DEFINED_IN = {
    "comparing.comparison": ("Comparison",),
    "comparing.run": ("compare",),
    "evaluating.evaluation": ("Evaluation",),
    "evaluating.run": ("evaluate",),
    "exporting.run": ("ExportResult", "export"),
    "sweeping.effects": ("Finding", "findings"),
    "sweeping.figures": ("plot_effect", "weight_images"),
    "sweeping.grid": ("Grid",),
    "predicting.run": ("PredictResult", "predict"),
    "sweeping.run": ("SweepResult", "sweep"),
}


def __getattr__(name: str) -> Any:
    for module, names in _DEFINED_IN.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
