"""Passes the names that one of our modules doesn't define through to the module that it mirrors."""

from types import ModuleType
from typing import Any


def passed_names(original: ModuleType, own: list[str]) -> list[str]:
    """The public names of `original` that aren't among our `own`."""
    return [name for name in dir(original) if not name.startswith("_") and name not in own]


def passed_through(original: ModuleType, module: str, name: str) -> Any:
    """`original`'s attribute, for the `__getattr__` of our `module`."""
    if name.startswith("_") or not hasattr(original, name):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(original, name)


def get(original: ModuleType, own: dict[str, Any], identifier: Any) -> Any:
    """`original.get(identifier)`, with what `own` defines in place of Keras's own of that name.

    An object that the caller passes in is the caller's choice, and is left as it is.
    """
    if isinstance(identifier, str) and identifier in own["__all__"] and identifier in own:
        return original.get(own[identifier])  # Keras lacks some of our names.
    found = original.get(identifier)
    kind = found if hasattr(found, "__name__") else type(found)
    is_from_keras = isinstance(identifier, str | dict) and kind.__module__.startswith("keras.")
    if not (is_from_keras and kind.__name__ in own["__all__"] and kind.__name__ in own):
        return found
    ours = own[kind.__name__]
    return ours if kind is found else ours.from_config(found.get_config())
