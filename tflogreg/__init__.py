"""Cross-entropy losses and linear classifiers for TensorFlow and Keras."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

import keras

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"tflogreg needs Keras's TensorFlow backend, but Keras uses {keras.backend.backend()!r}. "
        "Set the environment variable KERAS_BACKEND=tensorflow before Keras is imported."
    )

from tflogreg import families, layers, losses, metrics, models, nn, solvers
from tflogreg.solvers import Solution
from tflogreg.solving import solve

if TYPE_CHECKING:
    from tflogreg import datasets, estimators, experiments

__version__ = "0.1.0"

__all__ = [
    "Solution",
    "datasets",
    "estimators",
    "experiments",
    "families",
    "layers",
    "losses",
    "metrics",
    "models",
    "nn",
    "solve",
    "solvers",
]


def __getattr__(name: str) -> ModuleType:
    # The subpackages that aren't imported above bring in slow libraries, so they wait for use.
    if name in __all__:
        return importlib.import_module(f"tflogreg.{name}")
    raise AttributeError(f"module 'tflogreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
