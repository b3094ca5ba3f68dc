"""Logistic regression whose penalty is chosen by cross-validation."""

import copy
import numbers
import warnings
from typing import Any, Self

import numpy as np
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv

from tflogreg import arguments, families, solvers
from tflogreg.estimators.base import ConvergenceWarning, Table
from tflogreg.estimators.logistic import Logistic

_FOLD_TOL = 1e-6  # Closer to the optimum than this, held-out scores no longer move.


class LogisticRegressionCV(Logistic):
    """Scores a path of penalties on held-out folds, then fits the best one to all the rows.

    A strength `s` stands for `l1 = s·l1_ratio` and `l2 = s·(1 - l1_ratio)`. Each fold's path runs
    from the strongest to the weakest, every fit starting from the last. Of equal scores, the
    strongest penalty wins. The other arguments are `LogisticRegression`'s.

    Args:
        penalties: the strengths, or how many to spread over a range that suits the features.
        l1_ratio: 0 for L2, 1 for L1, and between them for the elastic net.
        cv: a number of stratified folds, a scikit-learn splitter, or (train, test) index pairs.
        scoring: a scikit-learn scorer or its name; by default accuracy.

    Attributes:
        penalties_: the strengths, strongest first.
        scores_: the held-out scores, of shape (folds, penalties).
        coef_paths_: each fold's coefficients, of shape (folds, penalties, *coef_.shape).
        intercept_paths_: likewise its intercepts.
        l1_: the chosen L1 penalty.
        l2_: the chosen L2 penalty.

    >>> from sklearn.datasets import load_iris
    >>> LogisticRegressionCV([1.0, 1e-3], cv=3).fit(*load_iris(return_X_y=True)).l2_
    0.001
    """

    def __init__(
        self,
        penalties: Any = 10,
        *,
        l1_ratio: float = 0.0,
        cv: Any = 5,
        scoring: Any = None,
        link: str = "logit",
        multiclass: str = "multinomial",
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        dtype: Any = None,
    ) -> None:
        self.penalties = penalties
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.scoring = scoring
        self.link = link
        self.multiclass = multiclass
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fits the model. Weights go to the scorer too, and `groups` to the splitter."""
        with self._unchanged_on_failure():
            self._fit(self._read(X, y, sample_weight), groups)
        return self

    def _fit(self, table: Table, groups: Any = None) -> None:
        if not (isinstance(self.l1_ratio, numbers.Real) and 0 <= self.l1_ratio <= 1):
            raise ValueError(f"`l1_ratio` must be from 0 to 1. Received: {self.l1_ratio!r}")
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError(f"`scoring` must be one scorer. Received: {self.scoring!r}")
        family, design = self._family(table), self._design(table)
        scorer = check_scoring(self, self.scoring)
        splits = list(check_cv(self.cv, table.y, classifier=True).split(table.x, table.y, groups))
        self.penalties_ = self._strengths(design)
        path = [
            solvers.Penalty(s * self.l1_ratio, s * (1 - self.l1_ratio))
            for s in self.penalties_.tolist()
        ]
        folds, scores = [], []
        for train, test in splits:
            folds.append(self._fit_fold(table, train, family, path))
            scores.append(self._score_fold(table, test, family, folds[-1], scorer))
        self.scores_ = np.array(scores, np.float64)
        if not splits or np.isnan(means := self.scores_.mean(0)).all():
            raise ValueError(
                "No penalty has a score on every fold. Use a `cv` whose test folds suit `scoring`, "
                f"such as stratified ones. Received: cv={self.cv!r}, scoring={self.scoring!r}"
            )
        self.coef_paths_ = np.array([[fit.kernel.T for fit in fold] for fold in folds])
        self.intercept_paths_ = np.array([[fit.bias for fit in fold] for fold in folds])
        _warn_of_failures(folds)
        best = int(np.argmax(means >= np.nanmax(means) - 1e-12 * abs(np.nanmax(means))))
        self.l1_, self.l2_ = path[best].l1, path[best].l2
        start = folds[0][best]._replace(
            kernel=self.coef_paths_[:, best].mean(0).T, bias=self.intercept_paths_[:, best].mean(0)
        )
        self._solve(design, family, path[best], start)

    def _strengths(self, design: solvers.Design) -> np.ndarray:
        if np.ndim(self.penalties) == 1 and len(self.penalties):
            return np.sort([arguments.penalty("penalties", s) for s in self.penalties])[::-1]
        count = arguments.whole_number("penalties", self.penalties, 1)
        # From where the widest feature is crushed to where a typical one is all but free.
        spreads = _spreads(design)
        widest, typical = spreads[-1], spreads[(len(spreads) - 1) // 2]
        if self.l1_ratio:
            return np.geomspace(0.5 * widest / max(self.l1_ratio, 0.05), 1e-4 * typical, count)
        return np.geomspace(widest**2, 1e-6 * typical**2, count)

    def _fit_fold(
        self, table: Table, train: Any, family: families.Family, path: list[solvers.Penalty]
    ) -> list[solvers.Fit]:
        count = len(table.weights)
        weights = table.weights * np.bincount(np.arange(count)[train], minlength=count)
        if table.labels.ndim == 1:
            missing = np.setdiff1d(np.arange(len(self.classes_)), table.labels[weights > 0])
            if missing.size:
                raise ValueError(
                    "Every training fold needs rows of every class. Use a stratified `cv`, and "
                    "merge or drop classes that have a single row. Received: a fold without the "
                    f"class {self.classes_[missing].tolist()[0]!r}"
                )
        design = self._design(table._replace(weights=weights))
        tol = self.tol or _FOLD_TOL
        return list(solvers.fit_path(design, family, path, tol=tol, max_iter=self.max_iter))

    def _score_fold(
        self, table: Table, test: Any, family: families.Family, fits: list[solvers.Fit], scorer: Any
    ) -> list[float]:
        test = np.arange(len(table.weights))[test]
        # Leaves out the rows of weight 0, and those of a class whose `class_weight` is.
        test = test[table.weights[test] > 0]
        x, y, weights = table.x[test], table.y[test], table.sample_weight[test]
        options = {"sample_weight": weights} if (weights != 1).any() else {}
        candidate = copy.copy(self)
        candidate.__dict__.pop("feature_names_in_", None)  # The validated rows have none.
        scores = []
        for kernel, bias, _ in fits:
            candidate._keep(family, solvers.Penalty(), kernel, bias)
            scores.append(scorer(candidate, x, y, **options))
        return scores


def _spreads(design: solvers.Design) -> np.ndarray:
    """The standard deviations of the features that vary, in rising order."""

    def moments(block: Any) -> tuple[np.ndarray, np.ndarray]:
        shares = block.weights[:, None] / design.total_weight
        return block.sums(shares)[0], block.square_sums(shares)[0]

    means, squares = (sums[: design.num_features] for sums in design.total(moments))
    variances = squares - means**2
    varies = variances > 1e-6 * squares
    return (
        np.sort(np.sqrt(variances[varies]) * design.scale[varies]) if varies.any() else np.ones(1)
    )


def _warn_of_failures(folds: list[list[solvers.Fit]]) -> None:
    failures = [fit.solution for fold in folds for fit in fold if not fit.solution.converged]
    if failures:
        warnings.warn(
            f"{len(failures)} of the folds' fits didn't converge. The first: {failures[0].message}",
            ConvergenceWarning,
            stacklevel=4,
        )
