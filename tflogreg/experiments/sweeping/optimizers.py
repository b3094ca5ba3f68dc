"""Unbuilt copies of a user's optimizer that train exactly as the original would."""

from typing import Any

import keras
import numpy as np
from keras.optimizers import Optimizer

from tflogreg.kernels.internals import OPTIMIZER_DECAY_EXCLUSIONS, OPTIMIZER_RATE


def get(optimizer: str | Optimizer) -> Optimizer:
    """The optimizer itself, or the one with this name."""
    if not isinstance(optimizer, str):
        return optimizer
    names = {name.lower(): name for name in dir(keras.optimizers)}
    return getattr(keras.optimizers, names[optimizer.replace("_", "")])()


def copy_optimizer(optimizer: Optimizer, **changes: Any) -> Optimizer:
    """An optimizer with the same settings but for `changes`, and none of the training state."""
    state = vars(optimizer)
    # A user's schedule need not have a config, so the config comes from a shallow copy without it.
    shallow = object.__new__(type(optimizer))
    vars(shallow).update(state)
    if schedule := _schedule(optimizer):
        vars(shallow)[OPTIMIZER_RATE] = None
        changes = {"learning_rate": schedule} | changes
    try:
        if inner := state.get("inner_optimizer"):
            vars(shallow)["inner_optimizer"] = keras.optimizers.SGD()
            settings = shallow.get_config() | {"inner_optimizer": copy_optimizer(inner, **changes)}
            return type(optimizer)(**settings)
        copy = type(optimizer).from_config(shallow.get_config() | changes)
    except TypeError as error:
        raise ValueError(
            f"The optimizer {optimizer.name!r} can't be copied from its config: {error}. "
            "Its `get_config` must return the arguments that its constructor requires."
        ) from error
    for name, value in state.items():
        # A subclass with no `get_config` of its own keeps its settings in public attributes.
        is_setting = name[0] != "_" and isinstance(value, int | float | str) and name != "built"
        if name in OPTIMIZER_DECAY_EXCLUSIONS or (is_setting and name not in changes):
            setattr(copy, name, value)
    return copy


def first_rate(optimizer: Optimizer) -> float:
    """The learning rate of an unbuilt optimizer's first step."""
    return float(str(np.float32(optimizer.learning_rate)))  # Through `str`, 0.001 stays 0.001.


def saveable(optimizer: Optimizer) -> Optimizer:
    """A copy that loads without the user's code: their own schedule becomes its first rate."""
    copy = copy_optimizer(optimizer)
    schedule = _schedule(getattr(copy, "inner_optimizer", copy))
    if schedule is None or type(schedule).__module__.startswith("keras."):
        return copy
    return copy_optimizer(copy, learning_rate=first_rate(copy))


def has_slots(optimizer: Optimizer) -> bool:
    """Whether it keeps numbers of its own for each weight, as Adam and momentum do."""
    copy = copy_optimizer(optimizer)
    copy.build([keras.Variable(np.zeros((2, 2)))])
    return any(variable.ndim for variable in copy.variables)


def _schedule(optimizer: Optimizer) -> Any:
    rate = vars(optimizer).get(OPTIMIZER_RATE)
    return rate if callable(rate) else None
