"""Checks of plain Python arguments, with errors that give the valid choices."""

import math
import numbers
from collections.abc import Iterable
from typing import Any


def choice(name: str, value: Any, choices: Iterable[str | None]) -> None:
    """Refuses a value that is none of the choices."""
    choices = list(choices)
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"`{name}` must be one of {choices}. Received: {name}={value!r}")


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    """`value` as an `int`, if it is a whole number within the bounds."""
    if isinstance(value, bool) or not (
        isinstance(value, numbers.Integral) and least <= int(value) <= most
    ):
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"`{name}` must be a whole number {bounds}. Received: {name}={value!r}")
    return int(value)


def penalty(name: str, value: Any) -> float:
    """`value` as a `float`, if it is finite and not negative."""
    if not (isinstance(value, numbers.Real) and 0.0 <= float(value) < math.inf):
        raise ValueError(
            f"`{name}` must be a finite, non-negative number. Received: {name}={value!r}"
        )
    return float(value)


def positive(name: str, value: Any, below: float = math.inf) -> float:
    """`value` as a `float`, if it is above 0 and below the bound."""
    if not (_is_number(value) and 0 < value < below):
        expected = "a finite number above 0" if below == math.inf else f"above 0 and below {below}"
        raise ValueError(f"`{name}` must be {expected}. Received: {name}={value!r}")
    return float(value)


def share(name: str, value: Any) -> float:
    """`value` as a `float`, if it is from 0 to 1."""
    if not (_is_number(value) and 0 <= value <= 1):
        raise ValueError(f"`{name}` must be a number from 0 to 1. Received: {name}={value!r}")
    return float(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
