"""The figures of a sweep's report."""

import math
from typing import TYPE_CHECKING

import keras
import numpy as np
import pandas as pd

from tflogreg import models
from tflogreg.experiments.results import page
from tflogreg.experiments.sweeping import effects

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
    ax.errorbar(best["x"], best["test"], spread, color=page.BLUE, capsize=3)
    for is_improving, points in best.groupby("improving"):
        ax.scatter(
            points["x"],
            points["test"],
            s=45,
            facecolor="white" if is_improving else page.BLUE,
            edgecolor=page.BLUE,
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
    ax.yaxis.set_major_formatter(page.percent)
    page.tidy(ax)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=8)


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
