"""Reads a model's compiled loss as a family, and its labels as that family's."""

from collections.abc import Mapping
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf

from tflogreg import checks, families, losses
from tflogreg.families import labels as label_kinds
from tflogreg.kernels import columns as label_columns
from tflogreg.losses.family import FamilyLoss

_KINDS = {
    "binary_crossentropy": "BinaryCrossentropy",
    "categorical_crossentropy": "CategoricalCrossentropy",
    "sparse_categorical_crossentropy": "SparseCategoricalCrossentropy",
    "hinge": "Hinge",
    "squared_hinge": "SquaredHinge",
}
_MEANS = ("sum_over_batch_size", "mean", "mean_with_sample_weight")


def _only(structure: Any, argument: str) -> Any:
    values = [structure] if "class_name" in getattr(structure, "keys", tuple)() else None
    values = values or keras.tree.flatten(structure)
    if len(values) != 1:
        raise ValueError(f"The model must have one `{argument}`. Received: {structure}")
    return values[0]


def compiled_loss(model: keras.Model) -> tuple[Any, str]:
    """The model's loss, and its kind: "family", or the name of a Keras loss function."""
    if not isinstance(model, keras.Model):
        raise TypeError(f"`model` must be a Keras model. Received: {type(model).__name__}")
    if not model.compiled or model.loss is None:
        raise ValueError("The model has no loss to minimise. Call `model.compile(loss=...)` first.")
    if type(model).compute_loss is not keras.Model.compute_loss:
        raise ValueError(f"An exact fit can't honour the `compute_loss` of {type(model).__name__}.")
    loss = keras.losses.get(_only(model.loss, "loss"))
    if type(loss) is FamilyLoss:
        return loss, "family"
    for kind, class_name in _KINDS.items():
        for module in (keras.losses, losses):
            if loss is getattr(module, kind, None) or type(loss) is getattr(
                module, class_name, None
            ):
                return loss, kind
    raise ValueError(
        f"An exact fit needs a factory's loss or one of {', '.join(_KINDS.values())}, from Keras "
        "or `tflogreg.losses`. Train with `model.fit` for any other. "
        f"Received: loss {getattr(loss, '__name__', type(loss).__name__)}"
    )


