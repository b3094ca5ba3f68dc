"""A kernel is a family's formula, with the labels and options that a TensorFlow loss takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

import tensorflow as tf

from tflogreg.families import Terms
from tflogreg.kernels import shapes


class Operands(NamedTuple):
    """What a loss depends on beside the scores. Each is a scalar or has the scores' rows."""

    labels: tf.Tensor
    smoothing: tf.Tensor | None = None
    pos_weight: tf.Tensor | None = None
    temperature: tf.Tensor | None = None


class Rule(NamedTuple):
    """Which losses have valid inputs, and what an error says about one that doesn't."""

    test: Callable[[], tf.Tensor]
    message: str
    about_scores: bool = False
    """Whether the error quotes the scores, as opposed to the labels."""
    gives_nan: bool = False
    """Whether the formula gives NaN by itself for what breaks the rule."""


class Kernel(ABC):
    """A loss of float32 or float64 scores. It is a frozen dataclass, so that traces are reused."""

    per_row: ClassVar[bool] = True
    """Whether there is one loss for each row of a matrix, as opposed to one for each score."""
    sparse: ClassVar[bool] = False
    """Whether the labels are a vector of class indices, as opposed to having the scores' rank."""
    narrow: ClassVar[int] = 0
    """Up to this length of a row, XLA is faster with the rows as columns: see `arrays.by_rows`."""

    @abstractmethod
    def terms(self, scores: tf.Tensor, operands: Operands, order: int) -> Terms:
        """The losses and their derivatives. Without a curvature, autodiff supplies it."""

    def operand_terms(self, scores: tf.Tensor, operands: Operands) -> Terms:
        """The value and the gradient, in the form that autodiff differentiates by the operands."""
        return self.terms(scores, operands, 1)

    def matched(self, labels: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
        """The scores, of any rank, once the labels are found to have the shape that suits them."""
        return shapes.matched(labels, scores, sparse=self.sparse)

    def rules(self, scores: tf.Tensor, labels: tf.Tensor) -> Iterator[Rule]:
        """The rules for the inputs, in the order in which errors should name them."""
        return iter(())


def compute_dtype(dtype: tf.DType) -> tf.DType:
    """Half precision is computed in float32."""
    return tf.float64 if dtype == tf.float64 else tf.float32


def widened(scores: tf.Tensor) -> tf.Tensor:
    """Scores in the dtype that they are computed in."""
    scores = tf.convert_to_tensor(scores)
    return tf.cast(scores, compute_dtype(scores.dtype))
