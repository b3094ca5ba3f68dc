"""The section of a report that sets a model's probabilities against its accuracy."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from tflogreg.experiments.results import page
from tflogreg.experiments.results.scores import wilson_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def section(model: str, confidence: np.ndarray, is_right: np.ndarray) -> Iterable[str]:
    """The section on the `model` so called, given each test row's highest probability."""
    stated, right = confidence.mean(), is_right.mean()
    margin = 1.96 * np.sqrt(np.sum(confidence * (1 - confidence))) / len(confidence)
    answer = "On average, yes. They agree with the model's accuracy."
    if abs(stated - right) > margin:
        answer = f"The model is {'over' if stated > right else 'under'}confident."
    text = page.paragraph(
        f"On the test rows, {model} gives its answers a mean probability of {stated:.1%}, and "
        f"{right:.1%} of them are right."
    ) + page.paragraph(
        "Each point is a group of test rows with similar probabilities, and its bar is a 95% "
        "interval. Points below the dashed line are overconfident.",
        kind="note",
    )
    picture = page.plot(
        lambda figure: _plot(confidence, is_right, figure.subplots()), "Calibration plot"
    )
    yield "<h2>Can the probabilities be trusted?</h2>"
    yield f'<div class="question"><div><p><strong>{answer}</strong></p>{text}</div>{picture}</div>'


def _plot(confidence: np.ndarray, is_right: np.ndarray, ax: Axes) -> None:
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
