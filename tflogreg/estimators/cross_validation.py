"""Logistic regression whose penalty is chosen by cross-validation."""

import dataclasses
import functools
import numbers
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import KFold, PredefinedSplit, check_cv
from sklearn.utils.sparsefuncs import mean_variance_axis

from tflogreg import families, solvers
from tflogreg.estimators import fitting, scoring
from tflogreg.estimators.base import ConvergenceWarning
from tflogreg.estimators.logistic import Logistic
from tflogreg.families import arguments
from tflogreg.solvers import path
from tflogreg.tables.data import TrainingData
from tflogreg.tables.inputs import Inputs
from tflogreg.validation import check_finite

_FOLD_TOL = 1e-6  # Fitting a fold more exactly than this doesn't change its held-out score.
_NEGLIGIBLE = 1e-4  # A penalty of this size on a standardised feature hardly shrinks it.
_BLOCK_ENTRIES = 2**20


class LogisticRegressionCV(Logistic):
    """Scores a path of penalties on held-out folds, and then fits the best one to all the rows.

    A strength `s` stands for `l1 = s·l1_ratio` and `l2 = s·(1 - l1_ratio)`. Each fold's path runs
    from the strongest to the weakest, and every fit starts from the last. Ties go to the stronger
    penalty. The arguments not listed here are those of `LogisticRegression`.

    Args:
        penalties: The strengths, or how many to spread over a range that suits the features. That
            range is extended for as long as the best strength is at one of its ends.
        l1_ratio: 0 for L2, 1 for L1, and a number between them for the elastic net.
        cv: A number of stratified folds, a scikit-learn splitter, or (train, test) index pairs.
        scoring: A scikit-learn scorer or its name. By default folds are scored by log loss.

    Attributes:
        penalties_: The strengths, strongest first.
        scores_: The held-out scores, of shape (folds, penalties).
        coef_paths_: Each fold's coefficients, of shape (folds, penalties, *coef_.shape).
        intercept_paths_: Each fold's intercepts, likewise.
        l1_: The chosen L1 penalty.
        l2_: The chosen L2 penalty.

    >>> from sklearn.datasets import load_iris
    >>> LogisticRegressionCV([1.0, 1e-3], cv=3).fit(*load_iris(return_X_y=True)).l2_
    0.001
    """

    # With metadata routing, `groups` reaches the splitter without a call of `set_fit_request`.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"groups": True}

    def __init__(
        self,
        penalties: Any = 10,
        *,
        l1_ratio: float = 0.0,
        cv: Any = 5,
        scoring: Any = None,
        link: str | families.Link = "logit",
        multiclass: str = "multinomial",
        fit_intercept: bool = True,
        class_weight: Any = None,
        formula: str | None = None,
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
        self.formula = formula
        self.tol = tol
        self.max_iter = max_iter
        self.dtype = dtype

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
        cluster: Any = None,
    ) -> Self:
        """Fits as `LogisticRegression` does. The scorer gets the weights, the splitter `groups`."""
        if cluster is not None:
            raise ValueError(
                "`cluster` is for standard errors, which a penalised fit doesn't have. To keep "
                "each cluster within one fold, pass it as `groups`, with cv=GroupKFold()."
            )
        return self._read_and_fit(
            X, y=y, sample_weight=sample_weight, groups=groups, offset=offset, trials=trials
        )

    def score(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        trials: Any = None,
    ) -> float:
        """The score that `scoring` gives or, if there is none, the accuracy."""
        if self.scoring in (None, "accuracy"):
            return super().score(X, y, sample_weight, offset=offset, trials=trials)
        rows, labels, weights = self._held_out(X, y, sample_weight, offset, trials)
        check_finite(rows.x, self.coef_names_)
        if labels.ndim == 1:
            y, labels = labels, pd.Index(self.classes_).get_indexer(labels)
            if (labels < 0).any():
                raise ValueError(
                    f"`y` must hold the classes of the fit, {self.classes_.tolist()}. "
                    f"Received: {y[labels < 0].tolist()[0]!r}"
                )
        fit = solvers.Fit(self.coef_.T, self.intercept_, self.solution_)
        return float(scoring.score_fits(self, self.family_, [fit], rows, labels, weights)[0])

    def _penalty_weights(self) -> tuple[Any, Any]:
        return self.l1_ratio, self.l1_ratio != 1

    def _fit(self, data: TrainingData) -> None:
        if not (isinstance(self.l1_ratio, numbers.Real) and 0 <= self.l1_ratio <= 1):
            raise ValueError(f"`l1_ratio` must be from 0 to 1. Received: {self.l1_ratio!r}")
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError(f"`scoring` must be one scorer. Received: {self.scoring!r}")
        check_finite(data.x, data.names)
        family, splits = self._family(data), self._splits(data)
        is_listed = np.ndim(self.penalties) == 1 and len(self.penalties) > 0
        if is_listed:
            strengths = sorted(arguments.penalty("penalties", s) for s in self.penalties)[::-1]
        else:
            strengths = self._range(data, arguments.whole_number("penalties", self.penalties, 1))
        walk = functools.partial(self._fit_folds, data, family, splits)
        try:
            steps, best = path.search(walk, strengths, extend=not is_listed)
        except path.UndefinedLoss as error:
            raise ValueError(
                f"{error} Use a `cv` whose folds suit `scoring`, such as stratified ones. "
                f"Received: cv={self.cv!r}, scoring={self.scoring!r}"
            ) from None
        self.penalties_ = np.array([step.strength for step in steps])
        self.scores_ = -np.column_stack([step.losses for step in steps])
        folds = list(zip(*(step.fits for step in steps), strict=True))
        self.coef_paths_ = np.array([[fit.kernel.T for fit in fold] for fold in folds])
        self.intercept_paths_ = np.array([[fit.bias for fit in fold] for fold in folds])
        _warn_of_failures(folds)
        penalty = self._penalty_at(steps[best].strength)
        self.l1_, self.l2_ = penalty.l1, penalty.l2
        # Start from a fold that had every class. A missing class gets a huge intercept, so that is
        # the fold with the smallest intercepts.
        start = folds[np.abs(self.intercept_paths_[:, best]).max(1).argmin()][best]
        self._keep_fit(family, penalty, self._solve(data, family, penalty, start))

    def _penalty_at(self, strength: float) -> solvers.Penalty:
        return solvers.Penalty(strength * self.l1_ratio, strength * (1 - self.l1_ratio))

    def _splits(self, data: TrainingData) -> list[tuple[np.ndarray, np.ndarray]]:
        """The positions in `data` of each fold's training rows and test rows."""
        cv, y, num_rows = self.cv, data.labels, len(data.labels)
        is_number = cv is None or isinstance(cv, numbers.Integral)
        if data.trials is not None and is_number:
            # Rows of counts have no class to stratify by, and are often sorted by dose or age.
            cv = KFold(5 if cv is None else cv, shuffle=True, random_state=0)
        elif data.trials is None and y.ndim == 1 and not is_number:
            y = data.classes[y]
        splits = check_cv(cv, y, classifier=True).split(data.x, y, data.groups)
        is_by_position = isinstance(cv, PredefinedSplit) or not (is_number or hasattr(cv, "split"))
        if data.rows is None or not is_by_position:
            return [(np.arange(num_rows)[a], np.arange(num_rows)[b]) for a, b in splits]
        # The user's indices count the rows of `X` that were left out, too.
        positions = np.full(data.num_given, -1)
        positions[data.rows] = np.arange(num_rows)
        kept = ((positions[train], positions[test]) for train, test in splits)
        return [(train[train >= 0], test[test >= 0]) for train, test in kept]

    def _range(self, data: TrainingData, count: int) -> list[float]:
        """The default strengths, from strongest to weakest.

        The first shrinks even the feature with the largest spread to nearly 0, and the last hardly
        shrinks the feature with the smallest.
        """
        spreads = _spreads(data.x, data.sample_weight)
        widest, narrowest, ratio = spreads.max(), spreads.min(), self.l1_ratio
        # A coefficient is inversely proportional to its feature's spread.
        l1_weakest = _NEGLIGIBLE * narrowest / ratio if ratio else np.inf
        l2_weakest = _NEGLIGIBLE * narrowest**2 / (1 - ratio) if ratio < 1 else np.inf
        strongest = 0.5 * widest / max(ratio, 0.05) if ratio else widest**2
        weakest = min(l1_weakest, l2_weakest, _NEGLIGIBLE * strongest * 2)
        return np.geomspace(strongest, weakest, count).tolist()

    def _fit_folds(
        self,
        data: TrainingData,
        family: families.Family,
        splits: list[tuple[np.ndarray, np.ndarray]],
        strengths: Sequence[float],
        neighbour: path.Step | None,
    ) -> list[path.Step]:
        """Each fold's fits at these strengths. Their losses are their negated scores."""
        starts = neighbour.fits if neighbour else [None] * len(splits)
        penalties, dtype = [self._penalty_at(strength) for strength in strengths], self._dtype()
        limits = {"tol": self.tol or _FOLD_TOL, "max_iter": self.max_iter}
        folds, scores = [], []
        for (train, test), start in zip(splits, starts, strict=True):
            # Test rows get weight 0. The solver copies the rows of positive weight anyway, so
            # selecting them here would make a second copy.
            weights = data.sample_weight * np.bincount(train, minlength=len(data.labels))
            fold = dataclasses.replace(data, sample_weight=weights)
            folds.append(list(fitting.fit_path(fold, family, penalties, dtype, start, **limits)))
            held_out = data.take(test[data.sample_weight[test] > 0]).ungrouped()
            rows, labels = Inputs(held_out.x, held_out.offset), held_out.labels
            scores.append(
                scoring.score_fits(self, family, folds[-1], rows, labels, held_out.sample_weight)
            )
        losses = -np.array(scores, np.float64).reshape(len(splits), len(strengths))
        return [
            path.Step(strength, [fits[i] for fits in folds], losses[:, i].tolist())
            for i, strength in enumerate(strengths)
        ]


def _spreads(x: Any, weights: np.ndarray) -> np.ndarray:
    """The standard deviations of the features that vary."""
    if sparse.issparse(x):
        means, variances = mean_variance_axis(x.astype(np.float64), 0, weights)
    else:
        shares, size = weights / weights.sum(), max(_BLOCK_ENTRIES // max(x.shape[1], 1), 1)
        blocks = [slice(start, start + size) for start in range(0, len(x), size)]
        means = sum(shares[block] @ x[block] for block in blocks)
        variances = sum(shares[block] @ np.square(x[block] - means) for block in blocks)
    varies = variances > 1e-22 * means**2  # Below this, a variance is the mean's rounding error.
    return np.sqrt(variances[varies]) if varies.any() else np.ones(1)


def _warn_of_failures(folds: Sequence[Sequence[solvers.Fit]]) -> None:
    failures = [fit.solution for fold in folds for fit in fold if not fit.solution.converged]
    if failures:
        warnings.warn(
            f"{len(failures)} of the folds' fits didn't converge. The first: {failures[0].message}",
            ConvergenceWarning,
            stacklevel=5,
        )
