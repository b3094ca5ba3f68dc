"""Logistic regression at one penalty."""

from typing import Any

from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tflogreg import families
from tflogreg.estimators.base import Iterative, Probabilistic, Table, penalty_of
from tflogreg.estimators.inference import Evidence, gather_evidence
from tflogreg.estimators.summary import Summary
from tflogreg.families.options import logistic_family

_LOOSEST_TOL = 1e-4


class Logistic(Iterative, Probabilistic):
    """The choice of family that the two logistic estimators share."""

    link: str
    multiclass: str

    def _family(self, table: Table) -> families.Family:
        multilabel = table.labels.ndim == 2
        # Multi-label is one-vs-rest already.
        multiclass = "multinomial" if multilabel and self.multiclass == "ovr" else self.multiclass
        return logistic_family(len(self.classes_), self.link, multiclass, multilabel)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multiclass != "ovo"
        return tags


class LogisticRegression(Logistic):
    """Logistic regression, fitted to its exact optimum. A 0/1 matrix `y` is multi-label.

    It minimises the weighted mean loss + `l1`·Σ|W| + `l2`·ΣW², with the intercept unpenalised.
    scikit-learn's `C` is `1 / (2·l2·n)`.

    Args:
        l1: the weight of the L1 penalty.
        l2: the weight of the L2 penalty. `summary` needs 0 for both.
        link: `"logit"`, `"probit"` or `"cloglog"`, wherever the scores are binary.
        multiclass: `"multinomial"`, `"ovr"` (one-vs-rest) or `"ovo"` (one-vs-one).
        fit_intercept: whether there is an intercept.
        class_weight: `None`, `"balanced"`, or a dictionary from classes to weights.
        tol: the relative gap to the optimal objective at which to stop; by default near rounding.
        max_iter: the most steps; by default the solver's limit.
        dtype: that of the coefficients. By default float32 for float32 features, else float64.

    >>> x, y = [[0], [1], [2], [3], [4], [5], [6], [7]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> LogisticRegression(l2=0).fit(x, y).summary().table[["coef", "std_err"]]
                   coef   std_err
    intercept -2.079295  1.732866
    x0         0.594084  0.432242
    """

    def __init__(
        self,
        l1: float = 0.0,
        l2: float = 1e-4,
        link: str = "logit",
        multiclass: str = "multinomial",
        fit_intercept: bool = True,
        class_weight: Any = None,
        *,
        tol: float | None = None,
        max_iter: int | None = None,
        dtype: Any = None,
    ) -> None:
        self.l1 = l1
        self.l2 = l2
        self.link = link
        self.multiclass = multiclass
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype

    def _fit(self, table: Table) -> None:
        family, penalty = self._family(table), penalty_of(self.l1, self.l2)
        design = self._design(table)
        self._solve(design, family, penalty)
        self._evidence: Evidence | str = self._why_no_summary() or gather_evidence(self, design)

    def summary(
        self, *, robust: bool = False, confidence: float = 0.95, reference_class: Any = None
    ) -> Summary:
        """Standard errors, tests and measures of fit, for an unpenalised fit.

        Args:
            robust: whether to use sandwich errors instead of the observed information's.
            confidence: the level of the intervals.
            reference_class: the class that a multinomial fit's others are compared with; by
                default the first.

        Raises:
            ValueError: where the numbers would mean nothing. It says what to change.
        """
        check_is_fitted(self)
        if isinstance(self._evidence, str):
            raise ValueError(f"This fit has no summary. {self._evidence}")
        return self._evidence.summarize(robust, confidence, reference_class)

    def _why_no_summary(self) -> str | None:
        if self._penalty.on_kernel:
            return (
                "A penalty biases the coefficients, so the usual errors and tests don't hold: fit "
                f"with l1=0 and l2=0. Received: l1={self.l1}, l2={self.l2}"
            )
        if isinstance(self.family_, families.MultiLabel):
            return "It is multi-label: fit each label on its own."
        if not isinstance(self.family_, families.TwoClass | families.Softmax):
            return f'multiclass="{self.multiclass}" has no likelihood: use "multinomial".'
        if self.class_weight is not None:
            return (
                "`class_weight` makes up observations that the data doesn't have: leave it out, "
                "and pass true frequencies as `sample_weight`."
            )
        if self.tol is not None and self.tol > _LOOSEST_TOL:
            return f"It stopped short of the optimum: leave `tol` out. Received: tol={self.tol}"
        return None if self.solution_.converged else self.solution_.message
