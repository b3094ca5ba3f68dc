"""The methods that put a fit's results on the scale of probabilities."""

import warnings
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from tflogreg.estimators.analysis import printing, statistics
from tflogreg.estimators.base import LinearClassifier
from tflogreg.estimators.plotting import effect_curves
from tflogreg.inference.errors import Errors
from tflogreg.inference.evidence import Evidence
from tflogreg.tables import grids, variations
from tflogreg.tables.arguments import as_weights, check_in_line, read_argument
from tflogreg.tables.inputs import Inputs
from tflogreg.validation import check_finite

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Effects(LinearClassifier):
    """An estimator that keeps the `Evidence` of its fit, or the reason why it has none."""

    _evidence: Any

    def marginal_effects(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        robust: bool = False,
        confidence: float = 0.95,
        weights: str | None = None,
        dispersion: str | None = None,
    ) -> pd.DataFrame:
        """Each variable's effect on the probability, averaged over the complete rows of `X`.

        A number's effect is a derivative. That of a level, or of a column of 0 and 1, is the
        difference from the reference. A variable in several terms has one effect, through them all.
        Rows count by `sample_weight`, or else by the columns that `fit` named as its weights and
        trials. The last four arguments are those of `summary`.
        """
        found, errors = self._errors(confidence, robust, weights, dispersion)
        rows = self._finite_inputs(X, offset)
        shares = self._shares(X, rows, sample_weight)
        variables = variations.variables(self._features, self._names(), rows, found.indicators)
        return statistics.marginal_effects(
            found, errors, rows, shares, variables, self._features.coding
        )

    def predict_interval(
        self,
        X: Any,
        confidence: float = 0.95,
        *,
        offset: Any = None,
        robust: bool = False,
        weights: str | None = None,
        dispersion: str | None = None,
    ) -> pd.DataFrame:
        """For two classes, each row's `probability` of the event, with `ci_low` and `ci_high`.

        The bounds are those of the score's Wald interval, so they stay between 0 and 1. The last
        three arguments are those of `summary`.
        """
        self._check_two_classes("predict_interval")
        found, errors = self._errors(confidence, robust, weights, dispersion)
        return statistics.intervals(found, errors, self._finite_inputs(X, offset))

    # Without the quotes, `inspect.signature` would look up `Axes`, which isn't imported here.
    def plot_effect(
        self,
        X: Any,
        column: Hashable,
        by: Hashable | None = None,
        ax: "Axes | None" = None,  # noqa: UP037
        *,
        sample_weight: Any = None,
        offset: Any = None,
        robust: bool = False,
        confidence: float = 0.95,
        weights: str | None = None,
        dispersion: str | None = None,
    ) -> "Axes":  # noqa: UP037
        """Draws the predicted probability against a column, with its confidence band.

        Each point is the mean over the rows of `X`, with `column` set to that value in all of them.
        `by` names a second column, and gives a curve for each of its levels. The keywords are those
        of `marginal_effects`. It returns the Matplotlib axes.
        """
        found, errors = self._errors(confidence, robust, weights, dispersion)
        rows = self._finite_inputs(X, offset)
        shares = self._shares(X, rows, sample_weight)
        grid = grids.Grid(self._features, self._names(), rows, shares > 0, column, by)
        effect_curves.check_size(grid, len(found.classes))
        curves = statistics.curves(found, errors, rows, shares, grid)
        return effect_curves.draw(curves, grid, found.classes, confidence, ax)

    def _checked_evidence(self) -> Evidence:
        check_is_fitted(self)
        if isinstance(self._evidence, str):
            raise ValueError(f"This fit has no summary or standard errors. {self._evidence}")
        return self._evidence

    def _check_two_classes(self, method: str) -> None:
        if (count := len(self._checked_evidence().classes)) != 2:
            raise ValueError(
                f"`{method}` is for two classes. Fit one class against the rest. "
                f"Received: a fit with {count} classes"
            )

    def _errors(self, *options: Any) -> tuple[Evidence, Errors]:
        """The evidence and `Errors.of` it. A caution that the summary would print is a warning."""
        found = self._checked_evidence()
        errors = Errors.of(found, *options)
        printing.warn_of_few_clusters(found.num_clusters, found.num_coefficients, stacklevel=3)
        return found, errors

    def _finite_inputs(self, X: Any, offset: Any) -> Inputs:
        rows = self._inputs(X, offset)
        check_finite(rows.x, self._names())
        return rows._replace(x=rows.x.astype(np.float64, copy=False))

    def _shares(self, X: Any, rows: Inputs, sample_weight: Any) -> np.ndarray:
        """How much each of the complete rows counts in a mean."""
        if sample_weight is None:
            shares = self._counts(rows)
        else:
            check_in_line(X, {"sample_weight": sample_weight})
            column = read_argument("sample_weight", sample_weight, rows.table, rows.num_rows)
            shares = as_weights("sample_weight", column.take(rows.rows))
        if not shares.any():
            raise ValueError("`X` must have a row of positive weight without missing values.")
        return shares

    def _counts(self, rows: Inputs) -> np.ndarray:
        """The product of the columns that `fit` named as weights and trials, if `X` has them."""
        counts, features = np.ones(rows.x.shape[0]), self._features
        for name in ("sample_weight", "trials"):
            source = (features.named or {}).get(name)
            if source is not None and rows.table is not None and source in rows.table.names:
                column = rows.table.column(source).take(rows.rows)
                values = np.where(column.missing(), 0, column.numbers())
                counts *= as_weights(name, column._replace(kind="number", values=values))
            # Fewer rows than were fitted are new ones, which have no counts to be forgotten.
            elif name in features.given and len(counts) >= self._evidence.num_rows:
                warnings.warn(
                    f"The fit had `{name}`, which `X` doesn't hold, so this mean doesn't count the "
                    "rows by it. Pass each row's count as `sample_weight`, or sample_weight=1 to "
                    "count each row once.",
                    stacklevel=4,
                )
        return counts
