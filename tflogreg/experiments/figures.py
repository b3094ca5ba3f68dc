"""Pictures of a sweep. Matplotlib is imported on first use, and pyplot never."""

from typing import TYPE_CHECKING

import keras
import numpy as np
import pandas as pd

from tflogreg import models
from tflogreg.experiments import effects

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STYLES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))
_AXIS_TITLES = {"normalize": "normalisation", "l1": "L1", "l2": "L2"}
_MOST_TICKS = 10


def plot_effect(table: pd.DataFrame, axis: str, ax: "Axes") -> None:
    """Draw test accuracy against one setting of a sweep's `table` on Matplotlib axes.

    Grey dots are runs. A line follows the configurations that validation picks, for one
    normalisation (its colour) and optimizer (its dashes). Bars are ± one standard deviation.
    """
    values = effects.levels(table, axis)
    place = {value: i for i, value in enumerate(values)}
    jitter = np.random.default_rng(0).uniform(-0.12, 0.12, len(table))
    ax.scatter(table[axis].map(place) + jitter, table["test_accuracy"], s=9, c="0.75", lw=0)

    split = [name for name in ("normalize", "optimizer") if name != axis]
    lines = effects.best_by(table, [*split, axis]).groupby(split)
    for number, (key, line) in enumerate(lines):
        named = dict(zip(split, key, strict=True))
        index = {name: effects.levels(table, name).index(value) for name, value in named.items()}
        line = line.assign(x=line[axis].map(place)).sort_values("x")
        dashes, marker = _STYLES[index.get("optimizer", 0) % len(_STYLES)]
        # Side by side, so that the bars don't hide each other.
        shift = 0.2 * (number - (len(lines) - 1) / 2) / len(lines)
        ax.errorbar(
            line["x"] + shift,
            line["test"],
            line["spread"] if table["seed"].nunique() > 1 else None,
            color=f"C{index['normalize']}" if "normalize" in index else "0.2",
            linestyle=dashes,
            marker=marker,
            markersize=5,
            capsize=3,
            label=", ".join(effects.label(*item) for item in named.items()).replace("$", r"\$"),
        )

    ticks = range(0, len(values), -(-len(values) // _MOST_TICKS))
    names = [values[i] if isinstance(values[i], str) else f"{values[i]:g}" for i in ticks]
    ax.set_xticks(ticks, names, parse_math=False)
    ax.set_xlim(-0.4, len(values) - 0.6)
    ax.set_xlabel(_AXIS_TITLES.get(axis, axis.replace("_", " ")))
    ax.set_ylabel("test accuracy")
    ax.yaxis.set_major_formatter(lambda accuracy, _: f"{100 * accuracy:g}%")
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    ax.spines[["top", "right"]].set_visible(False)
    if len(lines):
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=9)


def weight_images(model: keras.Model) -> np.ndarray:
    """The weights of a factory's model on images, as one picture in [0, 1] for each score.

    0.5 is a weight of zero. Each picture is stretched to its own 99th percentile.
    """
    weights = models.head_of(model).kernel.numpy().T
    if len(weights) > 2:
        weights = weights - weights.mean(axis=0)  # what all classes share favours none
    limit = np.quantile(np.abs(weights), 0.99, axis=1, keepdims=True)
    pictures = np.clip(0.5 + 0.5 * weights / np.where(limit > 0, limit, 1), 0, 1)
    return pictures.reshape(-1, *model.input_shape[1:])
