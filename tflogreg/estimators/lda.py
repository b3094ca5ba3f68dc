"""Linear discriminant analysis."""

from dataclasses import dataclass
from typing import Any

from tflogreg import solvers
from tflogreg.estimators import fitting
from tflogreg.estimators.base import Probabilistic
from tflogreg.solvers.lda import check_shrinkage
from tflogreg.tables.data import TrainingData


@dataclass(eq=False, repr=False)
class LinearDiscriminantAnalysis(Probabilistic):
    """The classifier for Gaussian classes that share a covariance, which may be singular.

    Args:
        shrinkage: `None`, a share from 0 to 1, or `"auto"` for Ledoit-Wolf.
        priors: The probability of each of `classes_`. By default it is its share of the weight.
        formula: As in `LogisticRegression`.
        handle_unknown: As in `LogisticRegression`.
        dtype: As in `LogisticRegression`.

    Attributes:
        means_: The mean row of each class.
        shrinkage_: The share that was used.

    >>> x = [[0, 1], [0, 3], [1, 1], [1, 3]]
    >>> LinearDiscriminantAnalysis().fit(x, [0, 0, 1, 1]).predict(x).tolist()
    [0, 0, 1, 1]
    """

    shrinkage: float | str | None = None
    priors: Any = None

    def _is_penalized(self) -> bool:
        return bool(self.shrinkage)

    def _fit(self, data: TrainingData) -> None:
        check_shrinkage(self.shrinkage)
        if not (data.intercept and data.x.shape[1]):
            raise ValueError(
                "Discriminant analysis needs an intercept and at least one feature. Leave `0` and "
                f"`- 1` out of the formula. Received: formula={self.formula!r}"
            )
        discriminant = solvers.Discriminant(fitting.design(data, self._dtype()), len(self.classes_))
        kernel, bias = discriminant.fit(self.shrinkage, self.priors)
        self._keep(discriminant.family, solvers.Penalty(), kernel, bias)
        self.means_ = discriminant.means
        is_auto = self.shrinkage == "auto"
        self.shrinkage_ = discriminant.ledoit_wolf if is_auto else float(self.shrinkage or 0.0)
