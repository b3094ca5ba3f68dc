"""The figures of a comparison's report."""

from typing import TYPE_CHECKING

import pandas as pd

from tflogreg.experiments.options import MODEL_TITLES
from tflogreg.experiments.results import page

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
