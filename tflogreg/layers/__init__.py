"""Keras layers."""

from tflogreg.layers.head import LinearHead, Probabilities, Votes
from tflogreg.layers.standardize import Standardize

__all__ = [
    "LinearHead",
    "Probabilities",
    "Standardize",
    "Votes",
]
