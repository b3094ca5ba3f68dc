"""The look that the figures share. They draw on given axes, so pyplot is never imported."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE = "#1f5faa"


def percent(share: float, position: float) -> str:
    return f"{100 * share:g}%"


def tidy(ax: Axes) -> None:
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
