"""The methods that put a fit's results on the scale of probabilities."""

import warnings
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tflogreg import families
from tflogreg.estimators.analysis import printing
from tflogreg.estimators.analysis.base import WithEvidence
from tflogreg.estimators.plotting import effect_curves
from tflogreg.estimators.summary import by_class_index
from tflogreg.inference import effects
from tflogreg.inference.errors import Errors
from tflogreg.inference.evidence import Evidence
from tflogreg.inference.ordinal import effects as ordinal_effects
from tflogreg.tables import grids, variations
from tflogreg.tables.arguments import as_weights, check_in_line, read_argument
from tflogreg.tables.coding import Variable
from tflogreg.tables.inputs import Inputs
from tflogreg.validation import check_finite

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Effects(WithEvidence):
    """Adds `marginal_effects`, `predict_interval` and `plot_effect`."""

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
        averages = _averages(found, rows, self._shares(X, rows, sample_weight))
        variables = variations.variables(self._features, self._names(), rows, found.indicators)
        coding = self._features.coding
        estimates = (
            effects.if_estimable(found, estimate, variations.features_of(variable, coding))
            for variable in variables
            for estimate in _estimates(averages, variable, rows, coding)
        )
        effect, std_err = effects.with_errors(found, errors.covariance, estimates)
        columns = {"effect": effect, "std_err": std_err, **errors.wald(effect, std_err)}
        columns = {name: values for name, values in columns.items() if name not in ("z", "t")}
        names = [name for variable in variables for name in variable.names]
        is_binary = len(found.classes) == 2
        return pd.DataFrame(columns, names if is_binary else by_class_index(found.classes, names))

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
        rows = self._finite_inputs(X, offset)
        bounds = rows.aligned(effects.intervals(found, errors, rows.x, rows.offset))
        return pd.DataFrame(
            bounds, rows.table and rows.table.index, ["probability", "ci_low", "ci_high"]
        )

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
        curves = _curves(found, errors, _averages(found, rows, shares), grid)
        return effect_curves.draw(curves, grid, found.classes, confidence, ax)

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
            elif name in features.given and len(counts) >= (self._checked_evidence().num_rows or 0):
                warnings.warn(
                    f"The fit had `{name}`, which `X` doesn't hold, so this mean doesn't count the "
                    "rows by it. Pass each row's count as `sample_weight`, or sample_weight=1 to "
                    "count each row once.",
                    stacklevel=4,
                )
        return counts


def _averages(found: Evidence, rows: Inputs, weights: np.ndarray) -> effects.Averages:
    kind = ordinal_effects.Averages if found.is_ordinal else effects.Averages
    return kind(found, rows.x, rows.offset, weights)


def _estimates(
    averages: effects.Averages, variable: Variable, rows: Inputs, coding: Any
) -> Iterable[effects.ValueAndGradient]:
    """The effects of one variable."""
    match variable.kind:
        case "slope":
            return [averages.slope(1.0 * (np.arange(rows.x.shape[1]) == variable.features[0]))]
        case "number":
            return [averages.slope(variations.derivative(rows, coding, variable))]
        case "dummies":
            return averages.dummies(variable.features)
        case "levels":
            return averages.differences(
                variations.at(rows, coding, variable, level) for level in variable.values
            )
    raise variations.no_effect(variable)


def _curves(
    found: Evidence, errors: Errors, averages: effects.Averages, grid: grids.Grid
) -> np.ndarray:
    """Mean probabilities and their bounds, of shape (classes, values of `by`, points, 3)."""
    means = map(averages.probability, grid.matrices())
    estimates = (effects.if_estimable(found, mean, grid.features) for mean in means)
    values, std_err = effects.with_errors(found, errors.covariance, estimates)
    if np.isnan(values).all():
        raise ValueError(
            f"The probability isn't estimable at any value of {grid.along.name!r}, because the "
            "fit dropped a feature that it needs. Plot another column, or leave out the terms that "
            "make this one redundant."
        )
    is_binary = len(found.classes) == 2
    link = found.link if is_binary else families.Logit()
    bands = effects.bands(link, values, errors.quantile * std_err)
    return bands.reshape(1 if is_binary else len(found.classes), -1, len(grid.along.values), 3)
