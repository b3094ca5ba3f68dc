"""Keras layers."""

from tflogreg.layers.endpoints import (
    SigmoidCrossEntropy,
    SoftmaxCrossEntropy,
    SparseSoftmaxCrossEntropy,
)
from tflogreg.layers.frozen import Frozen
from tflogreg.layers.head import LinearHead, Probabilities, Votes
from tflogreg.layers.metadata import Metadata
from tflogreg.layers.ordinal import OrdinalHead
from tflogreg.layers.patches import PatchFeatures
from tflogreg.layers.regularizers import ScaledL1L2
from tflogreg.layers.resample import Resample
from tflogreg.layers.standardize import Standardize

__all__ = [
    "Frozen",
    "LinearHead",
    "Metadata",
    "OrdinalHead",
    "PatchFeatures",
    "Probabilities",
    "Resample",
    "ScaledL1L2",
    "SigmoidCrossEntropy",
    "SoftmaxCrossEntropy",
    "SparseSoftmaxCrossEntropy",
    "Standardize",
    "Votes",
]
