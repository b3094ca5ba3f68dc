"""How much memory is free, and how much of it a command's data may take."""

import math
from contextlib import suppress
from pathlib import Path

import psutil

_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def free() -> float:
    """The bytes that this process can still take, on the machine and within its cgroup."""
    within_cgroup = _cgroup_limit() - psutil.Process().memory_info().rss
    return max(0, min(psutil.virtual_memory().available, within_cgroup))


def limit() -> float:
    """A third of the free memory, in bytes, because training makes working copies."""
    return free() / 3


def require(size: float, what: str, fix: str) -> None:
    """Raise a `MemoryError` if `size` bytes are above the limit."""
    if size > limit():
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, and the limit is {limit() / 1e9:,.1f} GB, "
            f"a third of the free memory. {fix}"
        )


def _cgroup_limit() -> float:
    """The lowest memory limit of this process's cgroup and its ancestors, in version 1 or 2."""
    limit = math.inf
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # The file is missing, or says "max".
                limit = min(limit, int((_CGROUP_ROOT / controllers / group / name).read_text()))
    return limit
