"""Logistic regression at one penalty."""

import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import pandas as pd
from sklearn.utils import Tags

from tflogreg import families, solvers
from tflogreg.estimators.analysis import statistics
from tflogreg.estimators.analysis.effects import Effects
from tflogreg.estimators.analysis.hypotheses import Hypotheses
from tflogreg.estimators.base import Iterative, Probabilistic
from tflogreg.estimators.redundant import Reduction
from tflogreg.estimators.summary import Summary, summarize
from tflogreg.tables.data import TrainingData
from tflogreg.tables.frames import Table


class Logistic(Iterative, Probabilistic):
    """The choice of family that the two logistic estimators share."""

    def _family(self, data: TrainingData) -> families.Family:
        multilabel = data.labels.ndim == 2
        # Each label already has its own binary score, so "ovr" changes nothing for multi-label.
        multiclass = "multinomial" if multilabel and self.multiclass == "ovr" else self.multiclass
        family = families.logistic_family(len(data.classes), self.link, multiclass, multilabel)
        # The score is that of the second sorted class, but the link must be that of the event.
        if data.event_sign < 0 and not self._event_link().symmetric:
            return families.TwoClass(families.Reflected(self._event_link()))
        return family

    def _event_link(self) -> families.Link:
        return families.LINKS[self.link]() if isinstance(self.link, str) else self.link

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.multiclass != "ovo"
        return tags


