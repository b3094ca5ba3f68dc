"""Fits Firth's logistic regression, and computes what its summary needs."""

import dataclasses

import numpy as np

from tflogreg import families, solvers
from tflogreg.inference import evidence, information, profiles, restrictions, tracing
from tflogreg.matrices import dense
from tflogreg.solvers import climbing, firth
from tflogreg.solvers.data import machine

MAX_WORK = 2e10
"""The limit on rows × coefficients³. Profiling takes minutes at this size."""

_MAX_RESTARTS = 10
_TOLERANCE = 1e-20  # The estimates then have ten digits.


def fit(rows: evidence.Sample, max_iter: int | None) -> tuple[solvers.Fit, evidence.Evidence | str]:
    """The fit of the event's score in float64, and its `Evidence` or why it has no summary."""
    width = len(rows.names) + rows.intercept
    if len(rows.labels) * width**3 > MAX_WORK:
        raise ValueError(
            f"firth=True profiles every coefficient, so rows × coefficients³ must be at most "
            f"{MAX_WORK:g}. Count equal rows with `trials`, use fewer features, or use an `l2` "
            f"penalty instead. Received: {len(rows.labels):,} rows and {width:,} coefficients"
        )
    with machine.blas_threads(1):  # The matrices are too small for threads to pay.
        likelihood, to_user = likelihood_of(rows)
        best, traced = _maximize(likelihood, to_user, max_iter)
    coefficients = to_user @ best.theta[0]
    kernel = coefficients[int(rows.intercept) :, None]
    bias = coefficients[:1] if rows.intercept else np.zeros(1)
    steps, converged, top = best.steps.item(), best.converged.item(), best.value.item()
    message = f"Reached the maximum of Firth's penalised likelihood in {steps} steps."
    if not converged:
        message = f"Firth's fit stopped after {steps} steps, before its maximum. Raise `max_iter`."
    objective = -(top + likelihood.log_determinant) / rows.counts.sum()
    result = solvers.Fit(kernel, bias, solvers.Solution(converged, objective, steps, message))
    if traced is None:
        return result, tracing.UNTRACEABLE
    found = evidence.gather(rows, families.Logit(), np.append(bias, kernel)[None])
    if isinstance(found, str):
        return result, found
    statistic = 2 * (top - _null_value(likelihood, len(rows.labels), found.information))
    statistic = float(np.maximum(statistic, 0.0))
    return result, dataclasses.replace(found, profiles=traced, penalized_statistic=statistic)


def likelihood_of(rows: evidence.Sample) -> tuple[firth.Likelihood, np.ndarray]:
    """The penalised likelihood, and the matrix that takes its parameters to the coefficients."""
    totals, successes = rows.counts, rows.weights * rows.labels
    matrix = information.Centered(rows.x, rows.intercept, totals)
    if collinear := information.collinear_features(matrix.grams(totals[None])[0], matrix):
        raise ValueError(evidence.collinearity_message(rows.names, collinear))
    offset = np.zeros(len(totals)) if rows.offset is None else rows.offset
    likelihood = firth.Likelihood(dense(matrix.whole()), successes, totals - successes, offset)
    return likelihood, matrix.to_user @ likelihood.to_design


def _maximize(
    likelihood: firth.Likelihood, to_user: np.ndarray, max_iter: int | None
) -> tuple[climbing.Maxima, tuple[profiles.Profile, ...] | None]:
    """The maximum of the penalised likelihood and its profiles, or `None` if profiling fails.

    The penalty isn't concave, so profiling can find a higher point. The search then restarts there.
    """
    start, limit = likelihood.start, max_iter or climbing.MAX_STEPS
    unconstrained = np.zeros((1, 0, len(start)))
    for _ in range(_MAX_RESTARTS):
        best = climbing.maximize(likelihood, start[None], unconstrained, _TOLERANCE, limit)
        if not best.converged.item():
            break
        try:
            reach = profiles.MAX_CONFIDENCE
            return best, tracing.trace(likelihood, best.theta[0], to_user, reach, is_stored=True)
        except tracing.ProfileError as error:
            if error.better is None:
                break
            start = error.better
    return best, None


def _null_value(
    likelihood: firth.Likelihood, num_rows: int, sums: information.Information
) -> float:
    """The maximum with all the slopes 0. The null model keeps the penalty of the full design."""
    normals = np.eye(len(likelihood.start))
    if sums.spans_constant:
        normals = np.linalg.svd(likelihood.project(np.ones(num_rows))[None]).Vh[1:]
    return restrictions.maxima(likelihood, likelihood.start, [normals]).item()
