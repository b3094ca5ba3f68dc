"""Turning any linear classifier into a softmax whose probabilities suit its held-out scores."""

from typing import NamedTuple

import keras
import numpy as np
from scipy import optimize, special

from tflogreg import solvers
from tflogreg.families import Family, OneVsOne

# The standard deviations of normal priors. With few rows, they keep a model close to its own fit.
_LOG_FACTOR_SPREAD, _OFFSET_SPREAD = 1.5, 0.5
_LOG_FACTOR_LIMIT = 50.0


class Calibration(NamedTuple):
    """A factor for all of a family's scores, and an offset for each class.

    The calibrated scores are those of `logistic_family`, whatever `family` is.
    """

    family: Family
    factor: float
    offsets: np.ndarray

    def scores(self, scores: np.ndarray) -> np.ndarray:
        return _as_logistic(self.factor * _by_class(self.family, scores) + self.offsets)

    def layers(self, fit: solvers.Fit, dtype: str) -> tuple[list[keras.Layer], list[np.ndarray]]:
        """Any layers before the head, and the head's weights, for the calibrated `fit`."""
        if not isinstance(self.family, OneVsOne):
            kernel = _as_logistic(self.factor * _by_class(self.family, fit.kernel))
            return [], [kernel, self.scores(fit.bias.astype(np.float64))]
        # This is `_by_class` in Keras's own layers, which every export format has.
        classes = self.family.num_classes
        kernel, bias = (_defeats(self.family, weights) for weights in fit[:2])
        dense = keras.layers.Dense(bias.size, trainable=False, dtype=dtype)
        dense.build((None, len(kernel)))
        dense.set_weights([kernel.reshape(len(kernel), -1), bias.ravel()])
        worst = keras.layers.GlobalMaxPooling1D("channels_last", dtype=dtype)
        layers = [dense, keras.layers.Reshape(bias.shape, dtype=dtype), worst]
        return layers, [-self.factor * np.eye(classes), self.offsets]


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
    """One score a class. With pairs, it is the class's margin over its hardest rival.

    A class that wins all its pairs then comes first, as it does in a vote. The sum of a class's
    margins would be linear, but it is less accurate than the vote.
    """
    if family.num_scores == 1:
        return np.concatenate([-scores, scores], axis=-1) / 2
    if isinstance(family, OneVsOne):
        return -_defeats(family, scores).max(axis=-2)
    return scores


def _defeats(family: OneVsOne, scores: np.ndarray) -> np.ndarray:
    """By how much each class (on the last axis) loses to each of its rivals (on the one before)."""
    by_loser = np.argsort(np.concatenate(family.pairs), kind="stable")
    return np.concatenate([scores, -scores], axis=-1)[
        ..., by_loser.reshape(family.num_classes, -1).T
    ]


def _as_logistic(by_class: np.ndarray) -> np.ndarray:
    return np.diff(by_class) if by_class.shape[-1] == 2 else by_class
