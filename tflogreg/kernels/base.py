"""A kernel is a family's formula, with the labels and options that a Keras loss takes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple

from tflogreg.families import Terms, namespace
from tflogreg.families.arrays import Array
from tflogreg.families.softmax import Factored
from tflogreg.kernels import shapes


class Operands(NamedTuple):
    """What a loss depends on beside the scores. Each is a scalar or has the scores' rows."""

    labels: Array
    smoothing: Array = None
    pos_weight: Array = None
    temperature: Array = None


class Rule(NamedTuple):
    """Which losses have valid inputs, and what an error says about one that doesn't."""

    test: Callable[[], Array]
    message: str
    about_scores: bool = False
    """Whether the error quotes the scores, as opposed to the labels."""
    gives_nan: bool = False
    """Whether the formula gives NaN by itself for what breaks the rule."""


class Kernel(ABC):
    """A loss of float32 or float64 scores. It is a frozen dataclass, so that traces are reused.

    Like a family's, its methods take the arrays of any library, NumPy included.
    """

    per_row: ClassVar[bool] = True
    """Whether there is one loss for each row of a matrix, as opposed to one for each score."""
    sparse: ClassVar[bool] = False
    """Whether the labels are a vector of class indices, as opposed to having the scores' rank."""

    @abstractmethod
    def terms(self, scores: Array, operands: Operands, order: int) -> Terms:
        """The losses and their derivatives. Without a curvature, autodiff supplies it."""

    def factored(self, scores: Array, operands: Operands) -> Factored:
        """Each row's loss and gradient, with a factor of the gradient left to the backward pass."""
        value, gradient, _ = self.terms(scores, operands, 1)
        return Factored(value, gradient, namespace(scores).zeros_like(gradient[:, :1]) + 1.0)

    def operand_terms(self, scores: Array, operands: Operands) -> Terms:
        """The value and the gradient, in the form that autodiff differentiates by the operands."""
        return self.terms(scores, operands, 1)

    def matched(self, labels: Array, scores: Array) -> Array:
        """The scores, of any rank, once the labels are found to have the shape that suits them."""
        return shapes.matched(labels, scores, sparse=self.sparse)

    def rules(self, scores: Array, labels: Array) -> Iterator[Rule]:
        """The rules for the inputs, in the order in which errors should name them."""
        return iter(())
