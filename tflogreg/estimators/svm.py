"""The linear support vector machine."""

from dataclasses import dataclass
from typing import Any

from tflogreg import families
from tflogreg.estimators.base import Iterative
from tflogreg.families.hinge import NO_PROBABILITIES
from tflogreg.tables.data import TrainingData


@dataclass(eq=False, repr=False)
class LinearSVM(Iterative):
    """A linear support vector machine with an unpenalised intercept.

    The squared hinge is fitted to its exact optimum, and the plain hinge to within 1e-3 of it.
    The arguments not listed here are `LogisticRegression`'s.

    Args:
        loss: `"squared_hinge"` or `"hinge"`.
        multiclass: `"ovr"` (one-vs-rest), `"ovo"` (one-vs-one) or `"joint"` (the multiclass hinge).

    >>> LinearSVM().fit([[0], [1], [3], [4]], ["no", "no", "yes", "yes"]).predict([[2.5]]).tolist()
    ['yes']
    """

    l1: float = 0.0
    l2: float | None = None
    loss: str = "squared_hinge"
    multiclass: str = "ovr"
    fit_intercept: bool = True
    class_weight: Any = None

    def _fit(self, data: TrainingData) -> None:
        family = families.svm_family(len(self.classes_), self.loss, self.multiclass)
        penalty, rule = self._read_penalty(data)
        self._keep_fit(family, penalty, self._solve(data, family, penalty, rule))

    @property
    def predict_proba(self) -> None:
        """Not available. `sklearn.calibration.CalibratedClassifierCV` can supply probabilities."""
        raise AttributeError(NO_PROBABILITIES)

    predict_log_proba = predict_proba
