"""Fits Firth's logistic regression, and computes what its summary needs."""

import dataclasses

import numpy as np

from tflogreg import families, solvers
from tflogreg.inference import evidence, information, profiles
from tflogreg.solvers import firth

MAX_WORK = 2e10
"""The limit on rows × coefficients³. Profiling takes minutes at this size."""

_MAX_RESTARTS = 10


def fit(rows: evidence.Sample, max_iter: int | None) -> tuple[solvers.Fit, evidence.Evidence | str]:
    """The fit of the event's score in float64, and its `Evidence` or why it has no summary."""
    names, width = rows.names, len(rows.names) + rows.intercept
    if len(rows.labels) * width**3 > MAX_WORK:
        raise ValueError(
            f"firth=True profiles every coefficient, so rows × coefficients³ must be at most "
            f"{MAX_WORK:g}. Count equal rows with `trials`, use fewer features, or use an `l2` "
            f"penalty instead. Received: {len(rows.labels):,} rows and {width:,} coefficients"
        )
    weights = rows.weights if rows.trials is None else rows.weights * rows.trials
    matrix = information.Centered(rows.x, rows.intercept, weights)
    x = matrix.dense()
    if collinear := information.collinear_features(matrix.grams(weights[None])[0], matrix):
        raise ValueError(evidence.collinearity_message(names, collinear))
    successes = rows.weights * rows.labels
    offset = np.zeros(len(x)) if rows.offset is None else rows.offset
    likelihood = firth.Likelihood(x, successes, weights - successes, offset)
    to_user = matrix.to_user @ likelihood.to_design
    best, traced = _maximize(likelihood, to_user, max_iter)
    coefficients = to_user @ best.point.theta
    kernel = coefficients[int(rows.intercept) :, None]
    bias = coefficients[:1] if rows.intercept else np.zeros(1)
    message = f"Reached the maximum of Firth's penalised likelihood in {best.steps} steps."
    if not best.converged:
        message = (
            f"Firth's fit stopped after {best.steps} steps, before its maximum. Raise `max_iter`."
        )
    objective = -(best.point.value + likelihood.log_determinant) / weights.sum()
    result = solvers.Fit(
        kernel, bias, solvers.Solution(best.converged, objective, best.steps, message)
    )
    if traced is None:
        return result, "Its profile likelihoods couldn't be traced. Clip or drop extreme values."
    found = evidence.gather(rows, families.Logit(), np.append(bias, kernel)[None])
    if isinstance(found, str):
        return result, found
    statistic = _statistic(likelihood, best.point, x, found.information.spans_constant)
    return result, dataclasses.replace(found, profiles=traced, penalized_statistic=statistic)


def _maximize(
    likelihood: firth.Likelihood, to_user: np.ndarray, max_iter: int | None
) -> tuple[firth.Maximum, tuple[profiles.Profile, ...] | None]:
    """The maximum of the penalised likelihood and its profiles, or `None` if profiling fails.

    The penalty isn't concave, so profiling can find a higher point. The search then restarts there.
    """
    start = likelihood.start
    for _ in range(_MAX_RESTARTS):
        best = likelihood.maximize(start, max_steps=max_iter)
        if not best.converged:
            break
        try:
            return best, profiles.trace(likelihood, best.point, to_user)
        except profiles.ProfileError as error:
            if error.better is None:
                break
            start = error.better
    return best, None


def _statistic(
    likelihood: firth.Likelihood, best: firth.LikelihoodPoint, x: np.ndarray, has_constant: bool
) -> float:
    """The likelihood-ratio statistic for all the slopes being 0.

    The null model keeps the penalty of the full design matrix.
    """
    zero = np.zeros(len(best.theta))
    if not has_constant:
        return 2 * (best.value - likelihood.at(zero).value)
    constant = likelihood.project(np.ones(len(x)))
    constant /= np.linalg.norm(constant)
    null = likelihood.maximize(constant * (constant @ likelihood.start), constant[:, None])
    return max(2 * (best.value - null.point.value), 0.0) if null.converged else np.nan
