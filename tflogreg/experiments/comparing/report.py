"""The report of a comparison: the scores, the paths, and how the winner does on the test rows."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np

from tflogreg import models
from tflogreg.datasets import Data, images
from tflogreg.experiments.comparing import comparison, figures
from tflogreg.experiments.comparing.comparison import Comparison
from tflogreg.experiments.results import page

_MOST_MISTAKES = 10
_PICTURE_SIDE = 160


def render(result: Comparison, test_scores: dict[str, np.ndarray], features: str) -> bytes:
    """The page for a comparison, given each model's scores on the test rows."""
    data, scores = result.data, test_scores[result.winner]
    family = models.head_of(result.models[result.winner]).family
    predicted = family.classes(scores)
    confidence = family.probabilities(scores).max(axis=1) if family.has_probabilities else None
    # With no probabilities, the most confident mistakes are those with the highest loss.
    certainty = family.value(data.y_test, scores) if confidence is None else confidence
    return page.document(
        f"Linear classifiers on {data.name}",
        [
            *_overview(result),
            *page.confusion(data, predicted),
            *_mistakes(data, predicted, confidence, certainty),
            *_calibration(result, test_scores),
            *_paths(result),
            "<h2>Data</h2>",
            page.paragraph(*page.data_sentences(data, features)),
        ],
    )


def _overview(result: Comparison) -> Iterable[str]:
    first, *others = comparison.verdict(result)
    yield page.paragraph(first, kind="lead")
    yield page.paragraph(*others)
    header = "".join(
        f"<th>{'<br>'.join(name.replace('log ', 'log&nbsp;').split())}</th>"
        for name in comparison.HEADER
    )
    yield f'<div class="wide"><table class="scores"><tr>{header}</tr>'
    kinds = ["winner" if is_winner else "" for is_winner in result.table["winner"]]
    for kind, cells in zip([*kinds, "baseline"], comparison.rows(result), strict=True):
        yield f'<tr class="{kind}">{"".join(f"<td>{escape(cell)}</td>" for cell in cells)}</tr>'
    yield "</table></div>"
    yield page.paragraph(
        "Balanced accuracy is the mean of the accuracies on each class, so rare classes count as "
        "much as common ones. Log loss measures the probabilities, and lower is better. A dash "
        "marks a model that gives none. The winner is saved as best.keras.",
        kind="note",
    )


def _paths(result: Comparison) -> Iterable[str]:
    paths = result.paths
    groups = [group for _, group in paths.groupby(paths["l2"].isna())]
    columns = {"val_log_loss": "held-out log loss", "val_accuracy": "held-out accuracy"}
    columns = {column: title for column, title in columns.items() if paths[column].notna().any()}

    def draw(figure: Any) -> None:
        grid = figure.subplots(len(columns), len(groups), sharex="col", squeeze=False)
        for axes, (column, title) in zip(grid, columns.items(), strict=True):
            for ax, group in zip(axes, groups, strict=True):
                figures.plot_paths(group, result.table, column, ax)
            axes[0].set_ylabel(title)
        for ax in grid[:-1].flat:
            ax.set_xlabel("")
        lines = [line for ax in grid[-1] for line in ax.get_lines()]
        figure.legend(handles=lines, loc="outside upper center", ncols=3, frameon=False, fontsize=9)

    yield "<h2>How the regularisation was chosen</h2>"
    yield page.paragraph(
        "Each model was fitted along a path from strong regularisation to weak, and scored on a "
        "held-out tenth of the training rows. The ring marks the step with the lowest held-out "
        "log loss or, for a model with no probabilities, the lowest value of its own loss. That "
        "step was then fitted again on all the training rows."
    )
    yield page.plot(draw, "The regularisation paths", (10, 1 + 2.4 * len(columns)))


def _calibration(result: Comparison, test_scores: dict[str, np.ndarray]) -> Iterable[str]:
    """The section for the winner or, if it has no probabilities, for the model with the best."""
    yield "<h2>Can the probabilities be trusted?</h2>"
    log_losses = result.table.set_index("model")["val_log_loss"].dropna()
    if log_losses.empty:
        yield page.paragraph("These models give no probabilities. Softmax regression does.")
        return
    name = result.winner if result.winner in log_losses else log_losses.idxmin()
    if name != result.winner:
        yield page.paragraph("The winner gives none, so this is the model with the best ones.")
    family = models.head_of(result.models[name]).family
    confidence = family.probabilities(test_scores[name]).max(axis=1)
    is_right = family.classes(test_scores[name]) == result.data.y_test
    stated, right = confidence.mean(), is_right.mean()
    margin = 1.96 * np.sqrt(np.sum(confidence * (1 - confidence))) / len(confidence)
    answer = "On average, yes. They agree with the model's accuracy."
    if abs(stated - right) > margin:
        answer = f"The model is {'over' if stated > right else 'under'}confident."
    text = page.paragraph(
        f"On the test rows, {comparison.title(name)} gives its answers a mean probability "
        f"of {stated:.1%}, and {right:.1%} of them are right."
    ) + page.paragraph(
        "Each point is a group of test rows with similar probabilities, and its bar is a 95% "
        "interval. Points below the dashed line are overconfident.",
        kind="note",
    )
    picture = page.plot(
        lambda figure: figures.plot_calibration(confidence, is_right, figure.subplots()),
        "Calibration plot",
    )
    yield f'<div class="question"><div><p><strong>{answer}</strong></p>{text}</div>{picture}</div>'


def _mistakes(
    data: Data, predicted: np.ndarray, confidence: np.ndarray | None, certainty: np.ndarray
) -> Iterable[str]:
    wrong = np.flatnonzero(predicted != data.y_test)
    if data.image_shape is None or not len(wrong):
        return
    yield "<h2>The most confident mistakes</h2>"
    yield page.paragraph(
        "These are the test images that the best model gets wrong most firmly. They are the first "
        "place to look for wrong labels."
    )
    top = os.path.commonpath([*map(os.path.dirname, data.test_files)] or ["."])
    yield '<div class="pictures">'
    for row in wrong[np.argsort(-certainty[wrong], kind="stable")[:_MOST_MISTAKES]]:
        true, guess = (data.class_names[labels[row]] for labels in (data.y_test, predicted))
        probability = "" if confidence is None else f" ({confidence[row]:.0%})"
        name = os.path.relpath(data.test_files[row], top) if data.test_files else f"test row {row}"
        picture = page.picture(_picture(data, row), name, _PICTURE_SIDE)
        yield (
            f"<figure>{picture}<figcaption>“{escape(true)}” taken for “{escape(guess)}”"
            f"{probability}<br><small>{escape(name)}</small></figcaption></figure>"
        )
    yield "</div>"


def _picture(data: Data, row: int) -> np.ndarray:
    """A test image with values from 0 to 1. One from a file is read again at a viewable size."""
    if data.test_files and data.image_format:
        height, width = data.input_shape[:2]
        scale = _PICTURE_SIDE / max(height, width)
        height, width = max(1, round(height * scale)), max(1, round(width * scale))
        with contextlib.suppress(images.UnreadableImage):  # It may have been moved since.
            larger = dataclasses.replace(data.image_format, height=height, width=width)
            return images.decode(data.test_files[row], larger) / 255
    pixels = data.x_test[row].reshape(data.image_shape or ())[..., :3].astype(np.float64)
    if data.has_byte_images:
        return pixels / 255
    return (pixels - pixels.min()) / (np.ptp(pixels) or 1)
