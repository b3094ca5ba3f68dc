"""Linear classifiers as compiled Keras models, and their predictions."""

from typing import Any

from tflogreg.kernels import backend
from tflogreg.models.factories import linear_classifier, linear_svm, logistic_regression
from tflogreg.models.trained import (
    head_of,
    predict_classes,
    predict_proba,
    with_probabilities,
    with_reference_class,
)

__all__ = [
    "head_of",
    "linear_classifier",
    "linear_svm",
    "logistic_regression",
    "predict_classes",
    "predict_proba",
    "with_probabilities",
    "with_reference_class",
]

if backend.NAME == "tensorflow":
    from tflogreg.models.fused import FusedSoftmaxClassifier

    __all__ += ["FusedSoftmaxClassifier"]


def __getattr__(name: str) -> Any:
    if name == "FusedSoftmaxClassifier":
        backend.require_tensorflow("`FusedSoftmaxClassifier`")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
