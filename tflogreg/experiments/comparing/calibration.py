"""Turning any linear classifier into a softmax whose probabilities suit its held-out scores."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from tflogreg import solvers
from tflogreg.families import Family, OneVsOne

# The standard deviations of normal priors. With few rows, they keep a model close to its own fit.
_LOG_FACTOR_SPREAD, _OFFSET_SPREAD = 1.5, 0.5
_LOG_FACTOR_LIMIT = 50.0


class Calibration(NamedTuple):
    """A factor for all of a family's scores, and an offset for each class.

    The result is linear in the scores, so it can be folded into the weights. It has the scores of
    `logistic_family`, whatever `family` is.
    """

    family: Family
    factor: float
    offsets: np.ndarray

    def scores(self, scores: np.ndarray) -> np.ndarray:
        return _as_logistic(self.factor * _by_class(self.family, scores) + self.offsets)

    def weights(self, fit: solvers.Fit) -> list[np.ndarray]:
        """The kernel and the bias that give the calibrated scores of `fit`."""
        kernel = _as_logistic(self.factor * _by_class(self.family, fit.kernel))
        return [kernel, self.scores(fit.bias.astype(np.float64))]


def calibrate(family: Family, scores: np.ndarray, y: np.ndarray, counts: np.ndarray) -> Calibration:
    """The calibration with the lowest log loss for held-out `scores` and their classes `y`.

    The factor multiplies only what the features add to the scores, so that the classes' shares,
    which `counts` gives, are not magnified with it.
    """
    rows, classes = len(y), len(counts)
    featureless = solvers.Design.from_arrays(np.zeros((classes, 1)), np.arange(classes), counts)
    base = _by_class(family, solvers.fit(featureless, family, solvers.Penalty(l2=1.0)).bias)
    evidence = _by_class(family, scores) - base
    evidence -= evidence.mean(axis=1, keepdims=True)
    log_shares = np.log(counts / counts.sum())
    # If every row is right, the loss falls for ever as the factor grows. So each label is doubted
    # by Laplace's rule of succession: after n right answers, the next is wrong 1 time in n + 2.
    doubt = 1 / (rows + 2)
    targets = np.full((rows, classes), doubt / (classes - 1))
    targets[np.arange(rows), y] = 1 - doubt
    precisions = np.array([_LOG_FACTOR_SPREAD, *[_OFFSET_SPREAD] * classes]) ** -2

    def loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(theta[0]) * evidence
        log_probabilities = special.log_softmax(scaled + log_shares + theta[1:], axis=1)
        residuals = np.exp(log_probabilities) - targets
        loss = precisions @ theta**2 / 2 - np.vdot(targets, log_probabilities)
        return loss, precisions * theta + np.r_[np.vdot(residuals, scaled), residuals.sum(axis=0)]

    start = np.r_[-np.log(max(evidence.std(), 1.0)), np.zeros(classes)]
    bounds = [(-_LOG_FACTOR_LIMIT, _LOG_FACTOR_LIMIT), *[(None, None)] * classes]
    theta = optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
    factor = float(np.exp(theta[0]))
    return Calibration(family, factor, log_shares + theta[1:] - factor * base)


def _by_class(family: Family, scores: np.ndarray) -> np.ndarray:
    """One score a class. For pairs, they are those whose differences come closest to the pairs'."""
    if family.num_scores == 1:
        return np.concatenate([-scores, scores], axis=-1) / 2
    if isinstance(family, OneVsOne):
        return family.tally(scores)[1] / family.num_classes
    return scores


def _as_logistic(by_class: np.ndarray) -> np.ndarray:
    return np.diff(by_class) if by_class.shape[-1] == 2 else by_class
