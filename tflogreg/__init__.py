"""Cross-entropy losses and linear classifiers for TensorFlow and Keras.

Importing this package loads neither library. Each subpackage is imported when it is first used,
and our Keras classes register themselves as soon as anything imports Keras, so that saved models
load whatever the order of the imports.
"""

import importlib
import pkgutil
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from tflogreg import (
        datasets,
        estimators,
        experiments,
        families,
        layers,
        losses,
        metrics,
        models,
        nn,
        solvers,
    )
    from tflogreg.last_layer import solve
    from tflogreg.solvers import Solution

__version__ = "0.3.0"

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

_DEFINED_IN = {"Solution": "solvers", "solve": "last_layer"}

# Importing `kernels` teaches the families to take tensors. The others register Keras classes.
_LOADED_WITH_KERAS = ("kernels", "losses", "layers", "metrics", "models")

_WATCHED = [f"tflogreg.{part.name}" for part in pkgutil.iter_modules(__path__)]
_WATCHED += ["tensorflow", "keras"]
_finished: set[str] = set()


def __getattr__(name: str) -> Any:
    if name in _DEFINED_IN:
        return getattr(importlib.import_module(f"tflogreg.{_DEFINED_IN[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"tflogreg.{name}")
    raise AttributeError(f"module 'tflogreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def _after_import(module: ModuleType) -> None:
    """Loads the Keras parts, once Keras or TensorFlow is loaded and no watched import is under way.

    TensorFlow and Keras import each other, and any of our modules may be the first to import them.
    Waiting for the outermost of these imports to end means that nothing is half initialised.
    """
    _finished.add(module.__name__)
    is_under_way = any(name in sys.modules and name not in _finished for name in _WATCHED)
    if is_under_way or not _finished & {"tensorflow", "keras"}:
        return
    try:
        import keras
    except ImportError:  # Keras is set to a backend that isn't installed. TensorFlow still works.
        return
    if keras.backend.backend() in ("tensorflow", "jax", "torch"):
        for part in _LOADED_WITH_KERAS:
            importlib.import_module(f"tflogreg.{part}")


def _keras_solver(name: str) -> Any:
    """The public names in `solvers` that `last_layer` defines. `solvers` itself knows no Keras."""
    if name in ("linear_discriminant_analysis", "solve"):
        return getattr(importlib.import_module("tflogreg.last_layer"), name)
    raise AttributeError(f"module 'tflogreg.solvers' has no attribute {name!r}")


wrapt.register_post_import_hook(
    lambda module: setattr(module, "__getattr__", _keras_solver), "tflogreg.solvers"
)
for _name in _WATCHED:
    wrapt.register_post_import_hook(_after_import, _name)
