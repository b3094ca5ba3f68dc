"""Reads the loss that a model was compiled with, and turns its labels into a family's."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import numpy as np

from tflogreg import losses
from tflogreg.families import labels as label_rules
from tflogreg.kernels import internals

_MEANS = ("sum_over_batch_size", "mean", "mean_with_sample_weight")

# The loss classes that can be solved, each with its function. Keras has the same names.
_SOLVABLE = {
    "BinaryCrossentropy": "binary_crossentropy",
    "CategoricalCrossentropy": "categorical_crossentropy",
    "SparseCategoricalCrossentropy": "sparse_categorical_crossentropy",
    "Hinge": "hinge",
    "SquaredHinge": "squared_hinge",
}


def reader_of(model: keras.Model) -> Callable[[int, list[str]], CompiledLoss]:
    """A function that reads the model's loss, given the last layer's units and activations.

    A model whose loss can't be minimised exactly is refused here, before any data is read.
    """
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model. Received: {type(model).__name__}")
    if not model.compiled or model.loss is None:
        raise ValueError("The model has no loss to minimise. Call `model.compile(loss=...)` first.")
    if getattr(model.compute_loss, "__func__", None) is not keras.Model.compute_loss:
        raise ValueError(
            "An exact fit can't honour a model's own `compute_loss`. Train with `model.fit`. "
            f"Received: {type(model).__name__} {model.name!r}"
        )
    loss = keras.losses.get(_only(model.loss, "loss"))
    weight = _only(internals.loss_weights_of(model), "loss_weights")
    factor = 1.0 if weight is None else float(weight)
    if not factor > 0:
        raise ValueError(f"`loss_weights` must be positive. Received: {weight}")
    return partial(CompiledLoss, _as_ours(loss), display_name(loss), factor)


def _only(structure: Any, argument: str) -> Any:
    is_config = isinstance(structure, Mapping) and "class_name" in structure
    values = [structure] if is_config else keras.tree.flatten(structure)
    if len(values) != 1:
        raise ValueError(f"The model must have one `{argument}`. Received: {structure}")
    return values[0]


def _as_ours(loss: Any) -> Any:
    """The object of one of our classes that has the value of this loss or loss function."""
    if type(loss) is losses.FamilyLoss:
        return loss
    for name, function in _SOLVABLE.items():
        ours, theirs = getattr(losses, name), getattr(keras.losses, name)
        if type(loss) is ours:
            return loss
        if loss in (getattr(losses, function), getattr(keras.losses, function)):
            return ours()
        if type(loss) is theirs:
            return ours(**_options(loss, ours))
    if "focal" in display_name(loss).lower():
        raise ValueError(_not_convex(display_name(loss)))
    raise ValueError(
        f"An exact fit needs a factory's loss or one of {', '.join(_SOLVABLE)}, from Keras or "
        "`tflogreg.losses`. Train with `model.fit` for any other. "
        f"Received: loss {display_name(loss)}"
    )


def _options(loss: keras.losses.Loss, ours: type) -> dict[str, Any]:
    """A Keras loss's options. One that a later Keras adds, and we lack, must be at its default."""
    config = loss.get_config() | {"dtype": loss.dtype}
    known, theirs = (inspect.signature(kind).parameters for kind in (ours, type(loss)))
    for name in config.keys() - known.keys():
        if (config[name] or None) != (getattr(theirs.get(name), "default", None) or None):
            raise ValueError(
                f"An exact fit can't honour the `{name}` of {display_name(loss)}. Remove it, or "
                f"train with `model.fit`. Received: {name}={config[name]!r}"
            )
    return {name: value for name, value in config.items() if name in known}


