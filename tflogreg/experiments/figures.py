"""The reports' figures. They draw on given Matplotlib axes, so pyplot is never imported."""

import math
from typing import TYPE_CHECKING

import keras
import numpy as np
import pandas as pd

from tflogreg import models
from tflogreg.experiments import effects
from tflogreg.experiments.options import MODEL_TITLES
from tflogreg.experiments.scores import wilson_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE = "#1f5faa"
_MARKERS = dict(zip(MODEL_TITLES, "os^Dv", strict=True))
_AXIS_TITLES = {"normalize": "normalisation", "l1": "L1", "l2": "L2"}
_MOST_TICKS = 10


# Without the quotes, `inspect.signature` would look up `Axes`, which isn't imported here.
def plot_effect(table: pd.DataFrame, axis: str, ax: "Axes") -> None:  # noqa: UP037
    """Draw test accuracy against one setting of a sweep's `table` on Matplotlib axes.

    Grey dots are single runs. The line joins each value's best configuration on the held-out rows,
    which is what `findings` compares. A hollow marker means that it was still improving.
    With several seeds, bars are ± one standard deviation.
    """
    values = effects.levels(table, axis)
    place = {value: i for i, value in enumerate(values)}
    jitter = np.random.default_rng(0).uniform(-0.12, 0.12, len(table))
    x = table[axis].map(place) + jitter
    ax.scatter(x, table["test_accuracy"], s=9, c="0.75", lw=0, label="single runs")

    best = effects.best_by(table, [axis])
    best = best.assign(x=best[axis].map(place)).sort_values("x")
    spread = best["spread"] if table["seed"].nunique() > 1 else None
    ax.errorbar(best["x"], best["test"], spread, color=_BLUE, capsize=3)
    for is_improving, points in best.groupby("improving"):
        ax.scatter(
            points["x"],
            points["test"],
            s=45,
            facecolor="white" if is_improving else _BLUE,
            edgecolor=_BLUE,
            lw=1.5,
            zorder=3,
            label="still improving" if is_improving else "best on held-out rows",
        )

    ticks = range(0, len(values), -(-len(values) // _MOST_TICKS))
    names = [values[i] if isinstance(values[i], str) else f"{values[i]:g}" for i in ticks]
    ax.set_xticks(ticks, names, parse_math=False)
    ax.set_xlim(-0.4, len(values) - 0.6)
    ax.set_xlabel(_AXIS_TITLES.get(axis, axis.replace("_", " ")))
    ax.set_ylabel("test accuracy")
    ax.yaxis.set_major_formatter(_percent)
    _tidy(ax)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=8)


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
        ax.yaxis.set_major_formatter(_percent)
    _tidy(ax)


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
    ax.vlines(stated, *wilson_interval(right, sizes), color=_BLUE, alpha=0.4)
    ax.plot(stated, right, "o-", color=_BLUE, label="groups of test rows")
    ax.set(xlabel="probability given to the predicted class", ylabel="share that is right")
    ax.set(xlim=(0, 1.03), ylim=(0, 1.03))
    ax.xaxis.set_major_formatter(_percent)
    ax.yaxis.set_major_formatter(_percent)
    _tidy(ax)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=9)


def _percent(share: float, position: float) -> str:
    return f"{100 * share:g}%"


def _tidy(ax: Axes) -> None:
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)


def weight_images(model: keras.Model) -> np.ndarray:
    """The weights of a factory's model on images, as one picture in [0, 1] for each score.

    0.5 is a weight of zero. Each picture is stretched to its own 99th percentile.
    """
    weights = models.head_of(model).kernel.numpy().T
    if weights.shape[1] != math.prod(model.input_shape[1:]):
        raise ValueError(
            "`model` must have one weight for each pixel, so it can't have other features. "
            f"Received: {weights.shape[1]:,} weights a score for rows of {model.input_shape[1:]}."
        )
    if len(weights) > 2:
        weights = weights - weights.mean(axis=0)  # A weight that all classes share favours none.
    limit = np.quantile(np.abs(weights), 0.99, axis=1, keepdims=True)
    pictures = np.clip(0.5 + 0.5 * weights / np.where(limit > 0, limit, 1), 0, 1)
    return pictures.reshape(-1, *model.input_shape[1:])
