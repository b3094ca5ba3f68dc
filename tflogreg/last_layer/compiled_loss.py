"""Decides which kind of loss a model was compiled with, and refuses any other."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras

from tflogreg import losses
from tflogreg.kernels import internals
from tflogreg.last_layer import loss_kinds
from tflogreg.last_layer.loss_kinds import CompiledLoss, display_name, not_convex

# The names of each class and of its function, in `keras.losses` and in `tflogreg.losses`.
_READERS: dict[tuple[str, str], type[CompiledLoss]] = {
    ("BinaryCrossentropy", "binary_crossentropy"): loss_kinds.CompiledBinary,
    ("CategoricalCrossentropy", "categorical_crossentropy"): loss_kinds.CompiledCategorical,
    (
        "SparseCategoricalCrossentropy",
        "sparse_categorical_crossentropy",
    ): loss_kinds.CompiledSparseCategorical,
    ("Hinge", "hinge"): loss_kinds.CompiledHinge,
    ("SquaredHinge", "squared_hinge"): loss_kinds.CompiledSquaredHinge,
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
    if type(loss) is losses.FamilyLoss:
        return partial(loss_kinds.CompiledFamilyLoss, loss, factor)
    for names, reader in _READERS.items():
        known = [getattr(module, name, None) for module in (keras.losses, losses) for name in names]
        if loss in known or type(loss) in known:
            return partial(reader, loss, factor)
    if "focal" in display_name(loss).lower():
        raise ValueError(not_convex(display_name(loss)))
    raise ValueError(
        f"An exact fit needs a factory's loss or one of {', '.join(name for name, _ in _READERS)}, "
        "from Keras or `tflogreg.losses`. Train with `model.fit` for any other. "
        f"Received: loss {display_name(loss)}"
    )


def _only(structure: Any, argument: str) -> Any:
    is_config = isinstance(structure, Mapping) and "class_name" in structure
    values = [structure] if is_config else keras.tree.flatten(structure)
    if len(values) != 1:
        raise ValueError(f"The model must have one `{argument}`. Received: {structure}")
    return values[0]
