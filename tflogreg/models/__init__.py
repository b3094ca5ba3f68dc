"""Linear classifiers as compiled Keras models, and their predictions."""

from tflogreg.models.factories import (
    linear_classifier,
    linear_svm,
    logistic_regression,
    ordinal_regression,
)
from tflogreg.models.fused import FusedSoftmaxClassifier
from tflogreg.models.trained import (
    head_of,
    predict_classes,
    predict_proba,
    with_probabilities,
    with_reference_class,
)

__all__ = [
    "FusedSoftmaxClassifier",
    "head_of",
    "linear_classifier",
    "linear_svm",
    "logistic_regression",
    "ordinal_regression",
    "predict_classes",
    "predict_proba",
    "with_probabilities",
    "with_reference_class",
]
