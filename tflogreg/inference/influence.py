"""Which rows a fit with two classes misses, and which drive it."""

import numpy as np

from tflogreg.inference.effects import Averages, centered_rows
from tflogreg.inference.evidence import Evidence, Sample
from tflogreg.inference.residuals import Residuals

_ALONE = 1e-9  # A row whose leverage is this close to 1 has a coefficient to itself.


def diagnostics(evidence: Evidence, rows: Sample) -> dict[str, np.ndarray]:
    """The columns that `LogisticRegression.diagnostics` describes."""
    counts, trials = rows.counts, 1.0 if rows.trials is None else rows.trials
    scores = Averages(evidence, rows.x, rows.offset, counts).scores[:, 0]
    residuals = Residuals(evidence.link, rows.labels / trials, scores)
    pearson = np.sqrt(counts) * residuals.pearson
    leverage = _leverage(evidence, rows, np.sqrt(counts * residuals.information))
    rest = np.where(leverage < 1 - _ALONE, 1 - leverage, np.nan)
    return {
        "probability": residuals.probability,
        "pearson_residual": pearson,
        "deviance_residual": np.sqrt(counts) * residuals.deviance,
        "leverage": leverage,
        "cooks_distance": (pearson / rest) ** 2 * leverage / evidence.num_coefficients,
    }


def _leverage(evidence: Evidence, rows: Sample, roots: np.ndarray) -> np.ndarray:
    """The diagonal of the hat matrix of least squares on the rows times `roots`."""
    gram = np.zeros((evidence.num_coefficients,) * 2)
    for own, _, centered in centered_rows(evidence, rows.x):
        centered *= roots[own, None]
        gram += centered.T @ centered
    whitening = np.linalg.inv(np.linalg.cholesky(gram)).T
    lengths = [np.square(x @ whitening).sum(1) for *_, x in centered_rows(evidence, rows.x)]
    return np.minimum(roots**2 * np.concatenate(lengths), 1.0)
