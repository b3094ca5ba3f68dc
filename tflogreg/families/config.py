"""Families as plain dictionaries, for saved models."""

import dataclasses
from typing import Any

from tflogreg.families.base import Family
from tflogreg.families.binary import BinaryLoss, Logit
from tflogreg.families.coded import MultiLabel, OneVsOne, OneVsRest, TwoClass
from tflogreg.families.hinge import Hinge, MulticlassHinge, SquaredHinge
from tflogreg.families.links import Cloglog, Probit
from tflogreg.families.softmax import Softmax

LINKS: dict[str, type[BinaryLoss]] = {"logit": Logit, "probit": Probit, "cloglog": Cloglog}
MARGINS: dict[str, type[Hinge | SquaredHinge]] = {"hinge": Hinge, "squared_hinge": SquaredHinge}

# Saved models hold these names and the dataclasses' field names.
_CLASSES: dict[str, type] = {
    **LINKS,
    **MARGINS,
    "softmax": Softmax,
    "two_class": TwoClass,
    "multi_label": MultiLabel,
    "one_vs_rest": OneVsRest,
    "one_vs_one": OneVsOne,
    "multiclass_hinge": MulticlassHinge,
}
_NAMES = {cls: name for name, cls in _CLASSES.items()}


def to_config(family: Family | BinaryLoss) -> dict[str, Any]:
    """A dictionary that JSON can hold.

    >>> to_config(OneVsRest(Probit(), 3))
    {'name': 'one_vs_rest', 'loss': {'name': 'probit'}, 'num_classes': 3}
    """
    assert dataclasses.is_dataclass(family)
    config: dict[str, Any] = {"name": _NAMES[type(family)]}
    for field in dataclasses.fields(family):
        value = getattr(family, field.name)
        config[field.name] = to_config(value) if isinstance(value, BinaryLoss) else value
    return config


def from_config(config: dict[str, Any]) -> Any:
    """The family that `to_config` described."""
    fields = {key: _field(value) for key, value in config.items() if key != "name"}
    if config["name"] not in _CLASSES:
        raise ValueError(
            f"Expected a family out of {list(_CLASSES)}. Upgrade tflogreg if a later release "
            f"saved this model. Received: {config['name']!r}"
        )
    return _CLASSES[config["name"]](**fields)


def _field(value: Any) -> Any:
    if isinstance(value, dict):
        return from_config(value)
    return tuple(value) if isinstance(value, list) else value
