"""Tests and intervals for coefficients: Wald's, and those from a profile likelihood."""

import math
from typing import Any

import numpy as np
from scipy import special

from tflogreg.inference.profiles import MAX_CONFIDENCE, Profile


def check_confidence(confidence: Any, df: float = math.inf) -> float:
    """The number of standard errors on each side of a Wald interval at this level."""
    if not (isinstance(confidence, float | int | np.floating) and 0 < confidence < 1):
        raise ValueError(f"`confidence` must be above 0 and below 1. Received: {confidence=}")
    level = (1 + confidence) / 2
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
