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
