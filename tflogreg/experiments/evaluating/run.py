"""Scoring a saved model on labelled data, whose classes are matched with the model's by name."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tflogreg import datasets
from tflogreg.datasets.data import ArrayOrImages
from tflogreg.datasets.image_set import ImageSet
from tflogreg.datasets.labelled_rows import LabelledRows, open_labelled
from tflogreg.datasets.sources import LabelsFile, Request
from tflogreg.experiments.evaluating import report
from tflogreg.experiments.evaluating.evaluation import Evaluation, listed
from tflogreg.experiments.predicting.input_files import Location, check_model
from tflogreg.experiments.predicting.saved_model import SavedModel, open_model
from tflogreg.experiments.predicting.scorer import Scorer
from tflogreg.experiments.progress import progress_bar
from tflogreg.experiments.results import layout, writing
from tflogreg.experiments.results.scores import measure
from tflogreg.matrices import slices


def evaluate(
    model: Location,
    data: datasets.Source,
    *,
    labels: LabelsFile = None,
    skip_unreadable: bool = False,
    out: writing.Destination | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Score a saved model on the test part of `data` or, if it has none, on all of it.

    Classes are matched by name, so the data may have only some of the model's. The rows of a class
    that the model lacks are left out of the scores, and the summary says so.

    Args:
        model: a folder that `sweep` or `compare` wrote, or one of its .keras files.
        data: a `Data`, or whatever `datasets.load` takes. Images are read as they were for
            training, a batch at a time.
        labels, skip_unreadable: as for `datasets.load`.
        out: a folder for results.csv, report.html and settings.json.
        overwrite: whether to replace earlier results in `out`.
        progress: whether to show a progress bar.
    """
    check_model(model)
    writing.check_not_input(out, [model, labels])
    files = (layout.RESULTS, layout.REPORT, layout.SETTINGS)
    with writing.result_folder(out, files, overwrite) as folder:
        opened = open_model(Path(model).expanduser())
        scorer = Scorer(opened)
        request = Request(data, labels, skip_unreadable)
        rows = open_labelled(request, opened.class_names)
        scored = _as_test_set(rows, opened, scorer)
        scores = _scores(scorer, scored.x_test, progress)
        known = len(opened.class_names)
        is_known = scored.y_test < known
        measures = measure("test", scorer.family, scores[is_known], scored.y_test[is_known])
        result = Evaluation(
            opened.path,
            pd.DataFrame([{"test_rows": int(is_known.sum()), **measures}]),
            scored,
            scorer.family.classes(scores),
            scored.class_names[known:],
        )
        if folder is not None:
            result.table.to_csv(folder / layout.RESULTS, index=False)
            (folder / layout.REPORT).write_bytes(report.render(result, scorer.family, scores))
            layout.write_settings(
                folder,
                "evaluate",
                scored,
                model=os.fspath(opened.path),
                unknown_classes=result.unknown_classes,
                **request.settings(),
            )
    return result


def _as_test_set(rows: LabelledRows, opened: SavedModel, scorer: Scorer) -> datasets.Data:
    """The rows as the test part of a data set whose classes start with the model's."""
    matches = _matches(sorted(set(rows.labels)), opened.class_names)
    if set(matches.values()).isdisjoint(opened.class_names):
        raise ValueError(
            f"The data must have some of the classes of {opened.path}, which are "
            f"{listed(opened.class_names)}. Received: {listed(list(matches))}. "
            + " ".join(["Give them the model's names.", *opened.notes])
        )
    unknown = sorted(set(matches.values()).difference(opened.class_names))
    names = (*opened.class_names, *unknown)
    indices = {name: index for index, name in enumerate(names)}
    y = np.array([indices[matches[label]] for label in rows.labels], np.int32)
    notes = [
        f"{old!r} is taken as the model's {new!r}." for old, new in matches.items() if old != new
    ]

    given = rows.rows
    x: ArrayOrImages
    if isinstance(given, np.ndarray):
        x, image_format = given, None
    else:
        image_format = scorer.image_format()
        x = ImageSet(given, image_format)
    return datasets.Data(
        rows.name,
        x[:0],
        y[:0],
        x,
        y,
        names,
        (*opened.notes, *rows.notes, *notes),
        image_format,
        tuple(source for source in given if isinstance(source, str)) if image_format else (),
    )


def _matches(labels: Sequence[str], class_names: Sequence[str]) -> dict[str, str]:
    """The model's name for each label, or else the label itself.

    A label may have another letter case, unless that tells two of the classes or labels apart.
    """

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    spellings = defaultdict(list)
    for name in class_names:
        spellings[folded(name)].append(name)
    counts = Counter(map(folded, labels))
    return {
        label: spellings[key][0] if len(spellings[key]) == counts[key] == 1 else label
        for label, key in zip(labels, map(folded, labels), strict=True)
    }


def _scores(scorer: Scorer, x: ArrayOrImages, progress: bool) -> np.ndarray:
    scores = np.empty((len(x), scorer.family.num_scores))
    with progress_bar(progress, desc="Scoring", total=len(x), unit=" rows") as bar:
        for rows in slices(len(x), scorer.batch_size):
            scores[rows] = scorer.scores(scorer.shaped(x[rows]))
            bar.update(len(scores[rows]))
    if len(bad := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
        raise ValueError(
            f"The model's scores must be finite. Received: NaN or infinity for {len(bad):,} "
            f"row(s), from row {bad[0]}. Check that they are on the scale of the training rows."
        )
    return scores
