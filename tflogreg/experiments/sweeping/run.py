"""The sweep: train a grid, choose on held-out rows, and save what it found."""

import os
from dataclasses import dataclass

import keras
import pandas as pd

from tflogreg import datasets
from tflogreg.datasets.sizing import ImageSize, checked_size
from tflogreg.datasets.sources import LabelsFile, Request
from tflogreg.experiments import options
from tflogreg.experiments.features.extraction import extract
from tflogreg.experiments.results import layout, writing
from tflogreg.experiments.sweeping import logs, report
from tflogreg.experiments.sweeping.grid import FEATURE_NORMALIZATIONS, Grid
from tflogreg.experiments.sweeping.training import train_grid
from tflogreg.kernels import backend


@dataclass(frozen=True, eq=False)
class SweepResult:
    """What `sweep` found.

    Attributes:
        table: the rows of results.csv, one for each run, best first.
        model: the compiled model of the first row. It takes raw rows.
        data: the data set.
    """

    table: pd.DataFrame
    model: keras.Model
    data: datasets.Data


def sweep(
    data: datasets.Source,
    grid: Grid | None = None,
    *,
    features: options.FeatureChoice = "pixels",
    image_size: ImageSize = None,
    labels: LabelsFile = None,
    skip_unreadable: bool = False,
    out: writing.Destination | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> SweepResult:
    """Train a logistic regression for every run of `grid`.

    A seeded tenth of the training rows is held out. The best run has the highest accuracy on
    those rows, and ties go to the lower loss. The test rows decide nothing.

    Args:
        data: a `Data`, or whatever `datasets.load` takes.
        grid: the settings to try. The default is the 80 runs of `Grid()`, with `"standardize"` in
            place of `"rescale"` if the features aren't pixels.
        features: as for `compare`. They are computed once, for all the runs.
        image_size: the side, or the (height, width), to scale and centre-crop images to.
        labels, skip_unreadable: as for `datasets.load`.
        out: a folder for results.csv, best.keras, report.html, settings.json and tensorboard/.
        overwrite: whether to replace earlier results in `out`.
        progress: whether to show progress bars.

    >>> grid = Grid(normalize="rescale", optimizer="adam", learning_rate=0.05, l2=[0, 1])
    >>> result = sweep("digits", grid, progress=False)
    >>> len(result.table), float(result.table.l2[0])
    (8, 0.0)
    """
    backend.require_tensorflow("`sweep`")
    if grid is None:
        is_pixels = options.feature_kind(features) == "pixels"
        grid = Grid() if is_pixels else Grid(normalize=FEATURE_NORMALIZATIONS)
    if not isinstance(grid, Grid):
        raise TypeError(f"`grid` must be a `Grid`; give a folder as `out=`. Received: {grid!r}.")
    names = (layout.RESULTS, layout.BEST_MODEL, layout.REPORT, layout.LOGS, layout.SETTINGS)
    request = Request(data, labels, skip_unreadable)
    writing.check_not_input(out, [features, labels])
    with writing.result_folder(out, [*names, layout.FEATURES], overwrite) as folder:
        extraction = extract(request, features, image_size, grid.seed, progress, out, folder)
        table, best = train_grid(extraction.features, grid, progress)
        model = best.model(extraction.data, extraction.preprocessing)
        if folder is not None:
            # The report's predictions come from the features, which aren't computed a second time.
            on_features = best.model(extraction.features, [])
            name = os.fspath(features) if extraction.preprocessing else "pixels"
            page = report.render(table, on_features, extraction.features, name)
            (folder / layout.REPORT).write_bytes(page)
            table.to_csv(folder / layout.RESULTS, index=False)
            model.save(folder / layout.BEST_MODEL)
            logs.write_logs(table, folder / layout.LOGS)
            given = {"features": name, "image_size": checked_size(image_size)} | request.settings()
            layout.write_settings(folder, "sweep", extraction.data, grid=grid.get_config(), **given)
    return SweepResult(table, model, extraction.data)
