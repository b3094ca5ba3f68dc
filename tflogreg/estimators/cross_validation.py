"""Logistic regression whose penalty is chosen by cross-validation."""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from tflogreg import families, solvers
from tflogreg.estimators import factors, folds, scoring
from tflogreg.estimators.base import ConvergenceWarning
from tflogreg.estimators.fitting import Problem
from tflogreg.estimators.logistic import Logistic
from tflogreg.estimators.plotting.path import plot_path
from tflogreg.estimators.strengths import Strengths, default_strengths
from tflogreg.families import arguments
from tflogreg.solvers import path
from tflogreg.tables.data import TrainingData
from tflogreg.tables.inputs import Inputs
from tflogreg.validation import check_finite

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FOLD_TOL = 1e-6  # Fitting a fold more exactly than this doesn't change its held-out score.
# A path stops after this many powers of ten of clearly worse scores. Those that count or rank rows
# move in jumps, and may dip before they rise.
_PATIENCE, _NOISY_PATIENCE = 0.25, 1.0
_SMOOTH_SCORES = (None, "neg_log_loss", "neg_brier_score")


@dataclass(eq=False, repr=False)
class LogisticRegressionCV(Logistic):
    """Scores a path of penalties on held-out folds, and then fits the best one to all the rows.

    A strength `s` stands for `l1 = s·l1_ratio` and `l2 = s·(1 - l1_ratio)`. Each fold's path runs
    from the strongest to the weakest, and every fit starts from the last. Ties go to the stronger
    penalty. The arguments not listed here are those of `LogisticRegression`.

    Args:
        penalties: A list of strengths, or how many to spread from an empty model to a free one.
            The default path is fine, and stops once the held-out loss has clearly turned. Unless
            they are listed, they apply to the standardised columns.
        l1_ratio: 0 for L2, 1 for L1, and a number between them for the elastic net. Each number
            of a list gets a path of its own.
        cv: A number of stratified folds, a scikit-learn splitter, or (train, test) index pairs.
        scoring: A scikit-learn scorer or its name. By default folds are scored by log loss.
        selection: `"min"` takes the best mean score, and `"1se"` the strongest penalty that comes
            within one standard error of it.

    Attributes:
        penalties_: The strengths that were tried, strongest first, one `l1_ratio` after another.
        scores_: The held-out scores, of shape (folds, penalties).
        coef_paths_: Each fold's coefficients, of shape (folds, penalties, *coef_.shape).
        intercept_paths_: Each fold's intercepts, likewise.
        l1_ratio_: The chosen `l1_ratio`.
        l1_: The chosen L1 penalty.
        l2_: The chosen L2 penalty.

    >>> from sklearn.datasets import load_iris
    >>> LogisticRegressionCV([1.0, 1e-3], cv=3).fit(*load_iris(return_X_y=True)).l2_
    0.001
    """

    # With metadata routing, `groups` reaches the splitter without a call of `set_fit_request`.
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"groups": True}

    penalties: Any = None
    _: KW_ONLY
    l1_ratio: Any = 0.0
    cv: Any = 5
    scoring: Any = None
    selection: str = "min"
    link: str | families.Link = "logit"
    multiclass: str = "multinomial"
    fit_intercept: bool = True
    class_weight: Any = None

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

    @property
    def path_(self) -> pd.DataFrame:
        """A row for each of `penalties_`: its `strength`, `mean_score`, `std_err` and `nonzero`.

        The last counts the features that a fit to all the rows uses. With several ratios, there is
        a column `l1_ratio` too.
        """
        check_is_fitted(self)
        means, errors = path.Curve.of(-self.scores_.T)
        columns = {"strength": self.penalties_, "mean_score": -means, "std_err": errors}
        table = pd.DataFrame(columns | {"nonzero": self._nonzero})
        return table.assign(l1_ratio=self._l1_ratios) if np.ndim(self.l1_ratio) else table

    # Without the quotes, `inspect.signature` would look up `Axes`, which isn't imported here.
    def plot_path(self, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037
        """Draws the held-out loss with its standard errors, and marks "min" and "1se".

        It returns `ax`, or the axes of a new Matplotlib figure.
        """
        return plot_path(self.path_, self._choices(), self.scoring, ax)

    def _is_penalized(self) -> bool:
        return True

    def _penalty_weights(self) -> tuple[Any, Any]:
        ratio = np.max(getattr(self, "l1_ratio_", self.l1_ratio))
        return ratio, ratio != 1

    def _fit(self, data: TrainingData) -> None:
        ratios, is_listed = self._checked_ratios(), np.ndim(self.penalties) == 1
        arguments.choice("selection", self.selection, ("min", "1se"))
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError(f"`scoring` must be one scorer. Received: {self.scoring!r}")
        data, family = factors.without_duplicates(data), self._family(data)
        check_finite(data.x, data.names)
        rule = factors.FactorRule.of(data, self.standardize, self.penalty_factor, not is_listed)
        if rule.frees_all:
            raise ValueError(
                "`penalty_factor` must leave a column to penalise. For no penalty, use "
                "`LogisticRegression(l2=0)`. Received: a factor of 0 for every column"
            )
        split = self._folds(data, family, rule)
        whole = split.pose(data)
        try:
            searches = {ratio: self._search(split, whole, ratio) for ratio in ratios}
            paths = {ratio: own for ratio, (own, _) in searches.items()}
            self._keep_paths(paths)
            chosen = self._choices()[self.selection]
        except path.UndefinedLoss as error:
            raise ValueError(
                f"{error} Use a `cv` whose folds suit `scoring`, such as stratified ones. "
                f"Received: cv={self.cv!r}, scoring={self.scoring!r}"
            ) from None
        steps = [step for own in paths.values() for step in own]
        _warn_of_failures([step.fits for step in steps])
        self.l1_ratio_ = float(self._l1_ratios[chosen])
        penalty = _penalty(steps[chosen].strength, self.l1_ratio_)
        self.l1_, self.l2_ = penalty.l1, penalty.l2
        # Start from a fold that had every class. A missing class gets a huge intercept, so that is
        # the fold with the smallest intercepts.
        start = steps[chosen].fits[int(np.abs(self.intercept_paths_[:, chosen]).max(1).argmin())]
        fit = self._solve_problem(whole, penalty, start)
        self._nonzero = np.concatenate([counts for _, counts in searches.values()])
        self._nonzero[chosen] = _count(fit)
        self._keep_fit(family, penalty, fit)

    def _checked_ratios(self) -> list[float]:
        is_list = np.ndim(self.l1_ratio) == 1 and len(self.l1_ratio)
        given = self.l1_ratio if is_list else [self.l1_ratio]
        # Ties go to the earlier step, which is then that of the sparser model.
        return sorted({arguments.share("l1_ratio", ratio) for ratio in given}, reverse=True)

    def _folds(
        self, data: TrainingData, family: families.Family, rule: factors.FactorRule
    ) -> folds.Folds:
        def score(fits: Sequence[solvers.Fit], test: TrainingData) -> list[float]:
            rows = Inputs(test.x, test.offset)
            return scoring.score_fits(self, family, fits, rows, test.labels, test.sample_weight)

        splits, dtype = folds.split(self.cv, data), self._dtype()
        if len(splits) < (2 if self.selection == "1se" else 1):
            raise ValueError(
                '`cv` must give a fold, and two for the standard error of selection="1se". '
                f"Received: {len(splits)} folds"
            )
        limits = {"tol": self.tol or _FOLD_TOL, "max_iter": self.max_iter}
        return folds.Folds(
            data, splits, lambda rows: Problem(rows, family, rule, dtype), score, limits
        )

    def _search(
        self, split: folds.Folds, whole: Problem, ratio: float
    ) -> tuple[list[path.Step], list[int]]:
        """The steps of one path, and the number of features that all the rows use at each."""
        given, stop_early = self.penalties, self.penalties is None
        if np.ndim(given) == 1 and len(given):
            strengths = Strengths(
                sorted(arguments.penalty("penalties", s) for s in given)[::-1], []
            )
        else:
            count = None if stop_early else arguments.whole_number("penalties", given, 1)
            strengths = default_strengths(whole, ratio, count)
        every = strengths.planned + strengths.reserve
        penalties = [_penalty(s, ratio) for s in every]
        advance, fits = split.walk(every, penalties, stop_early, whole if ratio else None)
        patience = _PATIENCE if self.scoring in _SMOOTH_SCORES else _NOISY_PATIENCE
        due = functools.partial(
            path.until_turned, strengths.planned, patience if stop_early else None
        )
        steps = path.search(advance, len(every), due)
        if ratio:
            return steps, [_count(fit) for fit in fits]
        # L2 leaves out only the constant features, so counting takes no fits.
        used = np.any([fit.kernel.any(1) for fit in steps[-1].fits], 0)
        return steps, [int(used.sum())] * len(steps)

    def _keep_paths(self, paths: dict[float, list[path.Step]]) -> None:
        steps = [step for own in paths.values() for step in own]
        self._l1_ratios = np.array([ratio for ratio, own in paths.items() for _ in own])
        self.penalties_ = np.array([step.strength for step in steps])
        self.scores_ = -np.column_stack([step.losses for step in steps])
        by_fold = list(zip(*(step.fits for step in steps), strict=True))
        self.coef_paths_ = np.array([[fit.kernel.T for fit in fold] for fold in by_fold])
        self.intercept_paths_ = np.array([[fit.bias for fit in fold] for fold in by_fold])

    def _choices(self) -> dict[str, int]:
        """The position in `penalties_` of each `selection`. Both have the best `l1_ratio`."""
        curve = path.Curve.of(-self.scores_.T)
        own = np.flatnonzero(self._l1_ratios == self._l1_ratios[curve.best])
        within = path.Curve(curve.means[own], curve.errors[own]).within_one_error
        return {"min": curve.best, "1se": int(own[within])}


def _penalty(strength: float, l1_ratio: float) -> solvers.Penalty:
    return solvers.Penalty(strength * l1_ratio, strength * (1 - l1_ratio))


def _count(fit: solvers.Fit) -> int:
    return int(np.count_nonzero(fit.kernel.any(1)))


def _warn_of_failures(steps: Sequence[Sequence[solvers.Fit]]) -> None:
    failures = [fit.solution for fits in steps for fit in fits if not fit.solution.converged]
    if failures:
        warnings.warn(
            f"{len(failures)} of the folds' fits didn't converge. The first: {failures[0].message}",
            ConvergenceWarning,
            stacklevel=5,
        )
