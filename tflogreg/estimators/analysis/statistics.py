"""Hands a fit's rows to `inference` as matrices, and labels what comes back as data frames."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from tflogreg import families, solvers
from tflogreg.inference import bias_reduction, evidence, influence
from tflogreg.solvers.diagnostics import rounding
from tflogreg.tables.data import TrainingData
from tflogreg.tables.frames import Table
from tflogreg.validation import check_finite

_VISIBLE_ERROR = 1e-4  # An error of this size in the scores shows in printed probabilities.


def evidence_of(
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
