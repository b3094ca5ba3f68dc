"""What an evaluation found, and its scores in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tflogreg.datasets import Data
from tflogreg.datasets.data import shortened
from tflogreg.experiments.results.scores import wilson_interval


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` found.

    Attributes:
        model_file: the .keras file that was scored.
        table: the one row of results.csv. Its scores are those of the rows in the model's classes.
        data: the data, all of it as test rows. Its classes are the model's, in the model's order,
            and then `unknown_classes`.
        predicted: the predicted class of each row, as an index into `data.class_names`.
        unknown_classes: the data's classes that the model lacks.
    """

    model_file: Path
    table: pd.DataFrame
    data: Data
    predicted: np.ndarray
    unknown_classes: tuple[str, ...]

    def summary(self) -> str:
        """The scores and what they leave out, a sentence to a line, as the command prints them."""
        (row,) = self.table.to_dict("records")
        rows, accuracy, y = row["test_rows"], row["test_accuracy"], self.data.y_test
        low, high = wilson_interval(accuracy, rows)
        known = self.data.num_classes - len(self.unknown_classes)
        sentences = [
            f"The accuracy on {rows:,} row(s) is {accuracy:.1%}.",
            f"Its 95% interval runs from {max(low, 0):.1%} to {high:.1%}, and always guessing the "
            f"commonest class would give {np.bincount(y[y < known]).max() / rows:.1%}.",
            f"The balanced accuracy is {row['test_balanced_accuracy']:.1%}.",
            "The model gives no probabilities."
            if math.isnan(row["test_log_loss"])
            else f"The log loss is {row['test_log_loss']:.3f}.",
        ]
        if self.unknown_classes:
            sentences += [
                f"The model lacks {len(self.unknown_classes):,} class(es), so the scores leave out "
                f"their {len(y) - rows:,} row(s): {listed(self.unknown_classes)}.",
                f"If those count as mistakes, the accuracy is {np.mean(self.predicted == y):.1%}.",
            ]
        return "\n".join(sentences)


def listed(names: Sequence[str]) -> str:
    return shortened([repr(name) for name in names])
