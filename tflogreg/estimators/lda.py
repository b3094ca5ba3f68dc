"""Linear discriminant analysis."""

from typing import Any

from tflogreg import solvers
from tflogreg.estimators.base import Probabilistic, Table
from tflogreg.solvers.lda import Discriminant, Shrinkage, check_shrinkage


class LinearDiscriminantAnalysis(Probabilistic):
    """The classifier for Gaussian classes that share a covariance, which may be singular.

    Args:
        shrinkage: `None`, a share from 0 to 1, or `"auto"` for Ledoit-Wolf.
        priors: the probability of each of `classes_`. By default, its share of the weight.
        dtype: that of the coefficients. By default float32 for float32 features, else float64.

    Attributes:
        means_: each class's mean row.
        shrinkage_: the share that was used.

    >>> x = [[0, 1], [0, 3], [1, 1], [1, 3]]
    >>> LinearDiscriminantAnalysis().fit(x, [0, 0, 1, 1]).predict(x).tolist()
    [0, 0, 1, 1]
    """

    def __init__(
        self, shrinkage: Shrinkage = None, priors: Any = None, *, dtype: Any = None
    ) -> None:
        self.shrinkage = shrinkage
        self.priors = priors
        self.dtype = dtype

    def _fit(self, table: Table) -> None:
        check_shrinkage(self.shrinkage)
        discriminant = Discriminant(self._design(table), len(self.classes_))
        kernel, bias = discriminant.fit(self.shrinkage, self.priors)
        self._keep(discriminant.family, solvers.Penalty(), kernel, bias)
        self.means_ = discriminant.means
        is_auto = self.shrinkage == "auto"
        self.shrinkage_ = discriminant.ledoit_wolf if is_auto else float(self.shrinkage or 0.0)
