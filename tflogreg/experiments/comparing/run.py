"""The comparison: fit each classifier, name a winner, and save what it found."""

import dataclasses
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tflogreg import datasets, solvers
from tflogreg.datasets.sizing import ImageSize, checked_size
from tflogreg.datasets.sources import LabelsFile, Request
from tflogreg.experiments import options
from tflogreg.experiments.comparing import report, suspects
from tflogreg.experiments.comparing.classifiers import Classifier
from tflogreg.experiments.comparing.comparison import Comparison, ranked_finalists
from tflogreg.experiments.comparing.folds import Folds
from tflogreg.experiments.comparing.winner import Winner
from tflogreg.experiments.features.extraction import Extraction, extract, scaled
from tflogreg.experiments.progress import progress_bar
from tflogreg.experiments.results import layout, scores, writing

_HAVE_LIMITS = ("ovo", "lda")  # "ovo" limits the number of classes, and "lda" that of features.
_COLUMNS = [
    *("model", "l2", "shrinkage", "val_accuracy", "test_accuracy", "seconds", "converged"),
    *("val_balanced_accuracy", "test_balanced_accuracy", "val_log_loss", "test_log_loss"),
]


def compare(
    data: datasets.Source,
    models: Sequence[str] | None = None,
    *,
    features: options.FeatureChoice = "pixels",
    image_size: ImageSize = None,
    labels: LabelsFile = None,
    skip_unreadable: bool = False,
    seed: int = 0,
    out: writing.Destination | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Comparison:
    """Fit each model exactly, with the regularisation that suits held-out rows, and name a winner.

    Small data is cross-validated, and of large data a tenth of the training rows is held out. Each
    model takes the L2 penalty (or LDA's shrinkage) with the lowest held-out loss, is calibrated on
    its held-out scores, and is then fitted on all the training rows. Of the models within the
    sampling margin of the highest held-out accuracy, the one with the lowest held-out log loss
    wins. The test rows decide nothing.

    If this call splits off the test rows, best.keras is fitted on them too, after it has been
    scored. The test rows of a `Data` are never trained on.

    Args:
        data: a `Data`, or whatever `datasets.load` takes.
        models: any of `"softmax"`, `"ovr"`, `"ovo"`, `"svm"` (one-vs-rest squared hinge) and
            `"lda"`. The default is all those whose limits the data is within.
        features: `"pixels"` for the rows as they are, `"patches"` for `layers.PatchFeatures`, the
            path of a .keras file, or a KerasHub preset such as `"hf://facebook/dinov2-small"`.
        image_size: the side, or the (height, width), to scale and centre-crop images to.
        labels, skip_unreadable: as for `datasets.load`.
        seed: picks the held-out rows and the patches.
        out: a folder for the tables, the report, the models and the list of suspect labels.
        overwrite: whether to replace earlier results in `out`.
        progress: whether to show progress bars.

    >>> bool(compare("digits", ["lda"], progress=False).table.test_accuracy[0] > 0.9)
    True
    """
    names, seed = options.checked_models(models), options.checked_seed(seed)
    files = [layout.RESULTS, layout.PATHS, layout.REPORT, layout.BEST_MODEL, layout.SETTINGS]
    # Each model's file would hold another copy of a backbone.
    has_backbone = options.feature_kind(features) in ("file", "preset")
    to_save = [] if has_backbone and (models is None or len(names) == 1) else names
    files += [layout.SUSPECTS, layout.FEATURES, *(f"{name}.keras" for name in to_save)]
    request = Request(data, labels, skip_unreadable)
    writing.check_not_input(out, [features, labels])
    with writing.result_folder(out, files, overwrite) as folder:
        began = time.perf_counter()
        extraction = extract(request, features, image_size, seed, progress, out, folder)
        result, winner = _compare(extraction, names, models is None, seed, progress, began)
        if folder is not None:
            has_split = not isinstance(data, datasets.Data) and result.data.source_rows is not None
            result = dataclasses.replace(result, refitted=has_split)
            given = {"features": os.fspath(features), "image_size": checked_size(image_size)}
            _save(result, winner, to_save, folder, given | request.settings() | {"seed": seed})
    return result


def _compare(
    extraction: Extraction,
    names: list[str],
    may_leave_out: bool,
    seed: int,
    progress: bool,
    began: float,
) -> tuple[Comparison, Winner]:
    data, y = extraction.data, extraction.data.y_train
    preprocessing, x, x_test = scaled(extraction)
    folds = Folds.for_choosing(x, data, seed)

    chosen, notes = {}, []
    with progress_bar(progress, desc="Fitting", bar_format="{desc}: {n} fits, {elapsed}") as bar:
        # The models with limits go first, so that they refuse before time is spent on the others.
        for name in sorted(names, key=lambda name: name not in _HAVE_LIMITS):
            try:
                candidate = Classifier(name, data.num_classes)
                candidate.choose(folds, bar)
                chosen[name] = candidate
            except (ValueError, MemoryError) as error:
                if not (may_leave_out and name in _HAVE_LIMITS):
                    raise
                notes.append(f"{options.MODEL_TITLES[name].capitalize()} is left out. {error}")
        folds.release()
        design = solvers.Design.from_arrays(x, y)
        candidates = [chosen[name] for name in names if name in chosen]
        rows = [candidate.finish(design, x_test, data.y_test, bar) for candidate in candidates]

    table = pd.DataFrame(rows, columns=_COLUMNS)
    winner = ranked_finalists(table, len(folds.held))[0]
    table["winner"] = table["model"] == winner
    result = Comparison(
        table,
        pd.DataFrame([row for candidate in candidates for row in candidate.path_rows]),
        {
            candidate.name: candidate.model(data, preprocessing, x.dtype.name)
            for candidate in candidates
        },
        data,
        time.perf_counter() - began - table["seconds"].sum(),
        winner,
        scores.measure_baseline("val", y, y[folds.held])
        | scores.measure_baseline("test", y, data.y_test),
        len(folds.held),
        tuple(notes),
        len(folds.parts),
    )
    return result, Winner(chosen[winner], data, preprocessing, folds, x_test)


def _save(
    result: Comparison, winner: Winner, names: list[str], folder: Path, given: dict[str, Any]
) -> None:
    """Write the results, with the winner as best.keras and the models `names` under their own."""
    result.table.to_csv(folder / layout.RESULTS, index=False)
    result.paths.to_csv(folder / layout.PATHS, index=False)
    ranking = winner.suspects(given["seed"])
    suspects.write(ranking, folder / layout.SUSPECTS)
    page = report.render(result, winner.classifier.test_scores, ranking, given["features"])
    (folder / layout.REPORT).write_bytes(page)

    for name, model in result.models.items():
        if name in names:
            model.save(folder / f"{name}.keras")
    if result.refitted:
        winner.refitted().save(folder / layout.BEST_MODEL)
    elif result.winner in names:
        shutil.copyfile(folder / f"{result.winner}.keras", folder / layout.BEST_MODEL)
    else:
        result.models[result.winner].save(folder / layout.BEST_MODEL)
    layout.write_settings(
        folder,
        "compare",
        result.data,
        models=list(result.models),
        winner=result.winner,
        refitted=result.refitted,
        baseline=result.baseline,
        **given,
        folds=result.folds,
        held_out=result.held_rows / len(result.data.y_train),
    )
