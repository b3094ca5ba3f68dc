"""The names of the families and losses, and their configs in saved models."""

import dataclasses
from collections.abc import Callable
from typing import Any

from tflogreg.families.base import Family
from tflogreg.families.binary import BinaryLoss, Link, Logit
from tflogreg.families.coded import MultiLabel, OneVsOne, OneVsRest, TwoClass
from tflogreg.families.focal import Focal
from tflogreg.families.hinge import Hinge, MarginLoss, MulticlassHinge, SquaredHinge
from tflogreg.families.links import Cloglog, Probit
from tflogreg.families.ordinal import Ordinal
from tflogreg.families.reflected import Reflected
from tflogreg.families.softmax import Softmax

LINKS: dict[str, type[Link]] = {"logit": Logit, "probit": Probit, "cloglog": Cloglog}
"""The names that `link=` takes."""
MARGINS: dict[str, type[MarginLoss]] = {"hinge": Hinge, "squared_hinge": SquaredHinge}
"""The names that a support vector machine's `loss=` takes."""

# Saved models hold these names, and the names of the dataclasses' fields.
_CLASSES: dict[str, type] = {
    **LINKS,
    **MARGINS,
    "reflected": Reflected,
    "focal": Focal,
    "softmax": Softmax,
    "two_class": TwoClass,
    "multi_label": MultiLabel,
    "one_vs_rest": OneVsRest,
    "one_vs_one": OneVsOne,
    "multiclass_hinge": MulticlassHinge,
    "ordinal": Ordinal,
}
_NAMES = {cls: name for name, cls in _CLASSES.items()}


def register[Class: type](name: str) -> Callable[[Class], Class]:
    """A decorator that names a family, link or binary loss, so that models with it can be saved.

    The class must be a frozen dataclass whose fields JSON can hold. `link=` then takes the name of
    a link. A program that loads such a model must register the class first.
    """
    if not isinstance(name, str):
        raise TypeError(f'Give `register` a name, as in `@register("mine")`. Received: {name!r}')

    def decorator(cls: Class) -> Class:
        is_frozen = dataclasses.is_dataclass(cls) and cls.__hash__ is not None
        if not (is_frozen and issubclass(cls, Family | BinaryLoss)):
            raise TypeError(
                "`register` takes a subclass of `Family`, `Link` or `BinaryLoss`, below the "
                f"decorator `@dataclass(frozen=True)`. Received: {cls!r}"
            )
        # A notebook's cell that is run again defines its class again.
        taken = _CLASSES.get(name, cls)
        if (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
            raise ValueError(f"The name {name!r} belongs to {taken!r}. Choose another.")
        _CLASSES[name], _NAMES[cls] = cls, name
        if issubclass(cls, Link):
            LINKS[name] = cls
        if issubclass(cls, MarginLoss):
            MARGINS[name] = cls
        return cls

    return decorator


def name_of(family: Family | BinaryLoss) -> str:
    """The registered name of a family, link or loss, or else the name of its class."""
    return _NAMES.get(type(family), type(family).__name__)


def to_config(family: Family | BinaryLoss) -> dict[str, Any]:
    """A dictionary that JSON can hold.

    >>> to_config(OneVsRest(Probit(), 3))
    {'name': 'one_vs_rest', 'loss': {'name': 'probit'}, 'num_classes': 3}
    """
    if type(family) not in _NAMES:
        raise ValueError(
            f"{type(family).__name__} can't be saved, because it has no registered name. Put "
            '`@tflogreg.families.register("a_name")` and `@dataclass(frozen=True)` above the class.'
        )
    assert dataclasses.is_dataclass(family)
    config: dict[str, Any] = {"name": name_of(family)}
    for field in dataclasses.fields(family):
        value = getattr(family, field.name)
        config[field.name] = to_config(value) if isinstance(value, Family | BinaryLoss) else value
    return config


def from_config(config: dict[str, Any]) -> Any:
    """The family that `to_config` described."""
    if config["name"] not in _CLASSES:
        raise ValueError(
            f"Expected a family out of {list(_CLASSES)}. If it is your own, import the code that "
            "calls `tflogreg.families.register` for it before you load the model. Upgrade "
            f"tflogreg if a later release saved this model. Received: {config['name']!r}"
        )
    fields = {
        key: from_config(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key != "name"
    }
    return _CLASSES[config["name"]](**fields)
