"""Draws predicted probabilities against a column, with their confidence bands."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from tflogreg.estimators.plotting import axes
from tflogreg.tables.grids import Axis, Grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# With several classes the colours are theirs, and these tell the levels of `by` apart.
_STYLES = [("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"), ((0, (8, 2, 1, 2, 1, 2)), "v")]
_MAX_COLORS, _MAX_LEVELS = 20, 100
_PLOT_WIDTH = 5.4  # In inches, without the legend.


def check_size(grid: Grid, num_classes: int) -> None:
    """Raises if the figure would have more curves or levels than can be told apart."""
    most = _MAX_COLORS if num_classes == 2 else len(_STYLES)
    for argument, axis, limit in (("by", grid.by, most), ("column", grid.along, _MAX_LEVELS)):
        if axis and axis.has_levels and len(axis.values) > limit:
            raise ValueError(
                f"This plot can show at most {limit} levels of `{argument}`. Pass only the rows of "
                f"some levels as `X`. Received: {len(axis.values):,} levels of {axis.name!r}"
            )


def draw(
    curves: np.ndarray, grid: Grid, classes: list[Any], confidence: float, ax: Axes | None
) -> Axes:
    """Draws probabilities and their bounds, of shape (classes, values of `by`, points, 3)."""
    along, by, is_binary = grid.along, grid.by, len(curves) == 1
    shape = curves.shape[:2]
    places = list(itertools.product(*map(range, shape)))
    names = [_name(grid, None if is_binary else classes[i], j, curves[i, j]) for i, j in places]
    ticks = [axes.label(_value(along, value), 24) for value in along.values]
    width, is_slanted = _layout(ticks, len(places)) if along.has_levels else (_PLOT_WIDTH, False)
    name_width, name_lines = axes.extent(names)
    legend_width = (0.8 + axes.CHARACTER * name_width) * (len(places) > 1)
    height = max(4.2 + is_slanted, 0.8 + len(places) * (0.06 + 0.16 * name_lines))
    ax = axes.or_new(ax, (width + 0.8 + legend_width, height))

    colors, handles = _colors(shape[1] if is_binary else shape[0]), []
    for number, (i, j) in enumerate(places):
        color, (dashes, marker) = (colors[j], _STYLES[0]) if is_binary else (colors[i], _STYLES[j])
        probability, low, high = curves[i, j].T
        if along.has_levels:
            x = np.arange(len(ticks)) + (number - (len(places) - 1) / 2) * 0.7 / (len(places) + 1)
            ax.vlines(x, low, high, color=color)
            handles += ax.plot(x, probability, marker, color=color, label=names[number])
            for place in x[np.isnan(probability)]:
                style: Any = {"rotation": 90, "ha": "center", "va": "center", "color": color}
                ax.text(place, 0.5, "not estimable", transform=ax.get_xaxis_transform(), **style)
        else:
            x = np.array(along.values)
            ax.fill_between(x, low, high, color=color, alpha=0.18, linewidth=0)
            handles += ax.plot(x, probability, color=color, linestyle=dashes, label=names[number])
    if along.has_levels:
        slant: Any = (
            {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
        )
        ax.set_xticks(range(len(ticks)), ticks, **slant, **axes.PLAIN)
        ax.set_xlim(-0.5, len(ticks) - 0.5)
    else:
        ax.set_xlim(along.values[0], along.values[-1])
    ax.set_ylim(0, min(1.1 * np.nanmax(curves), 1.0) or 1.0)
    event = axes.label(f"Probability of {classes[1]!r}", 45) if is_binary else "Probability"
    ax.set_ylabel(f"{event},\nwith its {100 * confidence:g}% interval", **axes.PLAIN)
    ax.set_xlabel(axes.label(along.name, 60), **axes.PLAIN)
    if len(places) > 1:
        title = ", ".join(["Class"] * (not is_binary) + ([str(by.name)] if by else []))
        options: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
        legend = ax.legend(handles, names, title=axes.label(title, 30), **options)
        for text in (legend.get_title(), *legend.get_texts()):
            text.set(**axes.PLAIN)
    return ax


def _name(grid: Grid, own_class: Any, group: int, curve: np.ndarray) -> str:
    """A curve's entry in the legend."""
    parts = [] if own_class is None else [str(own_class)]
    parts += [_value(grid.by, grid.by.values[group])] if grid.by else []
    return axes.label(", ".join(parts) + " (not estimable)" * bool(np.isnan(curve).all()), 30)


def _value(axis: Axis, value: Any) -> str:
    """A level as it is, or a number with digits enough to tell it from the axis's others."""
    if not isinstance(value, float):
        return str(value)
    for digits in range(15 if axis.has_levels else 4, 18):
        if len({f"{other:.{digits}g}" for other in axis.values}) == len(axis.values):
            break
    return f"{float(f'{value:.{digits}g}'):.15g}"


def _layout(ticks: list[str], num_curves: int) -> tuple[float, bool]:
    """The width in inches that these levels need, and whether their labels must slant."""
    characters, lines = axes.extent(ticks)
    width = max(_PLOT_WIDTH, len(ticks) * max(0.25 * lines, 0.12 * num_curves))
    return width, len(ticks) * (characters + 1) * axes.CHARACTER > width


def _colors(count: int) -> list[Any]:
    """The style's own colours, while it has enough."""
    import matplotlib

    if count <= len(matplotlib.rcParams["axes.prop_cycle"]):
        return [f"C{i}" for i in range(count)]
    return list(matplotlib.colormaps["turbo"](np.linspace(0, 1, count)))
