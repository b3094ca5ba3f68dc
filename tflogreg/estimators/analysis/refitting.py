"""Fits a model again under constraints, for its term tests and profile intervals."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tflogreg.inference import bias_reduction, restrictions, significance, tracing
from tflogreg.inference.evidence import Evidence, Sample
from tflogreg.inference.likelihood import Likelihood
from tflogreg.inference.ordinal.evidence import to_reported
from tflogreg.inference.ordinal.likelihood import Likelihood as OrdinalLikelihood
from tflogreg.solvers import climbing
from tflogreg.solvers.data import machine
from tflogreg.tables.data import TrainingData

MAX_PROFILES = 500
"""Profiling takes time in proportion to the fourth power of the number of coefficients."""


def without_features(
    found: Evidence, rows: Sample, masks: Sequence[np.ndarray]
) -> list[tuple[float, int]]:
    """For each mask of the features to keep, the best log-likelihood and the coefficients' rank."""
    estimable, num_scores = found.estimable, len(found.coefficients)
    constraints = []
    with machine.blas_threads(1):
        likelihood, theta, to_user = _likelihood(found, rows)
        by_score = to_user.reshape(num_scores, -1, len(theta))
        for mask in masks:
            is_dropped = np.zeros(len(estimable), bool)
            is_dropped[np.flatnonzero(~mask) + rows.intercept] = True
            weights = restrictions.combinations(is_dropped, found.relations)[:, estimable]
            constraints.append((weights @ by_score).reshape(-1, len(theta)))
        values = restrictions.maxima(likelihood, theta, constraints)
    return [(v, len(theta) - len(c)) for v, c in zip(values.tolist(), constraints, strict=True)]


def profile_intervals(
    found: Evidence, rows: Sample, confidence: float, dispersion: float
) -> np.ndarray:
    """A row with both ends for each estimable coefficient."""
    significance.check_confidence(confidence)
    if found.num_coefficients > MAX_PROFILES:
        raise ValueError(
            f"`profile_intervals` takes at most {MAX_PROFILES} coefficients. Use the summary's "
            f"intervals, or fewer features. Received: {found.num_coefficients:,} coefficients"
        )
    rows = dataclasses.replace(rows, weights=rows.weights / dispersion)
    traced = found.profiles
    if traced is None or not all(profile.is_exact_at(confidence) for profile in traced):
        with machine.blas_threads(1):
            likelihood, theta, to_user = _likelihood(found, rows)
            if found.is_ordinal:
                to_user = to_reported(len(theta), len(found.classes)) @ to_user
            # Coefficients in float32, or from a loose `tol`, are only near the maximum.
            theta = climbing.maximize(likelihood, theta[None], np.zeros((1, 0, len(theta)))).theta[
                0
            ]
            try:
                traced = tracing.trace(likelihood, theta, to_user, confidence)
            except tracing.ProfileError:
                raise ValueError(f"This fit has no such intervals. {tracing.UNTRACEABLE}") from None
    return np.array([profile.interval(confidence) for profile in traced])


def against(reference: int, found: Evidence, data: TrainingData) -> tuple[Evidence, TrainingData]:
    """The same fit and its rows, with the class at this position as the reference."""
    if not reference:
        return found, data
    order = [reference, *np.delete(np.arange(len(found.classes)), reference)]
    scores = np.vstack([np.zeros_like(found.coefficients[0]), found.coefficients])[order]
    mirrored = found.profiles and tuple(profile.mirrored() for profile in found.profiles)
    found = dataclasses.replace(found, coefficients=scores[1:] - scores[0], profiles=mirrored)
    return found, dataclasses.replace(
        data,
        order=[data.order[i] for i in order],
        labels=data.labels if data.trials is None else data.trials - data.labels,
        offset=None if data.offset is None else -data.offset,
    )


def _likelihood(
    found: Evidence, rows: Sample
) -> tuple[climbing.Likelihood, np.ndarray, np.ndarray]:
    """That of the estimable coefficients, with the fit's parameters and their map to the former."""
    estimable = found.estimable
    if not estimable.all():
        kept = np.flatnonzero(estimable[int(rows.intercept) :][: rows.x.shape[1]])
        rows = dataclasses.replace(rows, x=rows.x[:, kept], names=[rows.names[i] for i in kept])
    coefficients = found.coefficients[:, estimable]
    if found.profiles is not None:
        penalized, to_user = bias_reduction.likelihood_of(rows)
        return penalized, np.linalg.solve(to_user, coefficients[0]), to_user
    kind = OrdinalLikelihood if found.is_ordinal else Likelihood
    likelihood = kind(rows, found.link, coefficients)
    return likelihood, likelihood.theta, likelihood.to_user
