"""Ranking the rows by how likely their labels are wrong."""

from pathlib import Path

import numpy as np
import pandas as pd

from tflogreg.datasets import Data
from tflogreg.experiments.results.csv_text import TextWriter
from tflogreg.families import logistic_family


def rank(data: Data, rows: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    """All the rows, in rising order of the odds of their label against the likeliest other class.

    `scores` are those of `rows`, from fits that didn't see them. Rows are numbered through the
    training rows and then the test rows. Those with no score come last, with no prediction.
    """
    family, names = logistic_family(data.num_classes), np.array(data.class_names, object)
    y = np.concatenate([data.y_train, data.y_test])
    log_probabilities = family.log_probabilities(scores)
    judged = pd.DataFrame(
        {
            "predicted": names[family.classes(scores)],
            "probability": np.exp(log_probabilities.max(axis=1)),
        },
        index=rows,
        dtype=object,  # pandas's own strings can't hold a name that isn't valid Unicode.
    )
    is_label = y[rows, None] == np.arange(data.num_classes)
    rival = log_probabilities.max(axis=1, where=~is_label, initial=-np.inf)
    log_odds = np.full(len(y), np.inf)
    log_odds[rows] = log_probabilities[is_label] - rival
    table = pd.DataFrame({"file": row_names(data), "class": names[y]}, dtype=object).join(judged)
    return table.iloc[np.argsort(log_odds, kind="stable")]


def row_names(data: Data) -> list[str]:
    """The file of each training row and then each test row, or else its place in the source."""
    if data.train_files:
        return [*data.train_files, *data.test_files]
    if data.source_rows is not None:
        return [f"row {row}" for row in data.source_rows]
    train = [f"row {row}" for row in range(len(data.y_train))]
    return train + [f"test row {row}" for row in range(len(data.y_test))]


def write(suspects: pd.DataFrame, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = TextWriter(stream)
        writer.writerow(list(suspects))
        for file, name, predicted, probability in suspects.itertuples(index=False):
            verdict = ("", "") if pd.isna(probability) else (predicted, f"{probability:.6f}")
            writer.writerow([file, name, *verdict])
