"""Draws a summary's estimates and intervals as a forest plot."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tflogreg.estimators.plotting import axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ROWS = 500  # So many make a figure over 3 metres tall.
_NAME_WIDTH = 45
# One wild interval mustn't squeeze the others into a point, so the axis of odds ratios stops at
# 1,000 times beyond the estimates and at 1e9. An arrow marks an interval that goes on.
_REACH, _LIMIT = math.log(1e3), math.log(1e9)


def draw(table: pd.DataFrame, title: str, confidence: float, ax: Axes | None) -> Axes:
    """Draws rows of a summary's table: odds ratios if it has them, and otherwise coefficients."""
    if not 0 < len(table) <= _MAX_ROWS:
        raise ValueError(
            f"A forest plot shows from 1 to {_MAX_ROWS} coefficients, apart from the intercept. "
            f"Use `summary.table` instead. Received: {len(table):,}"
        )
    is_odds = "odds_ratio" in table
    names, places = _labels(table.index)
    values = table[["coef", "ci_low", "ci_high"]].to_numpy()
    figures = [_figures(row, is_odds) for row in values]
    (name_width, lines), (figure_width, _) = axes.extent(names), axes.extent(figures)
    width = 4.2 + axes.CHARACTER * (name_width + figure_width)
    ax = axes.or_new(ax, (width, 1.3 + len(names) * (0.1 + 0.16 * lines)))

    scale = np.exp if is_odds else np.asarray
    low, high = _limits(values, is_odds)
    shown = scale(values.clip(low, high))
    ax.hlines(places, shown[:, 1], shown[:, 2], color="C0")
    is_inside = (low <= values[:, 0]) & (values[:, 0] <= high)
    ax.plot(shown[is_inside, 0], places[is_inside], "s", color="C0", markersize=5)
    for end, marker, is_cut in ((1, "<", values[:, 1] < low), (2, ">", values[:, 2] > high)):
        if is_cut.any():
            ax.plot(shown[is_cut, end], places[is_cut], marker, color="C0", clip_on=False)
    ax.axvline(float(scale(0.0)), color="0.4", linestyle="--", linewidth=0.8, zorder=0)
    if is_odds:
        _use_odds_ratios(ax, high - low)
    measure = "Odds ratio" if is_odds else "Coefficient"
    ax.set_xlabel(f"{measure}, with its {100 * confidence:g}% interval")
    ax.set_title(axes.label(title, 55), fontsize="medium", **axes.PLAIN)
    ax.set(xlim=scale([low, high]), ylim=(len(names) - 0.4, -0.6))
    ax.set_yticks(range(len(names)), names, **axes.PLAIN)
    ax.tick_params(axis="y", length=0, pad=6)
    for heading in np.setdiff1d(range(len(names)), places):
        ax.get_yticklabels()[heading].set_fontweight("bold")
    right = ax.secondary_yaxis("right")
    right.set_yticks(places, figures)
    right.tick_params(length=0, pad=6)
    return ax


def _labels(index: pd.Index) -> tuple[list[str], np.ndarray]:
    """The label of each line, with a heading for each class, and the line of each row."""
    names, places, last = [], [], None
    for name in index:
        if index.nlevels > 1:
            if name[0] != last:
                names.append(axes.label(f"Class {name[0]}", _NAME_WIDTH))
            last, name = name
        places.append(len(names))
        names.append(axes.label(name, _NAME_WIDTH))
    return names, np.array(places)


def _figures(row: np.ndarray, is_odds: bool) -> str:
    """An estimate and its interval, with digits enough to tell the bounds apart."""
    if np.isnan(row[0]):
        return "not estimable"
    with np.errstate(over="ignore"):
        row = np.exp(row) if is_odds else row
    digits = next((d for d in range(3, 9) if len({f"{v:.{d}g}" for v in row}) == 3), 3)
    return "{} ({} to {})".format(*(f"{v:#.{digits}g}".removesuffix(".") for v in row))


def _limits(values: np.ndarray, is_odds: bool) -> tuple[float, float]:
    """The ends of the axis, on the scale of the coefficients."""
    finite = np.append(values[np.isfinite(values)], 0.0)
    if is_odds:
        estimates = np.append(values[np.abs(values[:, 0]) < _LIMIT, 0], 0.0)
        finite = finite.clip(estimates.min() - _REACH, estimates.max() + _REACH)
    margin = 0.06 * np.ptp(finite) or 1.0
    return finite.min() - margin, finite.max() + margin


def _use_odds_ratios(ax: Axes, span: float) -> None:
    """Gives the axes a logarithmic scale that is labelled in plain numbers."""
    from matplotlib import ticker

    ax.set_xscale("log")
    if span < math.log(6):
        ax.xaxis.set_major_locator(ticker.MaxNLocator(7, steps=[1, 2, 2.5, 5, 10]))
    elif span < math.log(300):
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5), numticks=12))
    else:
        ax.xaxis.set_major_locator(ticker.LogLocator(numticks=7))
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:.10g}" if 0.5 < x < 2 else f"{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
