"""Draws the held-out loss along a path of penalties."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tflogreg.estimators.plotting import axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_COUNTS = 9  # So many counts of coefficients fit above the plot.


def plot_path(
    path: pd.DataFrame, choices: dict[str, int], scoring: Any, ax: Axes | None = None
) -> Axes:
    """Draws a `path_`, with a line at the row of each choice."""
    ax = axes.or_new(ax)
    label, sign = _measure(scoring)
    curves = list(path.groupby("l1_ratio", sort=False)) if "l1_ratio" in path else [(None, path)]
    for ratio, curve in curves:
        name = None if ratio is None else f"l1_ratio={ratio:g}"
        points = curve["strength"], sign * curve["mean_score"], curve["std_err"]
        ax.errorbar(*points, fmt="o-", markersize=3, linewidth=1, elinewidth=0.6, label=name)
    for (name, row), dashes in zip(choices.items(), ("--", ":"), strict=True):
        strength = path["strength"][row]
        ax.axvline(strength, color="0.2", ls=dashes, lw=1.2, label=f"{name}: {strength:.3g}")
    positive = path["strength"][path["strength"] > 0]
    if len(positive) == len(path):
        ax.set_xscale("log")
    elif len(positive):  # A logarithmic axis has no place for a strength of 0.
        ax.set_xscale("symlog", linthresh=positive.min())
    ax.set(xlabel="Strength of the penalty", ylabel=f"Held-out {label}, ± 1 standard error")
    ax.legend()
    if len(curves) == 1 and path["nonzero"].nunique() > 1:
        shown = path.iloc[np.unique(np.linspace(0, len(path) - 1, _MAX_COUNTS).astype(int))]
        top = ax.secondary_xaxis("top")
        top.set_xticks(shown["strength"], [f"{count:,}" for count in shown["nonzero"]])
        top.tick_params(which="minor", top=False, labeltop=False)
        top.set_xlabel("Features in the model")
    return ax


def _measure(scoring: Any) -> tuple[str, int]:
    """The name of what is drawn, and -1 if it is a loss that the score negates."""
    name = "neg_log_loss" if scoring is None else scoring if isinstance(scoring, str) else "score"
    return name.removeprefix("neg_").replace("_", " "), -1 if name.startswith("neg_") else 1
