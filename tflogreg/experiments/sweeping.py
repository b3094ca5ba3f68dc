"""The sweep: train a grid, choose on held-out rows, and save what it found."""

import os
from dataclasses import dataclass
from pathlib import Path

import keras
import pandas as pd

from tflogreg import datasets
from tflogreg.datasets.data import VALIDATION_FRACTION
from tflogreg.experiments import logs, output, report
from tflogreg.experiments.grid import Grid
from tflogreg.experiments.training import train_grid

BEST_MODEL, REPORT, LOGS = "best.keras", "report.html", "tensorboard"


@dataclass(frozen=True, eq=False)
class SweepResult:
    """What `sweep` found.

    Attributes:
        table: the rows of results.csv, one a run, best first.
        model: the compiled model of the first row.
        data: the data set.
    """

    table: pd.DataFrame
    model: keras.Model
    data: datasets.Data


def sweep(
    data: datasets.Source,
    grid: Grid | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> SweepResult:
    """Train a logistic regression for every run of `grid` (by default the 80 of `Grid()`).

    A seeded tenth of the training rows is held out. The best run has the highest accuracy on
    it, then the lowest loss; the test rows decide nothing.

    Args:
        data: a `Data`, or whatever `datasets.load` takes.
        grid: the settings to try.
        out: a folder for results.csv, best.keras, report.html, settings.json and tensorboard/.
        overwrite: whether to replace earlier results in `out`.
        progress: whether to show a progress bar.

    >>> grid = Grid(normalize="rescale", optimizer="adam", learning_rate=0.05, l2=[0, 1])
    >>> result = sweep("digits", grid, progress=False)
    >>> len(result.table), float(result.table.l2[0])
    (8, 0.0)
    """
    grid = Grid() if grid is None else grid
    if not isinstance(grid, Grid):
        raise TypeError(f"`grid` must be a `Grid`; give a folder as `out=`. Received: {grid!r}.")
    names = (output.RESULTS, BEST_MODEL, REPORT, LOGS, output.SETTINGS)
    with output.result_folder(out, names, overwrite) as folder:
        data = datasets.load(data)
        result = SweepResult(*train_grid(data, grid, progress), data)
        if folder is not None:
            _save(result, grid, folder)
    return result


def _save(result: SweepResult, grid: Grid, folder: Path) -> None:
    result.table.to_csv(folder / output.RESULTS, index=False)
    result.model.save(folder / BEST_MODEL)
    page = report.render(result.table, result.model, result.data)
    (folder / REPORT).write_text(page, encoding="utf-8")
    logs.write_logs(result.table, folder / LOGS)
    output.write_settings(
        folder, "sweep", result.data, grid=grid.get_config(), held_out=VALIDATION_FRACTION
    )
