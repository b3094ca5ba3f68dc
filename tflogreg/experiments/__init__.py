"""The hyperparameter sweep, the comparison of classifiers, and prediction with their models.

Each name is imported on first use, so that the command can check its flags without TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tflogreg.experiments.comparison import Comparison, compare
    from tflogreg.experiments.effects import Finding, findings
    from tflogreg.experiments.figures import plot_effect, weight_images
    from tflogreg.experiments.grid import Grid
    from tflogreg.experiments.prediction import PredictResult, predict
    from tflogreg.experiments.sweeping import SweepResult, sweep

__all__ = [
    "Comparison",
    "Finding",
    "Grid",
    "PredictResult",
    "SweepResult",
    "compare",
    "findings",
    "plot_effect",
    "predict",
    "sweep",
    "weight_images",
]

_DEFINED_IN = {
    "comparison": ("Comparison", "compare"),
    "effects": ("Finding", "findings"),
    "figures": ("plot_effect", "weight_images"),
    "grid": ("Grid",),
    "prediction": ("PredictResult", "predict"),
    "sweeping": ("SweepResult", "sweep"),
}


def __getattr__(name: str) -> Any:
    for module, names in _DEFINED_IN.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
