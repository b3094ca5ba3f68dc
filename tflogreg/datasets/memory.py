"""The limit on the memory that one array may take."""

import psutil


def limit() -> float:
    """A third of the free memory, in bytes, because training makes working copies."""
    return psutil.virtual_memory().available / 3


def require(size: float, what: str, fix: str) -> None:
    """Raise a `MemoryError` if `size` bytes are above the limit."""
    if size > limit():
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, and the limit is {limit() / 1e9:,.1f} GB, "
            f"a third of the free memory. {fix}"
        )
