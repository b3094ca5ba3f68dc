"""The figures of a comparison's report."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tflogreg.experiments.options import MODEL_TITLES
from tflogreg.experiments.results import page
from tflogreg.experiments.results.scores import wilson_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = dict(zip(MODEL_TITLES, "os^Dv", strict=True))


def plot_paths(paths: pd.DataFrame, table: pd.DataFrame, column: str, ax: Axes) -> None:
    """Draw a held-out measure along the paths of some models, and ring the chosen steps.

    The paths must share one parameter. Regularisation weakens from left to right.
    """
    parameter = "l2" if paths["l2"].notna().all() else "shrinkage"
    strengths = sorted(paths[parameter].unique().tolist(), reverse=True)
    for name, path in paths.dropna(subset=column).groupby("model", sort=False):
        x, colour = path[parameter].map(strengths.index), f"C{list(MODEL_TITLES).index(name)}"
        ax.plot(x, path[column], marker=_MARKERS[name], ms=4, c=colour, label=MODEL_TITLES[name])
        is_chosen = path[parameter] == table.set_index("model")[parameter][name]
        ax.scatter(x[is_chosen], path[column][is_chosen], s=130, fc="none", ec=colour)
    ticks = range(0, len(strengths), -(-len(strengths) // 6))
    ax.set_xticks(ticks, [f"{strengths[i]:g}" for i in ticks])
    ax.set_xlabel(f"{'L2 penalty' if parameter == 'l2' else 'shrinkage'} (strong to weak)")
    if column == "val_accuracy":
        ax.yaxis.set_major_formatter(page.percent)
    page.tidy(ax)


def plot_calibration(confidence: np.ndarray, is_right: np.ndarray, ax: Axes) -> None:
    """Draw the share of right answers against the probability that the model gave them.

    That probability sorts the rows into groups of equal size. Bars are 95% Wilson intervals.
    """
    groups = np.array_split(np.argsort(confidence), int(np.clip(len(confidence) // 15, 1, 10)))
    sizes = np.array([len(group) for group in groups])
    stated, right = (
        np.array([v[group].mean() for group in groups]) for v in (confidence, is_right)
    )
    ax.plot([0, 1], [0, 1], "--", color="0.6", label="perfect calibration")
    ax.vlines(stated, *wilson_interval(right, sizes), color=page.BLUE, alpha=0.4)
    ax.plot(stated, right, "o-", color=page.BLUE, label="groups of test rows")
    ax.set(xlabel="probability given to the predicted class", ylabel="share that is right")
    ax.set(xlim=(0, 1.03), ylim=(0, 1.03))
    ax.xaxis.set_major_formatter(page.percent)
    ax.yaxis.set_major_formatter(page.percent)
    page.tidy(ax)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=9)
