"""What a comparison found, the rule that picks its winner, and its table and verdict in words."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import keras
import pandas as pd

from tflogreg import datasets
from tflogreg.experiments.options import MODEL_TITLES
from tflogreg.experiments.results.scores import wilson_interval

HEADER = (
    *("model", "held-out accuracy", "held-out log loss", "test accuracy"),
    *("test balanced accuracy", "test log loss", "regularisation", "seconds"),
)
BASELINE = "always the commonest class"
_FEW_HELD_ROWS = 30


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` found.

    Attributes:
        table: the rows of results.csv, one for each model.
        paths: the rows of paths.csv, with the held-out scores of every regularisation tried.
        models: each compiled model by name, calibrated and as the table scores it. They take
            raw rows.
        data: the data set.
        feature_seconds: the time of the work that all the models share.
        winner: the name of the best model.
        baseline: the scores of always guessing the commonest class, under the table's column names.
        held_rows: how many training rows were held out to make the choices, in all the folds.
        notes: sentences on any models that were left out.
        folds: the number of folds, which is 1 for a single split.
        refitted: whether best.keras was fitted again, on the training and test rows together.
    """

    table: pd.DataFrame
    paths: pd.DataFrame
    models: dict[str, keras.Model]
    data: datasets.Data
    feature_seconds: float
    winner: str
    baseline: dict[str, float]
    held_rows: int
    notes: tuple[str, ...]
    folds: int = 1
    refitted: bool = False

    def summary(self) -> str:
        """The table and the verdict, as the command prints them."""
        # The part that a measure comes from goes on a line of its own, to keep the columns narrow.
        split = [name.split(" ", 1) if " " in name else ["", name] for name in HEADER]
        lines = [[part for part, _ in split], [name for _, name in split], *rows(self)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        table = [
            "  ".join(
                [name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]
            ).rstrip()
            for name, *cells in lines
        ]
        first, *others = verdict(self)
        wrapped = textwrap.wrap(" ".join(others), 100, break_on_hyphens=False)
        return "\n".join([*table, "", first, *wrapped])


def ranked_finalists(table: pd.DataFrame, held_rows: int) -> list[str]:
    """The models within the sampling margin of the most accurate on the held-out rows.

    They are ranked by held-out log loss and then by accuracy, so the first is the winner.
    Models with no log loss, as older result folders have, come last.
    """
    highest = table["val_accuracy"].max()
    close = table[table["val_accuracy"] >= wilson_interval(highest, held_rows)[0]]
    # Rounding makes equal models tie, as those for two classes do, so that the first one wins.
    close = close.round({"val_log_loss": 9})
    ranked = close.sort_values(["val_log_loss", "val_accuracy"], ascending=[True, False])
    return ranked["model"].tolist()


def rows(result: Comparison) -> list[list[str]]:
    """The cells under `HEADER`: a row for each model, and then one for the baseline."""
    cells = []
    for row in result.table.to_dict("records"):
        strength = (
            f"shrinkage {row['shrinkage']:g}" if math.isnan(row["l2"]) else f"L2 {row['l2']:g}"
        )
        cells.append([title(row["model"]), *_measures(row), strength, f"{row['seconds']:.1f}"])
    return [*cells, [BASELINE, *_measures(result.baseline), "-", "-"]]


def title(name: str) -> str:
    """A model's full name, with its short one unless that is part of it."""
    return MODEL_TITLES[name] + ("" if name in MODEL_TITLES[name] else f" ({name})")


def verdict(result: Comparison) -> list[str]:
    """The sentence that names the winner, then the reason, and then any cautions."""
    table, held = result.table.set_index("model"), result.held_rows
    winner, finalists = table.loc[result.winner], ranked_finalists(result.table, held)
    sentences = [
        f"The winner is {title(result.winner)}, with a test accuracy of "
        f"{winner['test_accuracy']:.1%}."
    ]
    highest = table["val_accuracy"].max()
    margin = 100 * (highest - wilson_interval(highest, held)[0])
    judges = f"the {held:,} held-out rows"
    if result.folds > 1:
        judges = f"the {held:,} rows of a {result.folds}-fold cross-validation"
    if len(table) == 1:
        sentences.append("It is the only model that was fitted.")
    elif len(finalists) == 1:
        sentences.append(
            f"On {judges}, it is more accurate than the others by more than the sampling margin of "
            f"{margin:.1f} points."
        )
    else:
        sentences.append(
            f"On {judges}, {len(finalists)} models are within the sampling margin ({margin:.1f} "
            "points) of the most accurate. Of those, it has the lowest log loss."
        )
    if winner["test_accuracy"] < table["test_accuracy"].max():
        sentences.append("The test rows decide nothing, so it need not top the test columns.")
    if result.refitted:
        sentences.append(
            "After it was scored, the winner was refitted on all "
            f"{len(result.data.y_train) + len(result.data.y_test):,} rows, the test rows included, "
            "and saved as best.keras. To score that model, use new data."
        )
    if held < _FEW_HELD_ROWS:
        sentences.append("With so few held-out rows, the choices are rough. More data would help.")
    if unconverged := table.index[~table["converged"]].tolist():
        sentences.append(f"These fits didn't reach the optimum: {', '.join(unconverged)}.")
    return [*sentences, *result.notes]


def _measures(row: dict[str, Any]) -> list[str]:
    return [
        f"{row['val_accuracy']:.1%}",
        f"{row['val_log_loss']:.3f}",
        f"{row['test_accuracy']:.1%}",
        f"{row['test_balanced_accuracy']:.1%}",
        f"{row['test_log_loss']:.3f}",
    ]
