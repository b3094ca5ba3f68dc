"""Reads `y` as classes, as several labels, or as numbers of successes."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.class_weight import compute_class_weight

from tflogreg.tables.columns import Column, check_complete
from tflogreg.tables.spellings import check_twins
from tflogreg.validation import abridged

# Between these numbers of classes, what a numeric outcome is depends on how it came.
_FEW_CLASSES, _MANY_CLASSES = 10, 20


class EncodedOutcome(NamedTuple):
    """The fields of `TrainingData` that come from `y`."""

    labels: np.ndarray
    classes: np.ndarray
    order: list[int]
    sample_weight: np.ndarray
    class_weight: Any


def read(
    y: Column, weights: np.ndarray, trials: np.ndarray | None, class_weight: Any, multilabel: bool
) -> EncodedOutcome:
    """The encoded outcome. A class is left out if all its rows have weight 0.

    `multilabel` says whether `y` may have several columns.
    """
    if not weights.any():
        raise no_weight()
    if y.values.ndim == 2:
        if y.values.shape[1] != 1:
            _check_multilabel(y.values, multilabel and trials is None, class_weight)
            count = y.values.shape[1]
            return EncodedOutcome(y.values, np.arange(count), list(range(count)), weights, None)
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Pass `y.ravel()`.",
            DataConversionWarning,
            stacklevel=6,
        )
        y = y._replace(values=y.values[:, 0])
    if y.values.dtype.kind not in "iubU":
        check_complete([y], "Drop those rows, or use a `formula`, which leaves them out.")
    if trials is not None:
        labels, classes = successes(y, trials), np.arange(2)
        totals = np.array([trials - labels, labels]) @ weights
        factors = _class_factors(class_weight, classes)
        is_present = totals * (factors if isinstance(factors, np.ndarray) else 1) > 0
        _check_two_classes(classes[is_present])
        return EncodedOutcome(labels, classes, [0, 1], weights, factors)
    classes, labels = _classes(y)
    is_present = np.bincount(labels, weights, len(classes)) > 0
    factors = _class_factors(class_weight, classes[is_present])
    if isinstance(factors, np.ndarray):
        is_present[is_present] = factors > 0
        factors, weights = factors[factors > 0], weights * is_present[labels]
    if not is_present.all():
        classes, labels = classes[is_present], np.maximum(np.cumsum(is_present) - 1, 0)[labels]
    _check_two_classes(classes)
    order = list(range(len(classes)))
    if y.kind == "category":
        order = np.argsort(y.values.categories.get_indexer(classes)).tolist()
    return EncodedOutcome(labels, classes, order, weights, factors)


def read_ordered(y: Column, weights: np.ndarray, class_weight: Any) -> EncodedOutcome:
    """`read` for classes that have an order, in which they then stand."""
    values = y.values
    if y.kind == "number" and values.dtype.kind == "f" and values.ndim == 1:
        levels = pd.unique(values)
        # Ratings may come in halves. Many different values are a measurement, which `read` refuses.
        if len(levels) <= min(_MANY_CLASSES, len(values) / 2) and np.isfinite(levels).all():
            y = Column(y.name, "category", pd.Categorical(values))
    found = read(y, weights, None, class_weight, multilabel=False)
    if y.kind == "category" and y.values.ordered:
        order, factors = found.order, found.class_weight
        found = found._replace(
            labels=np.argsort(order)[found.labels],
            classes=found.classes[order],
            class_weight=factors[order] if isinstance(factors, np.ndarray) else factors,
        )
    elif found.classes.dtype.kind not in "biuf":
        raise ValueError(
            f"The outcome {y.name!r} must have an order, and its values have none of their own. "
            "List them from the lowest up, in `pandas.Categorical(y, levels, ordered=True)`, in a "
            "polars `Enum`, or as `C(y, levels=[...])` on the left of a formula. Or use numbers. "
            f"Received: {abridged(found.classes.tolist())}"
        )
    return found._replace(order=list(range(len(found.classes))))


def check_spellings(y: Column, classes: np.ndarray) -> None:
    """Raises for classes that are one word typed in several ways, unless a category lists them."""
    if y.kind != "category" and classes.dtype.kind in "OUT":
        words = [label for label in classes.tolist() if isinstance(label, str)]
        # Among many classes, single letters are an alphabet, in which the case counts.
        check_twins(y.name, words, 2 if len(classes) > _FEW_CLASSES else 1)


def check_not_measured(y: Column, classes: np.ndarray, is_formula: bool) -> None:
    """Raises for a table's column of numbers that are a measurement, and no classes."""
    if y.kind == "number" and y.values.ndim == 1 and len(classes) > _FEW_CLASSES:
        is_numbered = classes[0] in (0, 1) and classes[-1] < 2 * len(classes)
        is_many = len(classes) > _MANY_CLASSES
        if (is_many or not is_numbered) if is_formula else (is_many and not is_numbered):
            raise ValueError(
                f"The outcome {y.name!r} looks like a measurement, and each of its values would be "
                "a class. Compare it with a threshold, or pass the totals as `trials` if it counts "
                f"successes. If these are classes, write `C({y.name})` on the left of a formula, "
                f'or use `astype("category")`. Received: {len(classes):,} values from '
                f"{classes[0]} to {classes[-1]}"
            )


