"""Regression of an outcome whose classes have an order."""

import itertools
import traceback
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from tflogreg import families, solvers
from tflogreg.estimators.analysis import statistics
from tflogreg.estimators.analysis.effects import Effects
from tflogreg.estimators.analysis.hypotheses import Hypotheses
from tflogreg.estimators.base import OfScores, Probabilistic
from tflogreg.estimators.redundant import Reduction
from tflogreg.estimators.summary import Summary, summarize
from tflogreg.inference.ordinal import evidence
from tflogreg.tables.data import TrainingData
from tflogreg.tables.inputs import Inputs
from tflogreg.validation import abridged


@dataclass(eq=False, repr=False)
class OrdinalRegression(Effects, Hypotheses, Probabilistic):
    """The cumulative-link model `P(y ≤ classes_[k]) = F(thresholds_[k] - x·coef_)`, fitted exactly.

    A positive coefficient moves rows to higher classes, as in R's `MASS::polr`. The outcome holds
    numbers or an ordered category, and `classes_` is in that order. The thresholds take the place
    of an intercept, and aren't penalised. The arguments are those of `LogisticRegression`.

    >>> x, y = [[0], [1], [2], [3], [4], [5], [6], [7]], [1, 2, 1, 1, 3, 2, 3, 3]
    >>> OrdinalRegression(l2=0).fit(x, y).summary().table[["coef", "std_err"]].round(3)
          coef  std_err
    x0   0.887    0.473
    1|2  2.082    1.626
    2|3  4.063    2.240
    """

    _is_ordered = True

    l1: float = 0.0
    l2: float | None = None
    link: str | families.Link = "logit"
    _: KW_ONLY
    class_weight: Any = None

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Fits the model, with the arguments of `LogisticRegression.fit`.

        An `offset` is added to `x·coef_`. A level that has no rows of positive weight is left out.
        """
        return self._read_and_fit(
            X, y=y, sample_weight=sample_weight, offset=offset, cluster=cluster
        )

    def decision_function(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Each class's log-probability or, for two classes, the log-odds of the higher one."""
        values = super().decision_function(X, offset=offset)
        return values[:, 1] - values[:, 0] if len(self.classes_) == 2 else values

    def summary(
        self, *, robust: bool = False, confidence: float = 0.95, weights: str | None = None
    ) -> Summary:
        """`LogisticRegression.summary`, with a row such as "low|high" for each threshold."""
        return summarize(self._checked_evidence(), robust, confidence, None, weights)

    def _fit(self, data: TrainingData) -> None:
        if not data.intercept:
            raise ValueError(
                "The thresholds are an ordinal model's intercepts, so take `0 +` or `- 1` out of "
                f"the formula. Received: formula={self.formula!r}"
            )
        family = families.ordinal_family(len(data.classes), self.link)
        penalty, rule = self._read_penalty(data)
        reduction = Reduction(data, self._names(), is_penalized=penalty.on_kernel)
        fit = self._solve(reduction.data, family, penalty, rule)
        self._keep_fit(family, penalty, reduction.whole_fit(fit))
        found = self._why_no_summary() or evidence.gather(
            statistics.sample(reduction.data, reduction.names), family, fit
        )
        self._keep_evidence(found, reduction)

    def _keep(
        self,
        family: families.Family,
        penalty: solvers.Penalty,
        kernel: np.ndarray,
        bias: np.ndarray,
    ) -> None:
        self.family_, self._penalty = family, penalty
        self.coef_, self.thresholds_ = np.ascontiguousarray(kernel.T), bias

    @property
    def _bias(self) -> np.ndarray:
        return self.thresholds_

    def _map_scores(self, function: OfScores, rows: Inputs, bias: Any = 0.0) -> np.ndarray:
        def of_locations(locations: np.ndarray) -> np.ndarray:
            return function(families.Ordinal.scores(locations[:, 0], self.thresholds_))

        return super()._map_scores(of_locations, rows, bias)

    def _by_class(self, function: OfScores, X: Any, offset: Any) -> np.ndarray:
        values, classes = super()._by_class(function, X, offset), self.classes_.tolist()
        if classes != sorted(classes) and _is_asked_by_a_scorer():
            raise ValueError(
                "scikit-learn's scorers take the columns of the classes to be in sorted order, so "
                "they would mix up these classes. Code the outcome as rising numbers, as "
                f"`y.cat.codes` does. Received: the classes {abridged(classes)}"
            )
        return values

    def _coefficient_features(self) -> np.ndarray:
        return np.append(np.arange(self.coef_.shape[1]), np.full(len(self.thresholds_), -1))

    def _check_two_classes(self, method: str) -> None:
        raise ValueError(
            f"`{method}` is for the one probability of a `LogisticRegression` with two classes. "
            "Here, `plot_effect` draws each class's probability with its band."
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # The classes of its test data have no order.
        return tags


def _is_asked_by_a_scorer() -> bool:
    """Whether the caller is one of scikit-learn's scorers, with none of the user's code between.

    A scorer hands its metric the columns without `classes_`, and has no hook for their order.
    """
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    callers = itertools.takewhile(lambda name: name.startswith(("tflogreg.", "sklearn.")), modules)
    return any(name.startswith("sklearn.metrics") for name in callers)
