"""What every family provides."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from tflogreg.families.arrays import Array, namespace, quiet
from tflogreg.families.binary import Link
from tflogreg.families.terms import HashableFields, Terms


class Family(HashableFields, ABC):
    """The mathematics of one loss, as a function of labels and scores.

    Scores are float32 or float64, with `num_scores` columns on the last axis. Integer labels are
    class indices of shape `scores.shape[:-1]`, and some families also take rows of floats. The
    methods check no values: `families.labels` does that. Families are frozen dataclasses, so that
    they can be the keys of caches and be saved as plain configs.
    """

    separable: ClassVar[bool] = False
    """Whether a row's loss is a sum of one term a score, so that its Hessian is diagonal."""
    multilabel: ClassVar[bool] = False
    """Whether a row's labels are independent values from 0 to 1, one for each score."""
    takes_soft_labels: ClassVar[bool] = False
    """Whether a row's label may be a distribution over the classes, as well as an index."""
    has_thresholds: ClassVar[bool] = False
    """Whether only the first score depends on the features, and the rest are ordered thresholds."""

    if TYPE_CHECKING:  # This is a field in some families and a property in others.

        @property
        def num_classes(self) -> int: ...

    @property
    def num_scores(self) -> int:
        """The number of scores in a row."""
        return self.num_classes

    @property
    def convex(self) -> bool:
        """Whether the loss is convex in the scores. Only then can a solver find its optimum."""
        return True

    @property
    def symmetric(self) -> bool:
        """Whether renaming the classes gives the same model."""
        return False

    @property
    def shift_invariant(self) -> bool:
        """Whether adding one number to all of a row's scores leaves its loss unchanged."""
        return False

    @property
    def has_margin(self) -> bool:
        """Whether the loss is exactly 0 past a margin, so that separable data has an optimum."""
        return False

    @property
    def has_kink(self) -> bool:
        """Whether the gradient jumps. Such a family provides `smoothed`."""
        return False

    @property
    def link(self) -> Link | None:
        """The map from each score to a probability, if the scores are binary and have one."""
        return None

    @property
    def has_probabilities(self) -> bool:
        """Whether the scores map to probabilities."""
        return type(self).log_probabilities is not Family.log_probabilities

    @property
    def is_likelihood(self) -> bool:
        """Whether the loss is minus the log-probability of a row's class, as statistics need."""
        return False

    @abstractmethod
    def terms(self, labels: Array, scores: Array, order: int = 2) -> Terms:
        """Each row's loss and its derivatives up to `order`, from one evaluation."""

    def value(self, labels: Array, scores: Array) -> Array:
        """Each row's loss."""
        return self.terms(labels, scores, 0).value

    def gradient(self, labels: Array, scores: Array) -> Array:
        """The derivative of each row's loss by its scores."""
        return self.terms(labels, scores, 1).gradient

    def curvature(self, labels: Array, scores: Array) -> Array:
        """Each row's Hessian: its diagonal if the family is separable, and otherwise a matrix."""
        hessians = self.terms(labels, scores).curvature
        return hessians.diagonal() if self.separable else hessians.matrices()

    def smoothed(self, smoothing: float) -> Family:
        """This family with each kink replaced by a parabola of that length."""
        raise NotImplementedError(f"{self} has no kink to smooth.")

    def log_probabilities(self, scores: Array) -> Array:
        """The logarithm of each class's probability, exact where the probability rounds."""
        raise ValueError(f"{self} has no probabilities, since it defines no `log_probabilities`.")

    @quiet
    def probabilities(self, scores: Array) -> Array:
        """Each class's probability."""
        return namespace(scores).exp(self.log_probabilities(scores))

    def decision_values(self, scores: Array) -> Array:
        """One value a class, of which the predicted class has the largest.

        A family of binary predictions gives one value for each, which is positive where it is 1.
        """
        return scores

    def classes(self, scores: Array) -> Array:
        """The predicted class of each row."""
        return namespace(scores).argmax(self.decision_values(scores))


def checked(family: Any) -> Family:
    """`family`, if it is a family that can be the key of a cache."""
    if not isinstance(family, Family):
        raise TypeError(
            "`family` must be one of `tflogreg.families`, such as `Softmax(10)` or "
            f"`TwoClass(Logit())`. Received: family={family!r}"
        )
    try:
        hash(family)
    except TypeError as error:
        raise TypeError(
            "A family and its loss must be hashable. Declare each with `@dataclass(frozen=True)`, "
            f"and give it fields that are numbers, strings or sequences. Received: {family!r}"
        ) from error
    return family