class CompiledLoss:
    """One of our losses, which the user knows by `name`, on a last layer of `units` outputs.

    Attributes:
        family: The loss of a row, up to `factor`.
        reduction: Keras's name for how the rows' losses become one.
        dtype: The dtype in which the loss is computed.
    """

    # The first negative label of a hinge, 0 or -1, sets the convention for all the rest.
    _negative: float | None = None

    def __init__(
        self, loss: Any, name: str, factor: float, units: int, activations: list[str]
    ) -> None:
        self._loss, self._name, self.reduction, self.dtype = loss, name, loss.reduction, loss.dtype
        if self.reduction not in (*_MEANS, "sum"):
            raise ValueError(
                f"The loss must reduce to one number. Received: reduction={self.reduction!r}"
            )
        self._form = form = loss.family_form(units)
        self.family, self._kind, self.factor = form.family, form.kind, factor * form.factor
        if not self.family.convex:
            raise ValueError(_not_convex(self.family))
        if units != self.family.num_scores:
            raise ValueError(
                f"The loss {name} takes {self.family.num_scores} scores a row. "
                f"Received: a last layer of {units} units"
            )
        if (found := " and then ".join(activations) or "linear") != form.activation:
            from_logits = getattr(loss, "from_logits", None)
            setting = "" if from_logits is None else f" with {from_logits=}"
            raise ValueError(
                f"The loss {name}{setting} expects a last layer with a {form.activation} "
                f"activation. Change one to suit the other. Received: activation {found}"
            )

    def check_label_shape(self, y: np.ndarray, rows: tuple[int, ...]) -> None:
        """Raises unless `y` suits scores whose shape without their last axis is `rows`."""
        if (axis := self._loss.axis) not in (-1, len(rows)):
            raise ValueError(f"The loss's `axis` must be the last. Received: {axis=}")
        width = label_rules.width(self.family, self._kind)
        if y.shape != (*rows, width) and (width, y.shape) != (1, rows):
            raise ValueError(
                f"The loss {self._name} needs labels of shape "
                f"{rows if width == 1 else (*rows, width)}, which are "
                f"{label_rules.describe(self.family, self._kind)}. For another kind, change the "
                f"loss or the factory's `labels`. Received: `y` of shape {y.shape}"
            )

    def as_columns(self, y: np.ndarray) -> np.ndarray:
        """`y` as a matrix with a row for each row of scores."""
        return y.reshape(-1, label_rules.width(self.family, self._kind)).astype(np.float64)

    def is_counted(self, columns: np.ndarray) -> np.ndarray:
        """Which rows the loss doesn't skip for their `ignore_class`."""
        return ~self._is_ignored(columns).all(1)

    def _is_ignored(self, columns: np.ndarray) -> np.ndarray:
        return columns == (np.nan if self._form.ignore_class is None else self._form.ignore_class)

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
        if smoothing := self._form.smoothing:
            count = self.family.num_classes
            labels = labels[:, None] == np.arange(count) if labels.ndim == 1 else labels
            labels = labels + smoothing * ((0.5 if self.family.multilabel else 1 / count) - labels)
        if labels.ndim == 1:
            return labels
        # Valid labels may be out of range by a rounding error, which would leave no optimum.
        return np.clip(labels, 0.0, 1.0 if self.family.multilabel else None)

    def _decode(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, str]:
        """The family's labels, which rows are valid, and what valid labels look like."""
        family, kind = self.family, self._kind
        # Keras's kinds of loss take more labels than a factory's does.
        is_strict = type(self._loss) is losses.FamilyLoss
        expected = label_rules.describe(family, kind)
        if kind == "one_hot" and not is_strict:
            return columns, label_rules.is_valid(family, columns), "finite and at least 0"
        if kind == "signed" and not is_strict:
            if self._negative is None:
                self._negative = next(iter(columns[(columns == 0) | (columns == -1)]), None)
            columns = 2 * columns - 1 if self._negative == 0 else columns
            expected = "all 0 or 1, or all -1 or +1"
        elif family.multilabel and not is_strict:
            expected = "between 0 and 1"
        labels, valid = label_rules.decode(family, kind, columns, np.float64)
        if self._form.ignore_class is not None and columns.shape[1] > 1:
            valid &= ~self._is_ignored(columns).any(1)
            expected += ", as an exact fit honours `ignore_class` only for a whole row"
        return labels, valid, expected

    def row_weights(self, columns: np.ndarray, class_weight: Any) -> np.ndarray:
        """Each row's weight under the loss's own `class_weight`, and under that of `fit`."""
        weights, by_class = self._fit_weights(columns, class_weight), self._form.class_weight
        if by_class is None:
            return weights
        # A bad label keeps its row's weight, so that `decode` reports it.
        labels, valid, _ = self._decode(columns)
        own = by_class[labels] if labels.ndim == 1 else np.maximum(labels, 0.0) @ by_class
        return weights * np.where(valid, own, 1.0)

    def _fit_weights(self, columns: np.ndarray, class_weight: Any) -> np.ndarray:
        """The `class_weight` of `fit` goes by the label as it is written."""
        if class_weight is None:
            return np.ones(len(columns))
        if self.family.multilabel and columns.shape[1] > 1:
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


def _not_convex(loss: Any) -> str:
    return (
        "An exact fit needs a convex loss, since any other may have several minima. Train with "
        f"`model.fit`. Received: {loss}, which is not convex"
    )


def display_name(thing: Any) -> str:
    """The name of a function, or of an object's class."""
    return getattr(thing, "__name__", type(thing).__name__)
