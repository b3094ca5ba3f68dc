"""Hands a fit's rows to `inference` as matrices, and labels what comes back as data frames."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tflogreg import families, solvers
from tflogreg.estimators.summary import by_class_index
from tflogreg.inference import bias_reduction, effects, evidence, influence
from tflogreg.inference.errors import Errors
from tflogreg.inference.ordinal import effects as ordinal_effects
from tflogreg.solvers.diagnostics import rounding
from tflogreg.tables import variations
from tflogreg.tables.coding import Variable
from tflogreg.tables.data import TrainingData
from tflogreg.tables.frames import Table
from tflogreg.tables.grids import Grid
from tflogreg.tables.inputs import Inputs
from tflogreg.validation import check_finite

_VISIBLE_ERROR = 1e-4  # An error of this size in the scores shows in printed probabilities.


def gather(
    data: TrainingData, link: families.Link, names: list[str], fit: solvers.Fit
) -> evidence.Evidence | str:
    """The `Evidence` of a converged fit, or the reason why it has none."""
    coefficients = np.column_stack([fit.bias, fit.kernel.T]).astype(np.float64)
    if len(data.classes) == 2:
        coefficients *= data.event_sign
    else:
        coefficients = coefficients[data.order[1:]] - coefficients[data.order[0]]
    return evidence.gather(sample(data, names), link, coefficients)


def fit_firth(
    data: TrainingData, names: list[str], max_iter: int | None, dtype: str | None
) -> tuple[solvers.Fit, evidence.Evidence | str]:
    """Firth's fit of the second sorted class's score, and its `Evidence` or why it has none."""
    check_finite(data.x, names)
    if data.class_weight is not None:
        data = data.ungrouped()
        data = dataclasses.replace(data, sample_weight=data.weights())
    fit, found = bias_reduction.fit(sample(data, names), max_iter)
    stored, solution = dtype or data.default_dtype, fit.solution
    if stored == "float32" and _float32_error(data.x, fit) > _VISIBLE_ERROR:
        if dtype is None:
            stored = "float64"
        else:
            message = rounding.too_narrow(np.dtype(stored))
            solution = dataclasses.replace(solution, converged=False, message=message)
    kernel, bias = ((data.event_sign * part).astype(stored) for part in (fit.kernel, fit.bias))
    return solvers.Fit(kernel, bias, solution), found


def _float32_error(x: Any, fit: solvers.Fit) -> float:
    """The typical error of a score whose terms are rounded to float32."""
    terms = abs(x) @ np.abs(fit.kernel) + np.abs(fit.bias)
    return float(np.finfo(np.float32).eps * np.sqrt(np.mean(np.square(terms))))


def sample(data: TrainingData, names: list[str]) -> evidence.Sample:
    """The rows that have weight, with the classes in the outcome's own order."""
    data = data.counted()
    return evidence.Sample(
        x=data.x,
        labels=np.argsort(data.order)[data.labels] if data.trials is None else data.labels,
        weights=data.sample_weight,
        classes=data.classes[data.order].tolist(),
        names=names,
        intercept=data.intercept,
        offset=data.offset,
        trials=data.trials,
        cluster=data.cluster,
        num_missing=data.num_missing,
    )


def diagnostics(
    found: evidence.Evidence, data: TrainingData, names: list[str], table: Table | None
) -> pd.DataFrame:
    """The table that `LogisticRegression.diagnostics` describes."""
    columns = influence.diagnostics(found, sample(data, names))
    places = np.arange(data.num_given) if data.rows is None else data.rows
    counts = data.sample_weight * (1 if data.trials is None else data.trials)
    values = np.full((data.num_given, len(columns)), np.nan)
    values[places[counts > 0]] = np.column_stack(list(columns.values()))
    return pd.DataFrame(values, table and table.index, list(columns))


def intervals(found: evidence.Evidence, errors: Errors, rows: Inputs) -> pd.DataFrame:
    """The table that `LogisticRegression.predict_interval` describes."""
    bounds = effects.intervals(found, errors, rows.x, rows.offset)
    index = None if rows.table is None else rows.table.index
    return pd.DataFrame(rows.aligned(bounds), index, ["probability", "ci_low", "ci_high"])


def curves(
    found: evidence.Evidence, errors: Errors, rows: Inputs, weights: np.ndarray, grid: Grid
) -> np.ndarray:
    """Mean probabilities and their bounds, of shape (classes, values of `by`, points, 3)."""
    averages = _averages(found, rows, weights)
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


def marginal_effects(
    found: evidence.Evidence,
    errors: Errors,
    rows: Inputs,
    weights: np.ndarray,
    variables: list[Variable],
    coding: Any,
) -> pd.DataFrame:
    """The table that `LogisticRegression.marginal_effects` describes."""
    averages = _averages(found, rows, weights)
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


def _averages(found: evidence.Evidence, rows: Inputs, weights: np.ndarray) -> effects.Averages:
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
