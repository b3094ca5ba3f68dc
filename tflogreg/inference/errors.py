"""Turns the options that summaries and effects share into a covariance and a distribution."""

import math
from typing import Any, NamedTuple

import numpy as np

from tflogreg.inference.evidence import Evidence
from tflogreg.inference.significance import check_confidence, wald


class Errors(NamedTuple):
    """What tests and intervals are made from.

    Attributes:
        covariance: That of the coefficients, in the centred coordinates of their information.
        quantile: The number of standard errors on each side of an interval.
        df: The degrees of freedom of the t distribution, or infinity for the normal.
    """

    covariance: np.ndarray
    quantile: float
    df: float

    @classmethod
    def of(
        cls, evidence: Evidence, confidence: Any, robust: Any, weights: Any, dispersion: Any = None
    ) -> Errors:
        """The errors for these arguments of `summary`."""
        covariance, df = evidence.covariance(robust, weights), math.inf
        if dispersion is not None:
            df = evidence.num_observations - evidence.num_coefficients
            _check_quasi(evidence, dispersion, df, robust or weights == "sampling")
            covariance = covariance * evidence.pearson_statistic / df
        return cls(covariance, check_confidence(confidence, df), df)

    def wald(self, estimates: np.ndarray, std_err: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of the tests and intervals of these estimates."""
        return wald(estimates, std_err, self.quantile, self.df)


def _check_quasi(evidence: Evidence, dispersion: Any, df: float, is_robust: bool) -> None:
    if not (isinstance(dispersion, str) and dispersion == "pearson"):
        raise ValueError(
            '`dispersion` must be "pearson", for quasi-binomial errors, or None. '
            f"Received: {dispersion=}"
        )
    conflicts = {
        "needs a fit with `trials`, since single outcomes can't show over-dispersion. If rows are "
        "alike in groups, pass `cluster` to `fit`.": evidence.num_trials is None,
        "needs a sum that releases before 0.3 didn't keep. Fit again.": (
            evidence.pearson_statistic is None
        ),
        "doesn't go with firth=True, whose tests come from its likelihood. Leave one out.": (
            evidence.profiles is not None
        ),
        "doesn't go with `robust`, `cluster` or sampling weights, whose sandwich errors already "
        "allow for over-dispersion. Leave it out.": is_robust or evidence.num_clusters,
        "needs more rows than coefficients. Use fewer terms. Received: "
        f"{evidence.num_observations:g} rows and {evidence.num_coefficients} coefficients": df <= 0,
    }
    for reason, conflict in conflicts.items():
        if conflict:
            raise ValueError(f'dispersion="pearson" {reason}')
