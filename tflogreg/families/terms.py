"""What families and binary losses have in common: their result, and their frozen fields."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from tflogreg.families.arrays import Array


class Terms(NamedTuple):
    """A loss and its first two derivatives by the scores. Those not asked for may be `None`."""

    value: Array
    gradient: Array = None
    curvature: Any = None
    """An array for a binary loss. For a family, each row's Hessian as a `hessians.Hessians`."""


class HashableFields:
    """The base of frozen dataclasses that must be hashable and fit in a JSON config."""

    def __post_init__(self) -> None:
        assert dataclasses.is_dataclass(self)
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _hashable(getattr(self, field.name)))


def _hashable(value: Any) -> Any:
    if hasattr(value, "__array__"):
        value = np.asarray(value).tolist()
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value
