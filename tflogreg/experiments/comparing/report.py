"""The report of a comparison: the scores, how the winner does, suspect labels, and the paths."""

from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from tflogreg.datasets import Data
from tflogreg.experiments.comparing import comparison, figures
from tflogreg.experiments.comparing.comparison import Comparison
from tflogreg.experiments.results import gallery, layout, page, reliability
from tflogreg.families import logistic_family

_MOST_SUSPECTS = 20


def render(result: Comparison, scores: np.ndarray, suspects: pd.DataFrame, features: str) -> bytes:
    """The page for a comparison, given the winner's scores on the test rows and its suspects."""
    data, family = result.data, logistic_family(result.data.num_classes)
    predicted, confidence = family.classes(scores), family.probabilities(scores).max(axis=1)
    winner = f"the calibrated {comparison.title(result.winner)}"
    return page.document(
        f"Linear classifiers on {data.name}",
        [
            *_overview(result),
            *page.confusion(data, predicted),
            *gallery.mistakes(data, predicted, confidence, confidence),
            *reliability.section(winner, confidence, predicted == data.y_test),
            *_suspects(data, suspects),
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
        "much as common ones. Log loss measures the probabilities, and lower is better. Each "
        "model is calibrated on its held-out scores. The winner is saved as best.keras.",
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

    scoring = "scored on a held-out tenth of the training rows"
    if result.folds > 1:
        scoring = f"scored by {result.folds}-fold cross-validation on the training rows"
    yield "<h2>How the regularisation was chosen</h2>"
    yield page.paragraph(
        f"Each model was fitted along a path from strong regularisation to weak, and {scoring}. "
        "The figure shows the fits before calibration. The ring marks the step with the lowest "
        "held-out log loss or, for a fit with no probabilities, the lowest value of its own loss. "
        "That step was then fitted again on all the training rows."
    )
    yield page.plot(draw, "The regularisation paths", (10, 1 + 2.4 * len(columns)))


def _suspects(data: Data, suspects: pd.DataFrame) -> Iterable[str]:
    judged = suspects.dropna()
    doubted = judged[judged["class"] != judged["predicted"]]
    yield "<h2>Which labels may be wrong?</h2>"
    yield page.paragraph(
        f"The winner judged {len(judged):,} training and test rows, each by a fit that hadn't seen "
        f"it, and disagrees with the labels of {len(doubted):,}. {layout.SUSPECTS} lists every "
        "row, from the least likely label to the most likely. A row near the top may be "
        "mislabelled, or only hard."
    )
    if data.image_shape and len(doubted):
        items = [
            (row, file, f"Labelled “{name}”, but looks like “{predicted}” ({probability:.0%})")
            for row, file, name, predicted, probability in doubted[:_MOST_SUSPECTS].itertuples()
        ]
        yield from gallery.pictures(data, items)
