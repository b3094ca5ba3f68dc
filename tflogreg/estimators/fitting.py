"""Hands training data to the solver, and completes fits in which a class or label has no rows."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tflogreg import families, solvers
from tflogreg.estimators.factors import FactorRule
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


class Problem:
    """Rows to fit under any strengths. A class or label that no row has is predicted absent.

    Attributes:
        data: The rows, each with one outcome.
        design: The same for the solver, or `None` if they all have the same outcome.
        family: That of the scores that have both positive and negative rows.
        factors: How the penalty differs between the features.
    """

    def __init__(
        self,
        data: TrainingData,
        family: families.Family,
        rule: FactorRule,
        dtype: str | None,
        is_penalized: bool = True,
    ) -> None:
        self.data, self.family = data.ungrouped(), family
        self._dtype = dtype or data.default_dtype
        self._constants: np.ndarray | None = None
        self._is_fitted = np.ones(family.num_scores, bool)
        present = _present(self.data, family)
        if not present.all() and (is_penalized or not family.multilabel):
            self._leave_out_absent(present)
        self.design = design(self.data, dtype) if self._is_fitted.any() else None
        self.factors = None if self.design is None else rule.factors(self.data, self.design)

    def _leave_out_absent(self, present: np.ndarray) -> None:
        data, family, count = self.data, self.family, int(present.sum())
        is_multilabel = family.multilabel
        labels = data.labels[data.sample_weight > 0] if is_multilabel else np.flatnonzero(present)
        # At scores of 0, a row's gradient is negative for the scores in which it is a positive.
        gradients = family.gradient(labels, np.zeros((len(labels), family.num_scores)))
        has_positive, has_negative = (gradients < 0).any(0), (gradients > 0).any(0)
        self._is_fitted = has_positive & has_negative
        self._constants = _EXTREME_INTERCEPT * (1.0 * has_positive - has_negative)
        if not self._is_fitted.any():
            return
        reduced: Any = family
        if is_multilabel:
            self.family = dataclasses.replace(reduced, num_labels=count)
            self.data = dataclasses.replace(data, labels=data.labels[:, present])
        else:
            self.family = dataclasses.replace(reduced, num_classes=count)
            labels = np.maximum(np.cumsum(present) - 1, 0)[data.labels]
            by_class = data.class_weight
            by_class = by_class[present] if isinstance(by_class, np.ndarray) else by_class
            self.data = dataclasses.replace(data, labels=labels, class_weight=by_class)

    def fits(
        self, penalties: Sequence[solvers.Penalty], start: solvers.Fit | None = None, **limits: Any
    ) -> Iterator[solvers.Fit]:
        """A fit for each penalty, made as it is asked for."""
        num_features = self.data.x.shape[1]
        if self.design is None:
            solution = solvers.Solution(True, 0.0, 0, "Every row has the same outcome.")
            kernel, bias = np.zeros((num_features, 0), self._dtype), np.zeros(0, self._dtype)
            fits: Any = [solvers.Fit(kernel, bias, solution)] * len(penalties)
        else:
            start = start if num_features and self._constants is None else None
            options = {"factors": self.factors, "start": start, **limits}
            fits = solvers.fit_path(self.design, self.family, penalties, **options)
        for fit in fits:
            yield self._completed(fit if num_features else fit._replace(kernel=fit.kernel[:0]))

    def _completed(self, fit: solvers.Fit) -> solvers.Fit:
        if self._constants is None:
            return fit
        kernel = np.zeros((len(fit.kernel), len(self._constants)), fit.kernel.dtype)
        bias = self._constants.astype(fit.bias.dtype)
        kernel[:, self._is_fitted], bias[self._is_fitted] = fit.kernel, fit.bias
        return solvers.Fit(kernel, bias, fit.solution)


def _present(data: TrainingData, family: families.Family) -> Any:
    """Whether each class has rows, or each label has both positive and negative rows."""
    if family.multilabel:
        counted = data.labels[data.sample_weight > 0]
        return counted.any(0) & ~counted.all(0)
    return np.bincount(data.labels, data.sample_weight, family.num_classes) > 0
