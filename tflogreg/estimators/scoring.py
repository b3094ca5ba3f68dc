"""Scores fits on held-out rows."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import check_scoring

from tflogreg import families, solvers
from tflogreg.matrices import side_by_side, slices
from tflogreg.tables.data import Features
from tflogreg.tables.inputs import Inputs

# scikit-learn's log loss clips probabilities at float64's epsilon, so this one does too.
_LARGEST_LOSS = -np.log(np.finfo(np.float64).eps)
_BATCH_SCORES = 2**18
_FEW_FEATURES = 0.1


def accuracy(predicted: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """The weighted share of the rows whose class, or whose every label, is right."""
    if predicted.shape != y.shape or _is_text(predicted) != _is_text(y):
        raise ValueError(
            f"`y` must be like the predictions, such as {predicted[:3].tolist()}. "
            f"Received: {y[:3].tolist()}"
        )
    return float(np.average((predicted == y).reshape(len(y), -1).all(1), weights=weights))


def _is_text(values: np.ndarray) -> bool:
    return values.size > 0 and isinstance(values.flat[0], str)


def _accuracies(family: families.Family, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    is_right = family.classes(scores) == labels
    return is_right.all(1) if family.multilabel else is_right


def _log_likelihoods(family: families.Family, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    if family.multilabel or not family.has_probabilities:  # The sum of the binary log losses.
        return -family.value(labels, scores)
    own = family.log_probabilities(scores)[np.arange(len(labels)), labels]
    return np.maximum(own, -_LARGEST_LOSS)


def _brier_scores(family: families.Family, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    errors = family.probabilities(scores)
    errors[np.arange(len(labels)), labels] -= 1
    return -np.square(errors).sum(1) / (2 if family.num_classes == 2 else 1)


def _own_metric(scoring: Any, family: families.Family) -> Callable[..., np.ndarray] | None:
    """The function that scores each row, for the metrics that need no scikit-learn scorer.

    These also work on a fold that lacks a class, and take a tenth of the time of a scorer's checks.
    """
    metrics = {None: _log_likelihoods, "accuracy": _accuracies}
    if family.has_probabilities and not family.multilabel:
        metrics |= {"neg_log_loss": _log_likelihoods, "neg_brier_score": _brier_scores}
    return metrics.get(scoring) if isinstance(scoring, str | None) else None


def score_fits(
    estimator: Any,
    family: families.Family,
    fits: Sequence[solvers.Fit],
    rows: Inputs,
    labels: np.ndarray,
    weights: np.ndarray,
) -> list[float]:
    """The estimator's `scoring` of each fit, on rows whose `labels` are indices into `classes_`."""
    x, kernels = rows.x, [fit.kernel for fit in fits]
    if not len(labels):
        return [np.nan] * len(fits)
    if rows.offset is not None:  # A scorer can't pass an offset on, so it becomes a feature.
        x = side_by_side([x, estimator._event_sign * rows.offset[:, None]])
        kernels = [np.vstack([kernel, [1.0]]) for kernel in kernels]
    metric = _own_metric(estimator.scoring, family)
    if metric is None:
        candidate = copy.copy(estimator)
        vars(candidate).pop("feature_names_in_", None)
        candidate._features, candidate.n_features_in_ = Features(), x.shape[1]
        candidate.scoring = None  # A scorer that calls `score` must get the accuracy.
        scorer, results = check_scoring(candidate, estimator.scoring), []
        for kernel, fit in zip(kernels, fits, strict=True):
            candidate._keep(family, solvers.Penalty(), kernel, fit.bias)
            results.append(_call_scorer(scorer, candidate, x, labels, weights))
        return results
    # On small folds the calls cost more than the arithmetic, so several fits are scored at once.
    size = max(_BATCH_SCORES // (max(len(labels), x.shape[1] // 16) * family.num_scores), 1)
    results = []
    for some in slices(len(fits), size):
        batch = fits[some]
        products = np.hsplit(_product(x, np.hstack(kernels[some])), len(batch))
        parts = [product + fit.bias for product, fit in zip(products, batch, strict=True)]
        scores = np.concatenate(parts, dtype=np.float64)
        values = metric(family, np.concatenate([labels] * len(batch)), scores)
        results += (values.reshape(len(batch), -1) @ weights / weights.sum()).tolist()
    return results


def _product(x: Any, kernel: np.ndarray) -> np.ndarray:
    """`x @ kernel`, which reads only the columns that a lasso uses if they are few."""
    used = np.flatnonzero(kernel.any(1))
    is_few = isinstance(x, np.ndarray) and len(used) < _FEW_FEATURES * len(kernel)
    return x[:, used] @ kernel[used] if is_few else x @ kernel


def _call_scorer(
    scorer: Any, candidate: Any, x: Any, labels: np.ndarray, weights: np.ndarray
) -> float:
    y = labels if labels.ndim == 2 else candidate.classes_[labels]
    try:
        return scorer(
            candidate, x, y, **({"sample_weight": weights} if (weights != 1).any() else {})
        )
    except ValueError:
        if labels.ndim == 2 or len(np.unique(labels)) == len(candidate.classes_):
            raise
    # Metrics of probabilities infer the classes from `y`, so add a row of weight 0 for each class.
    count = len(candidate.classes_)
    padded = np.append(np.arange(len(y)), np.zeros(count, int))
    y, weights = np.append(y, candidate.classes_), np.append(weights, np.zeros(count))
    return scorer(candidate, x[padded], y, sample_weight=weights)
