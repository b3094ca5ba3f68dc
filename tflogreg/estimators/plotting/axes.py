"""What the figures share: new axes, and users' names as labels."""

import textwrap
from typing import TYPE_CHECKING, Any

from tflogreg.estimators.analysis.printing import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHARACTER = 0.08
"""About how many inches a character of a label takes."""

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""With these properties, a name such as `cost ($) / gain ($)` isn't typeset as mathematics."""

_MAX_LINES = 3


def or_new(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """These axes, or those of a new figure of this size in inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def label(name: Any, width: int) -> str:
    """A name in lines of this width. A very long one loses its middle, since ends tell most."""
    lines = textwrap.wrap(printable(name), width)
    if len(lines) > _MAX_LINES:
        lines = [*lines[: _MAX_LINES - 1], "…" + printable(name)[1 - width :]]
    return "\n".join(lines)


def extent(labels: list[str]) -> tuple[int, int]:
    """The most characters in a line of these labels, and the most lines in one of them."""
    lines = [own.split("\n") for own in labels]
    return max(len(line) for own in lines for line in own), max(map(len, lines))
