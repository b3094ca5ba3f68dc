"""What every family provides."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import tensorflow as tf


class Family(ABC):
    """The mathematics of one loss, as a function of labels and scores.

    Scores are float32 or float64, with `num_scores` columns on the last axis. Integer labels are
    class indices of shape `scores.shape[:-1]`; some families also take float labels with one
    column a class. Nothing here checks values. Families are frozen dataclasses, so they can key
    caches and be saved as plain configs.
    """

    separable: ClassVar[bool]
    """Whether a row's loss is a sum of one term a score, so that its curvature is diagonal."""

    if TYPE_CHECKING:  # A field in some families, a property in others.

        @property
        def num_classes(self) -> int: ...

    @property
    @abstractmethod
    def num_scores(self) -> int:
        """The number of scores in a row."""

    @property
    def has_probabilities(self) -> bool:
        """Whether scores map to class probabilities."""
        return True

    @abstractmethod
    def value(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        """Each row's loss."""

    @abstractmethod
    def gradient(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        """The derivative of each row's loss by its scores."""

    @abstractmethod
    def curvature(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        """Each row's Hessian: its diagonal if the family is separable, else a matrix a row."""

    def curvature_product(
        self, labels: tf.Tensor, scores: tf.Tensor, direction: tf.Tensor
    ) -> tf.Tensor:
        """Each row's Hessian times that row of `direction`."""
        curvature = self.curvature(labels, scores)
        return curvature * direction if self.separable else tf.linalg.matvec(curvature, direction)

    @abstractmethod
    def log_probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        """The logarithm of each class's probability, exact where the probability rounds."""

    def probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        """Each class's probability."""
        return tf.exp(self.log_probabilities(scores))

    @abstractmethod
    def classes(self, scores: tf.Tensor) -> tf.Tensor:
        """The predicted class of each row."""