def successes(y: Column, trials: np.ndarray) -> np.ndarray:
    """`y` as a number of successes in each row's trials."""
    counts = y.numbers().astype(np.float64)
    is_valid = (counts >= 0) & (counts <= trials)
    for values in (counts, trials):  # A product such as `share * total` is rarely exact.
        is_valid &= np.abs(values - values.round()) < 1e-6
    if not is_valid.all():
        row = is_valid.argmin()
        raise ValueError(
            "With `trials`, `y` must be a whole number of successes, from 0 to the row's whole "
            "number of trials. If it is a proportion, multiply it by the trials and round it. "
            f"Received: {counts[row]:g} successes in {trials[row]:g} trials"
        )
    return counts.round()


def ungroup(
    successes: np.ndarray, trials: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Splits each row of counts into a row of failures and a row of successes.

    It returns each new row's position among the old ones, its label of 0 or 1, and its weight.
    Rows of weight 0 are left out.
    """
    counts = weights * np.array([trials - successes, successes])
    labels, rows = np.nonzero(counts)
    return rows, labels, counts[labels, rows]


def _classes(y: Column) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position among them."""
    values = y.values
    if values.dtype.kind in "iub" and values.min() >= 0 and values.max() < len(values):
        # Counting is several times faster than sorting.
        indices = values.astype(np.intp, copy=False)
        occurs = np.bincount(indices) > 0
        labels = indices if occurs.all() else (np.cumsum(occurs) - 1)[indices]
        return np.flatnonzero(occurs).astype(values.dtype), labels
    codes, found = pd.factorize(values)
    found = np.asarray(found, None if y.has_levels else getattr(values.dtype, "base", object))
    if found.dtype == object and not any(isinstance(value, str) for value in found):
        found = np.asarray(found.tolist())
    is_fraction = (
        found.dtype.kind == "f" and not (np.isfinite(found) & (found == found.round())).all()
    )
    if (is_fraction and y.kind != "category") or found.dtype.kind == "c":
        raise ValueError(
            f"Unknown label type: continuous. The outcome {y.name!r} must hold classes, with no "
            "infinity. For proportions, pass the numbers of successes, and the totals as `trials`. "
            f"Received: {abridged(found.tolist(), 5)}"
        )
    try:
        classes, positions = np.unique(found, return_inverse=True)
    except TypeError:
        raise ValueError(
            f"Unknown label type: the outcome {y.name!r} must hold only text or only numbers. "
            f"Received: {abridged(found.tolist())}"
        ) from None
    return classes, positions[codes]


def _class_factors(class_weight: Any, classes: np.ndarray) -> Any:
    """`None`, "balanced", or an array with the weight of each class."""
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return class_weight
    if isinstance(class_weight, Mapping):
        factors = compute_class_weight(dict(class_weight), classes=classes, y=classes)
        if (np.isfinite(factors) & (factors >= 0)).all():
            return factors
    raise ValueError(
        '`class_weight` must be None, "balanced", or a dictionary from classes to finite weights '
        f"of at least 0. Received: {class_weight!r}"
    )


def _check_two_classes(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(
            "`y` must hold at least two classes in rows of positive weight. "
            f"Received: {len(classes)} class, {classes.tolist()}"
        )


def _check_multilabel(y: np.ndarray, is_allowed: bool, class_weight: Any) -> None:
    if not is_allowed:
        raise ValueError(
            "`y` should be a 1d array here. Several columns are multi-label, which needs a "
            f'logistic estimator without `trials` or multiclass="ovo". Received: shape {y.shape}'
        )
    if not y.size or not np.isin(y, (0, 1)).all():
        raise ValueError(
            "A `y` with several columns is multi-label, and must hold only 0 and 1. For counts, "
            "pass the successes as `y`, and the totals as `trials`. "
            f"Received: the values {abridged(pd.unique(y.ravel()).tolist(), 5)}"
        )
    if class_weight is not None:
        raise ValueError(
            "`class_weight` weighs a row by its one class, so it can't apply to a multi-label "
            f"`y`. Use `sample_weight`. Received: {class_weight=}"
        )


def no_outcome() -> ValueError:
    """The error for a call without an outcome, in the words that scikit-learn's checks expect."""
    return ValueError(
        "This estimator requires y to be passed, but the target y is None. Pass it, or name it on "
        'the left of a `formula` such as "outcome ~ a + b".'
    )


def no_weight() -> ValueError:
    """The error for data in which no row has a positive weight."""
    return ValueError("There is nothing to fit: every row's `sample_weight` or `trials` is zero.")