@dataclass(eq=False, repr=False)
class LogisticRegression(Logistic, Effects, Hypotheses):
    """Logistic regression, fitted to its exact optimum. A 0/1 matrix `y` is multi-label.

    It minimises the weighted mean loss + `l1`·Σ|W| + `l2`·ΣW², with the intercept unpenalised.
    scikit-learn's `alpha` is `2·l2·n`.

    Args:
        l1: The weight of the L1 penalty.
        l2: The weight of the L2 penalty. Standard errors need 0 for both. By default it is 0 with
            an L1 penalty, and otherwise 1e-4 on the coefficients of the standardised columns.
        link: `"logit"`, `"probit"`, `"cloglog"`, or a link of your own, where scores are binary.
        multiclass: `"multinomial"`, `"ovr"` (one-vs-rest) or `"ovo"` (one-vs-one).
        fit_intercept: Whether there is an intercept.
        class_weight: `None`, `"balanced"`, or a dictionary from classes to weights.
        standardize: Whether to penalise the coefficients of the standardised columns. By default
            only the default penalty does, and not on a sparse matrix. Columns of 0 and 1 are never
            scaled, and `coef_` is always in the columns' own units.
        penalty_factor: What each column's penalty is multiplied by, as a list or as a dictionary
            from names or positions. 0 leaves a column unpenalised.
        formula: A formula over the columns of a data frame, such as `"admit ~ gre + C(rank)"`.
            It is run as Python code. Rows that lack the value of a term are left out.
        handle_unknown: What a level that the fit didn't see gives at prediction: an `"error"`, or
            the training rows' `"average"` coding.
        firth: Whether to use Firth's penalty, which keeps the estimates finite under separation.
        tol: The relative gap to the optimal objective at which to stop. The default is rounding.
        max_iter: The most steps to take. The default is the solver's limit.
        dtype: That of the coefficients: by default float32 for float32 features, or else float64.

    >>> x, y = [[0], [1], [2], [3], [4], [5], [6], [7]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> LogisticRegression(l2=0).fit(x, y).summary().table[["coef", "std_err"]]
                   coef   std_err
    intercept -2.079295  1.732866
    x0         0.594084  0.432242
    """

    l1: float = 0.0
    l2: float | None = None
    link: str | families.Link = "logit"
    multiclass: str = "multinomial"
    fit_intercept: bool = True
    class_weight: Any = None
    _: KW_ONLY
    firth: bool = False

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Fits the model. Each argument after `X` is an array, or the name of a column of `X`.

        Args:
            X: The features: an array, a sparse matrix, or a pandas, polars or Arrow table.
            y: Each row's class. A formula may name it instead.
            sample_weight: Each row's weight. A weight of 3 equals three copies of the row.
            offset: A known term of the event's score, for two classes.
            trials: Each row's number of trials. `y` is then its number of successes.
            cluster: Each row's group. The standard errors are then cluster-robust.
        """
        return self._read_and_fit(
            X, y=y, sample_weight=sample_weight, offset=offset, trials=trials, cluster=cluster
        )

    def summary(
        self,
        *,
        robust: bool = False,
        confidence: float = 0.95,
        reference_class: Any = None,
        weights: str | None = None,
        dispersion: str | None = None,
    ) -> Summary:
        """Standard errors, tests and measures of fit, for an unpenalised fit or Firth's.

        Args:
            robust: Whether to use sandwich errors (HC0) instead of the observed information.
            confidence: The level of the intervals.
            reference_class: The class that the others are compared with. By default it is the
                first level of a categorical outcome, or else the first of `classes_`.
            weights: What the sample weights are: "frequency" or "sampling". Whole numbers are
                frequencies by default, and other weights need the choice.
            dispersion: "pearson" gives rows with `trials` quasi-binomial errors and t tests.

        Raises:
            ValueError: Where the numbers would mean nothing. It says what to change.
        """
        found = self._checked_evidence()
        return summarize(found, robust, confidence, reference_class, weights, dispersion)

    def diagnostics(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        cluster: Any = None,
    ) -> pd.DataFrame:
        """For two classes, how well each of the fit's rows is fitted and how much it matters.

        It takes the arguments that `fit` got, apart from those that named a column. The result has
        the index of `X`, and the columns `probability`, `pearson_residual`, `deviance_residual`,
        `leverage` and `cooks_distance`. A row that the fit left out holds NaN.
        """
        self._check_two_classes("diagnostics")
        data = self._own_rows(
            X, y=y, sample_weight=sample_weight, offset=offset, trials=trials, cluster=cluster
        )
        return statistics.diagnostics(self._checked_evidence(), data, self._names(), Table.of(X))

    def _fit(self, data: TrainingData) -> None:
        family, (penalty, rule) = self._family(data), self._read_penalty(data)
        if self.firth:
            self._check_firth(data, penalty)
        # Only a summary needs the names, and a penalised fit may have millions of features.
        reduction = Reduction(
            data, [] if penalty.on_kernel else self._names(), is_penalized=penalty.on_kernel
        )
        rows, names = reduction.data, reduction.names
        if self.firth:
            fit, found = statistics.fit_firth(rows, names, self.max_iter, self._dtype())
            self._factors = None
        else:
            fit, found = self._solve(rows, family, penalty, rule), None
            fit = fit if penalty.on_kernel else _with_firth_advice(fit, family)
        self._keep_fit(family, penalty, reduction.whole_fit(fit))
        found = (
            self._why_no_summary(self._why_no_likelihood())
            or found
            or statistics.evidence_of(rows, self._event_link(), names, fit)
        )
        self._keep_evidence(found, reduction)

    def _check_firth(self, data: TrainingData, penalty: solvers.Penalty) -> None:
        conflicts = {
            f"l1=0 and l2=0. Received: l1={self.l1}, l2={self.l2}": penalty.l1 or penalty.l2,
            f'link="logit". Received: link={self.link!r}': self._event_link() != families.Logit(),
            f"one outcome with two classes. Received: {len(data.classes)} classes or labels": (
                len(data.classes) != 2 or data.labels.ndim == 2
            ),
            "independent rows for its profile intervals. Leave `cluster` out.": (
                data.cluster is not None
            ),
            f"no `tol`, since it always runs to its maximum. Received: tol={self.tol}": self.tol,
        }
        for needed, conflict in conflicts.items():
            if conflict:
                raise ValueError(f"firth=True needs {needed}")

    def _why_no_likelihood(self) -> str | None:
        if self.family_.multilabel:
            return "It is multi-label. Fit each label on its own."
        if not self.family_.is_likelihood:
            return f'multiclass="{self.multiclass}" has no likelihood. Use "multinomial".'
        return None


def _with_firth_advice(fit: solvers.Fit, family: families.Family) -> solvers.Fit:
    """Suggests `firth=True` in the message of a fit that failed because of separation."""
    solution = fit.solution
    if not solution.separated or family.multilabel:
        return fit
    advice = " For finite estimates with intervals and tests, use firth=True with l2=0"
    is_eligible = family == families.TwoClass(families.Logit())
    advice += "." if is_eligible else ", two classes and the logit link."
    return fit._replace(solution=dataclasses.replace(solution, message=solution.message + advice))
