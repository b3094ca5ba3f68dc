"""The fused classifier. Every backend imports it, so it loads `steps` and `signature` on use."""

from tflogreg.models.fused.classifier import FusedSoftmaxClassifier

__all__ = ["FusedSoftmaxClassifier"]
