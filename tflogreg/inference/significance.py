"""Tests and intervals for coefficients: Wald's, and those from a profile likelihood."""

import math
from typing import Any

import numpy as np
from scipy import special

from tflogreg.families import arguments
from tflogreg.inference.profiles import MAX_CONFIDENCE, Profile


def check_confidence(confidence: Any, df: float = math.inf) -> float:
    """The number of standard errors on each side of a Wald interval at this level."""
    level = (1 + arguments.positive("confidence", confidence, below=1)) / 2
    return float(special.ndtri(level) if df == math.inf else special.stdtrit(df, level))


def wald(
    estimates: np.ndarray, std_err: np.ndarray, quantile: float, df: float = math.inf
) -> dict[str, np.ndarray]:
    """The columns of the normal test and interval or, given `df`, of the t test and interval."""
    with np.errstate(invalid="ignore", divide="ignore"):
        z = estimates / std_err
    is_normal = df == math.inf
    return {
        "z" if is_normal else "t": z,
        "p_value": 2 * (special.ndtr(-np.abs(z)) if is_normal else special.stdtr(df, -np.abs(z))),
        "ci_low": estimates - quantile * std_err,
        "ci_high": estimates + quantile * std_err,
    }


def from_profiles(
    profiles: tuple[Profile, ...], coef: np.ndarray, confidence: float, sign: float
) -> dict[str, np.ndarray]:
    """The columns of the penalised likelihood-ratio test and interval."""
    if confidence > MAX_CONFIDENCE:
        raise ValueError(
            f"With firth=True, `confidence` must be at most {MAX_CONFIDENCE}. "
            f"Received: {confidence=}"
        )
    statistics = np.array([profile.statistic for profile in profiles])
    low, high = np.sort(sign * np.array([p.interval(confidence) for p in profiles])).T
    return {
        "z": np.sign(coef) * np.sqrt(statistics),
        "p_value": special.chdtrc(1, statistics),
        "ci_low": low,
        "ci_high": high,
    }


def odds_ratios(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns of the odds ratios, from those of the log-odds."""
    sources = {"odds_ratio": "coef", "odds_ratio_low": "ci_low", "odds_ratio_high": "ci_high"}
    with np.errstate(over="ignore"):
        return {name: np.exp(columns[source]) for name, source in sources.items()}


def chi_squared(statistic: np.ndarray, df: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of chi-squared tests. With no degrees of freedom there is nothing to test."""
    statistic = np.where(df > 0, np.maximum(statistic, 0.0), np.nan)
    return {"statistic": statistic, "df": df, "p_value": special.chdtrc(df, statistic)}


def conditional_wald(estimates: np.ndarray, covariance: np.ndarray, num_given: int) -> float:
    """Wald's statistic for the later estimates, when the first `num_given` are taken to be 0.

    It is NaN if the covariance is singular.
    """
    spreads = np.sqrt(np.abs(covariance.diagonal()))
    try:
        with np.errstate(invalid="ignore"):
            factor = np.linalg.cholesky(covariance / spreads / spreads[:, None])
    except np.linalg.LinAlgError:
        return np.nan
    if not factor.diagonal().min(initial=1.0) > 1e-7:
        return np.nan
    return float(np.square(np.linalg.solve(factor, estimates / spreads)[num_given:]).sum())
