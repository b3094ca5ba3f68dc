"""The settings that a sweep tries. Checking them needs no Keras, which is imported on first use."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tflogreg.experiments.options import checked_seed
from tflogreg.families import arguments

if TYPE_CHECKING:
    import keras

NORMALIZATIONS = ("none", "rescale", "standardize")
AXES = ("normalize", "optimizer", "learning_rate", "batch_size", "epochs", "l1", "l2")
MAX_RUNS = 100_000
OPTIMIZER_NAMES = (
    *("adadelta", "adafactor", "adagrad", "adam", "adamax", "adamw", "ftrl", "lamb", "lion"),
    *("muon", "nadam", "rmsprop", "schedulefreeadamw", "sgd"),
)
FEATURE_NORMALIZATIONS = ("none", "standardize")  # Dividing by 255 only makes sense for pixels.

type Optimizer = str | keras.optimizers.Optimizer


@dataclass(frozen=True)
class Grid:
    """Every combination of these values is one run. An axis takes a sequence or a single value.

    Attributes:
        normalize: `"none"` (or `None`), `"rescale"` or `"standardize"`.
        optimizer: Keras optimizers, by name or as objects with distinct names. Each run
            trains a copy, so an object itself is left unchanged.
        epochs: the numbers of epochs after which a model is scored.
        l2, l1: the factors of ΣW² and Σ|W| in the objective.
        learning_rate: `None` keeps each optimizer's own.
        batch_size: rows in a step.
        repeats: how many seeds to train each combination with: `seed`, `seed + 1`, ...
        seed: the first seed, which also picks the validation rows.

    >>> len(Grid()), len(Grid(optimizer="sgd", l1=[0, 1e-4], repeats=3))
    (80, 240)
    """

    normalize: Sequence[str | None] = ("none", "rescale")
    optimizer: Sequence[Optimizer] = ("adam", "sgd")
    epochs: Sequence[int] = (1, 2, 3, 4)
    l2: Sequence[float] = (0.0, 1e-4, 1e-3, 1e-2, 0.1)
    l1: Sequence[float] = (0.0,)
    learning_rate: Sequence[float | None] = (None,)
    batch_size: Sequence[int] = (32,)
    repeats: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        for axis in AXES:
            given = getattr(self, axis)
            values = (
                given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            )
            checked = tuple(dict.fromkeys(_CHECKS[axis](axis, value) for value in values))
            if not checked:
                raise ValueError(f"`{axis}` must have at least one value. Received: {given!r}.")
            object.__setattr__(self, axis, checked)
        object.__setattr__(self, "repeats", _count("repeats", self.repeats))
        object.__setattr__(self, "seed", checked_seed(self.seed))
        names = [optimizer_name(optimizer) for optimizer in self.optimizer]
        if len(set(names)) < len(names):
            raise ValueError(
                f"Each `optimizer` must have its own name. Received: {names}. "
                "Pass `name=` when you create them."
            )
        runs = self.repeats * math.prod(len(getattr(self, axis)) for axis in AXES)
        if runs > MAX_RUNS:
            raise ValueError(
                f"A grid can have up to {MAX_RUNS:,} runs. Received: {runs:,}. "
                "Try fewer values or repeats."
            )

    def __len__(self) -> int:
        others = (self.normalize, self.batch_size, self.epochs, self.l1, self.l2, self.seeds)
        return len(self.optimizer_configs()) * math.prod(map(len, others))

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.repeats)

    def optimizer_configs(self) -> dict[tuple[str, float], keras.optimizers.Optimizer]:
        """An unbuilt optimizer for each distinct (name, learning rate)."""
        from tflogreg.experiments.sweeping import optimizers

        configs = {}
        for given in self.optimizer:
            for rate in self.learning_rate:
                changes = {} if rate is None else {"learning_rate": rate}
                optimizer = optimizers.copy_optimizer(optimizers.get(given), **changes)
                configs[optimizer_name(given), rate or optimizers.first_rate(optimizer)] = optimizer
        return configs

    def get_config(self) -> dict[str, Any]:
        """The grid as plain values that JSON can hold."""
        import keras

        from tflogreg.experiments.sweeping.optimizers import saveable

        optimizers = [
            given if isinstance(given, str) else keras.optimizers.serialize(saveable(given))
            for given in self.optimizer
        ]
        return vars(self) | {"optimizer": optimizers}


def optimizer_name(optimizer: Optimizer) -> str:
    return optimizer if isinstance(optimizer, str) else optimizer.name.lower()


def _normalization(axis: str, value: Any) -> str:
    name = str(value).lower()
    arguments.choice(axis, name, NORMALIZATIONS)
    return name


def _optimizer(axis: str, value: Any) -> Optimizer:
    if isinstance(value, str):
        if value.lower().replace("_", "") in OPTIMIZER_NAMES:
            return value.lower()
    else:
        import keras

        optimizer = keras.optimizers.deserialize(value) if isinstance(value, dict) else value
        if isinstance(optimizer, keras.optimizers.Optimizer):
            return optimizer
    raise ValueError(
        f"`{axis}` must be a Keras optimizer, or one of the names {', '.join(OPTIMIZER_NAMES)}. "
        f"Received: {value!r}."
    )


def _count(axis: str, value: Any) -> int:
    return arguments.whole_number(axis, value, 1)


def _rate(axis: str, value: Any) -> float | None:
    return None if value is None else arguments.positive(axis, value)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "normalize": _normalization,
    "optimizer": _optimizer,
    "learning_rate": _rate,
    "batch_size": _count,
    "epochs": _count,
    "l1": arguments.penalty,
    "l2": arguments.penalty,
}
