"""Hands training data to the solver, and completes fits in which a class or label has no rows."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tflogreg import families, solvers
from tflogreg.tables.data import TrainingData

# This is the intercept of a score whose rows are all positive or all negative. A logit of -40 gives
# a probability below float64's epsilon, but unlike -inf it leaves every metric defined.
_EXTREME_INTERCEPT = 40.0


def design(data: TrainingData, dtype: str | None) -> solvers.Design:
    """The solver's `Design` for rows that have one outcome each."""
    x, names = data.x, data.names
    if not x.shape[1]:  # "y ~ 1" has no features, so the solver gets a column of zeros.
        x, names = np.zeros((x.shape[0], 1)), None
    labels = data.labels.astype(np.float64) if data.labels.ndim == 2 else data.labels
    return solvers.Design.from_arrays(
        x,
        labels,
        data.weights(),
        intercept=data.intercept,
        dtype=dtype,
        feature_names=names,
        offset=None if data.offset is None else data.event_sign * data.offset,
    )


def fit_path(
    data: TrainingData,
    family: families.Family,
    penalties: Sequence[solvers.Penalty],
    dtype: str | None,
    start: solvers.Fit | None = None,
    **limits: Any,
) -> Iterator[solvers.Fit]:
    """A fit for each penalty. A class or label that no row has is predicted absent."""
    data, num_features = data.ungrouped(), data.x.shape[1]
    is_penalized = all(penalty.l1 or penalty.l2 for penalty in penalties)
    present: Any
    if family.multilabel:
        counted = data.labels[data.sample_weight > 0]
        present = counted.any(0) & ~counted.all(0)
    else:
        present = np.bincount(data.labels, data.sample_weight, family.num_classes) > 0
    if not present.all() and (is_penalized or not family.multilabel):
        yield from _fit_present(data, family, present, penalties, dtype, limits)
        return
    start = start if num_features else None
    for fit in solvers.fit_path(design(data, dtype), family, penalties, start=start, **limits):
        yield fit if num_features else fit._replace(kernel=fit.kernel[:0])


def _fit_present(
    data: TrainingData,
    family: Any,
    present: np.ndarray,
    penalties: Sequence[solvers.Penalty],
    dtype: str | None,
    limits: dict[str, Any],
) -> Iterator[solvers.Fit]:
    """Fits the scores that have both positive and negative rows, and makes the others constant."""
    # At scores of 0, a row's gradient is negative for the scores in which it is a positive example.
    labels = data.labels[data.sample_weight > 0] if family.multilabel else np.flatnonzero(present)
    gradients = family.gradient(labels, np.zeros((len(labels), family.num_scores)))
    has_positive, has_negative = (gradients < 0).any(0), (gradients > 0).any(0)
    is_fitted = has_positive & has_negative
    constants = _EXTREME_INTERCEPT * (1.0 * has_positive - has_negative)
    if is_fitted.any():
        count = int(present.sum())
        if family.multilabel:
            family = dataclasses.replace(family, num_labels=count)
            data = dataclasses.replace(data, labels=data.labels[:, present])
        else:
            family = dataclasses.replace(family, num_classes=count)
            positions = np.maximum(np.cumsum(present) - 1, 0)
            factors = data.class_weight
            factors = factors[present] if isinstance(factors, np.ndarray) else factors
            data = dataclasses.replace(data, labels=positions[data.labels], class_weight=factors)
        fits: Any = fit_path(data, family, penalties, dtype, **limits)
    else:
        kind = dtype or data.default_dtype
        solution = solvers.Solution(True, 0.0, 0, "Every row has the same outcome.")
        nothing = solvers.Fit(np.zeros((data.x.shape[1], 0), kind), np.zeros(0, kind), solution)
        fits = [nothing] * len(penalties)
    for fit in fits:
        kernel = np.zeros((data.x.shape[1], len(constants)), fit.kernel.dtype)
        bias = constants.astype(fit.bias.dtype)
        kernel[:, is_fitted], bias[is_fitted] = fit.kernel, fit.bias
        yield solvers.Fit(kernel, bias, fit.solution)
