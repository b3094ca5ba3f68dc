"""Each kind of Keras loss as a family, with its options and its labels."""

import inspect
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from tflogreg import families
from tflogreg.families import labels as label_rules

_MEANS = ("sum_over_batch_size", "mean", "mean_with_sample_weight")


class CompiledLoss:
    """A Keras loss on a last layer of `units` outputs. Each kind of loss is a subclass.

    Attributes:
        family: The loss of a row, up to `factor`.
        reduction: Keras's name for how the rows' losses become one.
        dtype: The dtype in which the loss is computed.
    """

    family: families.Family
    _activation = "linear"  # What the loss expects of the last layer, unless it takes logits.
    _known_options: tuple[str, ...] = ()
    _kind = "integer"  # How labels are written, as `families.labels` names it.

    def __init__(self, loss: Any, factor: float, units: int, activations: list[str]) -> None:
        self._loss, self.factor, self._units = loss, factor, units
        self._options = _options(loss, self._known_options)
        self.reduction = self._options.get("reduction", _MEANS[0])
        self.dtype = getattr(loss, "dtype", keras.config.floatx())
        if self.reduction not in (*_MEANS, "sum"):
            raise ValueError(
                f"The loss must reduce to one number. Received: reduction={self.reduction!r}"
            )
        self._smoothing = float(self._options.get("label_smoothing") or 0.0)
        self.family = self._family()
        if not self.family.convex:
            raise ValueError(not_convex(self.family))
        if units != self.family.num_scores:
            raise ValueError(
                f"The loss {display_name(loss)} takes {self.family.num_scores} scores a row. "
                f"Received: a last layer of {units} units"
            )
        from_logits = bool(self._options.get("from_logits"))
        expected = "linear" if from_logits else self._activation
        if (found := " and then ".join(activations) or "linear") != expected:
            setting = f" with {from_logits=}" if "from_logits" in self._known_options else ""
            raise ValueError(
                f"The loss {display_name(loss)}{setting} expects a last layer with a {expected} "
                f"activation. Change one to suit the other. Received: activation {found}"
            )

    def _family(self) -> families.Family:
        raise NotImplementedError

    def _decode(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
        """The family's labels, which rows are valid, and what valid labels look like."""
        labels, valid = label_rules.decode(self.family, self._kind, columns, np.float64)
        return labels, valid, label_rules.describe(self.family, self._kind)

    def check_label_shape(self, y: np.ndarray, rows: tuple[int, ...]) -> None:
        """Raises unless `y` suits scores whose shape without their last axis is `rows`."""
        if (axis := self._options.get("axis", -1)) not in (-1, len(rows)):
            raise ValueError(f"The loss's `axis` must be the last. Received: {axis=}")
        width = label_rules.width(self.family, self._kind)
        if y.shape != (*rows, width) and (width, y.shape) != (1, rows):
            raise ValueError(
                f"The loss {display_name(self._loss)} needs labels of shape "
                f"{rows if width == 1 else (*rows, width)}, which are "
                f"{label_rules.describe(self.family, self._kind)}. For another kind, change the "
                f"loss or the factory's `labels`. Received: `y` of shape {y.shape}"
            )

    def as_columns(self, y: np.ndarray) -> np.ndarray:
        """`y` as a matrix with a row for each row of scores."""
        return y.reshape(-1, label_rules.width(self.family, self._kind)).astype(np.float64)

    def is_counted(self, columns: np.ndarray) -> np.ndarray:
        """Which rows the loss doesn't skip for their `ignore_class`."""
        is_ignored = columns == self._options.get("ignore_class", np.nan)
        return ~is_ignored.all(1)

    def decode(self, columns: np.ndarray, counts: np.ndarray, row_of: np.ndarray) -> np.ndarray:
        """The family's labels. Only the rows that `counts` marks are checked.

        `row_of` gives the row of the user's data that each comes from.
        """
        # A label that doesn't count may hold anything, so it is replaced by 1, which every kind of
        # label can decode.
        labels, valid, expected = self._decode(np.where(counts[:, None], columns, 1.0))
        for index in np.flatnonzero(counts & ~valid)[:1]:
            found = [f"{value:.15g}" for value in columns[index, :11]]
            found = found if len(columns[index]) <= 10 else [*found[:10], "..."]
            raise ValueError(
                f"The labels in `y` must be {expected}. "
                f"Received: {', '.join(found)} in row {row_of[index]}"
            )
        if labels.ndim == 1:
            return labels
        # Valid labels may be out of range by a rounding error, which would leave no optimum.
        return np.clip(labels, 0.0, 1.0 if self.family.multilabel else None)

    def row_weights(self, columns: np.ndarray, class_weight: Any) -> np.ndarray:
        """Each row's weight under `fit`'s `class_weight`, which goes by the label as written."""
        if class_weight is None:
            return np.ones(len(columns))
        if self.family.multilabel and self._units > 1:
            raise ValueError(
                "`class_weight` has no meaning where a row has several labels. Use "
                "`sample_weight`, or the binary loss's `pos_weight`."
            )
        known = range(-1 if self._kind == "signed" else 0, max(self.family.num_classes, 2))
        if not (
            isinstance(class_weight, Mapping)
            and all(key in known and 0 <= value < np.inf for key, value in class_weight.items())
        ):
            raise ValueError(
                f"`class_weight` must map labels from {known[0]} to {known[-1]} to finite "
                f"weights of at least 0. Received: {class_weight!r}"
            )
        written = columns.argmax(1) if columns.shape[1] > 1 else np.round(columns[:, 0])
        labels, places = np.unique(written, return_inverse=True)
        return np.array([class_weight.get(label, 1.0) for label in labels.tolist()], float)[places]


class CompiledFamilyLoss(CompiledLoss):
    """A factory's loss, which holds its family."""

    _known_options = ("family", "labels")

    def _family(self) -> families.Family:
        self._kind = self._loss.labels
        return self._loss.family


class CompiledCategorical(CompiledLoss):
    """The softmax cross-entropy of labels with one column a class."""

    _activation, _kind = "softmax", "one_hot"
    _known_options: tuple[str, ...] = ("from_logits", "axis", "label_smoothing", "class_weight")

    def _family(self) -> families.Family:
        if self._units == 1:
            raise ValueError(
                f"The loss {display_name(self._loss)} needs one unit a class. For two classes "
                "and one unit, use the binary loss, `BinaryCrossentropy`. "
                "Received: a last layer of 1 unit"
            )
        return families.Softmax(self._units)

    def _decode(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
        valid = label_rules.is_valid(self.family, columns)
        return self._smoothed(columns), valid, "finite and at least 0"

    def _smoothed(self, labels: np.ndarray) -> np.ndarray:
        return labels + self._smoothing * (1 / self._units - labels)

    def row_weights(self, columns: np.ndarray, class_weight: Any) -> np.ndarray:
        weights = super().row_weights(columns, class_weight)
        by_class: Any = self._options.get("class_weight")
        if by_class is None:
            return weights
        if isinstance(by_class, Mapping):  # A config's keys are strings.
            given = {int(label): weight for label, weight in by_class.items()}
            if given.keys() <= set(range(self._units)):
                by_class = [given.get(label, 1.0) for label in range(self._units)]
        by_class = np.asarray(by_class)
        if by_class.shape != (self._units,):
            raise ValueError(
                f"The loss's `class_weight` must be one number for each of the {self._units} "
                f"classes. Received: {by_class}"
            )
        if self._kind == "one_hot":
            # A bad label keeps its row's weight, so that `decode` reports it.
            valid = label_rules.is_valid(self.family, columns)
            return weights * np.where(valid, np.maximum(columns, 0.0) @ by_class, 1.0)
        indices, valid = label_rules.class_indices(columns[:, 0], self._units)
        return weights * np.where(valid, np.take(by_class, indices), 1.0)


class CompiledSparseCategorical(CompiledCategorical):
    """The softmax cross-entropy of class indices."""

    _kind = "integer"
    _known_options = (*CompiledCategorical._known_options, "ignore_class")

    def _decode(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
        labels, valid, expected = CompiledLoss._decode(self, columns)
        if self._smoothing:
            labels = self._smoothed(labels[:, None] == np.arange(self._units))
        return labels, valid, expected


class CompiledBinary(CompiledLoss):
    """The mean sigmoid cross-entropy of independent outputs."""

    _activation = "sigmoid"
    _known_options = ("from_logits", "axis", "label_smoothing", "pos_weight", "ignore_class")

    def _family(self) -> families.Family:
        self.factor /= self._units  # Keras takes the mean over the outputs.
        return families.MultiLabel(
            families.Logit(), self._units, self._options.get("pos_weight", 1.0)
        )

    def _decode(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
        labels, valid, _ = super()._decode(columns)
        expected = "between 0 and 1"
        if "ignore_class" in self._options and self._units > 1:
            valid &= (columns != self._options["ignore_class"]).all(1)
            expected += ", as an exact fit honours `ignore_class` only for a whole row"
        return labels + self._smoothing * (0.5 - labels), valid, expected


class CompiledHinge(CompiledLoss):
    """The mean hinge loss of independent outputs."""

    _kind = "signed"
    _margin: families.MarginLoss = families.Hinge()
    # The first negative label that is read, 0 or -1, sets the convention for all the rest.
    _negative: float | None = None

    def _family(self) -> families.Family:
        self.factor /= self._units  # Keras takes the mean over the outputs.
        return families.MultiLabel(self._margin, self._units)

    def _decode(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
        if self._negative is None:
            self._negative = next(iter(columns[(columns == 0) | (columns == -1)]), None)
        labels, valid, _ = super()._decode(2 * columns - 1 if self._negative == 0 else columns)
        return labels, valid, "all 0 or 1, or all -1 or +1"


class CompiledSquaredHinge(CompiledHinge):
    """The mean squared hinge loss of independent outputs."""

    _margin = families.SquaredHinge()


def _options(loss: Any, known: tuple[str, ...]) -> dict[str, Any]:
    """The loss's options that are set. One that isn't `known` must have its default value."""
    config = loss.get_config() if isinstance(loss, keras.losses.Loss) else {}
    parameters = inspect.signature(type(loss)).parameters if config else {}
    for name in config.keys() - {"name", "reduction", "dtype", *known}:
        if (config[name] or None) != (getattr(parameters.get(name), "default", None) or None):
            raise ValueError(
                f"An exact fit can't honour the `{name}` of {display_name(loss)}. Remove it, or "
                f"train with `model.fit`. Received: {name}={config[name]!r}"
            )
    return {k: value for k, value in config.items() if value is not None or k == "reduction"}


def not_convex(loss: Any) -> str:
    """The message that refuses a loss that isn't convex."""
    return (
        "An exact fit needs a convex loss, since any other may have several minima. Train with "
        f"`model.fit`. Received: {loss}, which is not convex"
    )


def display_name(thing: Any) -> str:
    """The name of a function, or of an object's class."""
    return getattr(thing, "__name__", type(thing).__name__)