class CompiledLoss:
    """A model's loss on a last layer of `units` outputs that ends in `activation`.

    Attributes:
        family: The loss of a row, up to `factor`.
        reduction: Keras's name for how the rows' losses become one.
    """

    family: families.Family

    def __init__(self, model: keras.Model, units: int, activation: str) -> None:
        loss, self._kind = compiled_loss(model)
        self._units, self._seen = units, set[int]()
        options = loss.get_config() if isinstance(loss, keras.losses.Loss) else {}
        self._options = options = {**getattr(loss, "_fn_kwargs", {}), **options}
        self.reduction = options.get("reduction", _MEANS[0])
        if self.reduction not in (*_MEANS, "sum"):
            raise ValueError(
                f"The loss must reduce to one number. Received: reduction={self.reduction!r}"
            )
        weight = _only(model._compile_loss._user_loss_weights, "loss_weights")
        self.factor = 1.0 if weight is None else float(weight)
        if not self.factor > 0:
            raise ValueError(f"`loss_weights` must be positive. Received: {weight}")

        expected = "linear"
        if self._kind == "family":
            self.family, self._label_kind = loss.family, loss.labels
        elif "categorical" in self._kind:
            self.family, expected = families.Softmax(units), "softmax"
        else:
            self.factor /= units  # Keras takes the mean over the outputs.
            if self._kind == "binary_crossentropy":
                weights = np.broadcast_to(_pos_weight(loss), units).tolist()
                self.family = families.MultiLabel(families.Logit(), units, tuple(weights))
                expected = "sigmoid"
            else:
                self.family = families.MultiLabel(families.MARGINS[self._kind](), units)
        self._check_output(activation, "linear" if options.get("from_logits") else expected)

    def _check_output(self, activation: str, expected: str) -> None:
        if self._units != self.family.num_scores or (self._units == 1 and "categ" in self._kind):
            raise ValueError(
                f"The {self._kind} loss doesn't suit a last layer of {self._units} units. For "
                "two classes and one unit, use the binary loss, `BinaryCrossentropy`."
            )
        if activation != expected:
            setting = f" with from_logits={expected == 'linear'}" * ("entropy" in self._kind)
            raise ValueError(
                f"The {self._kind} loss{setting} expects a last layer with a {expected} "
                f"activation. Change one to suit the other. Received: activation {activation}"
            )

    def decode(
        self, y: np.ndarray, rows: tuple[int, ...], counts: np.ndarray, first_row: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The family's labels, flattened, and which of them the loss doesn't ignore.

        `rows` is the shape of the scores without their last axis. Only the labels of the rows
        that `counts` marks are checked.
        """
        if self._options.get("axis", -1) not in (-1, len(rows)):
            raise ValueError(
                f"The loss's `axis` must be the last. Received: {self._options['axis']}"
            )
        kept = np.ones(rows, bool)
        if self._kind == "family":
            scores = tf.TensorSpec((*rows, self._units), tf.float64)
            y_true = tf.constant(y, tf.int32 if y.dtype == bool else None)
            labels, valid = map(
                np.asarray, label_columns.decode(self.family, self._label_kind, y_true, scores)
            )
            expected = label_kinds.describe(self.family, self._label_kind)
        elif self._kind == "sparse_categorical_crossentropy":
            values = self._columns(y, rows, 1)[..., 0]
            kept = values != self._options.get("ignore_class")
            labels, valid = map(np.asarray, checks.class_indices(tf.constant(values), self._units))
            expected = label_kinds.describe(self.family, "integer")
        else:
            labels, valid, expected = self._soft_labels(self._columns(y, rows, self._units), counts)
        for place in np.argwhere(~valid & kept & counts)[:1]:
            _bad_label(expected, y[tuple(place[: y.ndim])], first_row + place[0])
        if labels.ndim > len(rows) and isinstance(self.family, families.MultiLabel):
            labels = np.clip(labels, 0.0, 1.0)
        return labels.reshape(kept.size, *labels.shape[len(rows) :]), kept

    def _columns(self, y: np.ndarray, rows: tuple[int, ...], width: int) -> np.ndarray:
        if y.shape != (*rows, width) and (width, y.shape) != (1, rows):
            hint = " For class indices, use the sparse loss." * self._kind.startswith("categ")
            expected = rows if width == 1 else (*rows, width)
            raise ValueError(
                f"The {self._kind} loss needs labels of shape {expected}."
                f"{hint} Received: `y` of shape {y.shape}"
            )
        return y.reshape(*rows, width).astype(np.float64)

    def _soft_labels(self, y: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, Any, str]:
        smoothing = self._options.get("label_smoothing", 0.0)
        if self._kind == "categorical_crossentropy":
            valid = (np.isfinite(y) & (y >= 0)).all(-1)
            return y + smoothing * (1 / self._units - y), valid, "finite and at least 0"
        if self._kind == "binary_crossentropy":
            valid = np.asarray(checks.in_unit_interval(y)).all(-1)
            return y + smoothing * (0.5 - y), valid, "between 0 and 1"
        self._seen |= {negative for negative in (0, -1) if (y[counts] == negative).any()}
        valid = np.isin(y, [1, min(self._seen, default=0)]).all(-1)
        if len(self._seen) > 1:
            valid &= (y != -1).all(-1)
        return (y > 0).astype(np.float64), valid, "all 0 or 1, or all -1 or +1"

    def class_weights(self, y: np.ndarray, rows: tuple[int, ...], class_weight: Any) -> np.ndarray:
        """Each row's weight, by its label as it is written. A class left out has weight 1."""
        if isinstance(self.family, families.MultiLabel) and self._units > 1:
            raise ValueError(
                "`class_weight` has no meaning where a row has several labels. Use "
                "`sample_weight`, or the binary loss's `pos_weight`."
            )
        is_signed = "hinge" in self._kind or getattr(self, "_label_kind", None) == "signed"
        known = {*range(max(self.family.num_classes, 2)), *[-1] * is_signed}
        if not (
            isinstance(class_weight, Mapping)
            and known.issuperset(class_weight)
            and all(0 <= weight < np.inf for weight in class_weight.values())
        ):
            raise ValueError(
                f"`class_weight` must map labels from {min(known)} to {max(known)} to finite "
                f"weights of at least 0. Received: {class_weight!r}"
            )
        columns = y.reshape(*rows, -1)
        labels = columns.argmax(-1) if columns.shape[-1] > 1 else np.round(columns[..., 0] * 1.0)
        table = np.array([class_weight.get(label, 1.0) for label in range(-1, max(known) + 1)])
        is_known = np.isin(labels, list(known))
        return np.where(is_known, table[np.where(is_known, labels, 0).astype(int) + 1], 1.0)


def _pos_weight(loss: Any) -> np.ndarray:
    weight = getattr(loss, "pos_weight", None)
    return np.asarray(1.0 if weight is None else weight, np.float64)


def _bad_label(expected: str, label: np.ndarray, row: int) -> NoReturn:
    found = np.array2string(np.asarray(label), threshold=10, separator=", ")
    raise ValueError(f"The labels in `y` must be {expected}. Received: {found} in row {row}")
