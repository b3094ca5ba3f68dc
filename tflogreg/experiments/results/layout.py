"""The files of a result folder, and the settings.json that lists them."""

import json
import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import tflogreg
from tflogreg.datasets import Data
from tflogreg.datasets.splits import VALIDATION_FRACTION

FORMAT_VERSION = 3
SETTINGS, RESULTS, PATHS, SUSPECTS = "settings.json", "results.csv", "paths.csv", "suspects.csv"
BEST_MODEL, REPORT, LOGS = "best.keras", "report.html", "tensorboard"
FEATURES = "kept-features.npz"
_PACKAGES = (
    *("tensorflow", "keras", "keras-hub", "numpy", "scipy", "scikit-learn"),
    *("pillow", "tensorboard"),
)
_OWN_LOG = re.compile(r"(run-\d+/)?events\.out\.tfevents\.\d+\.tflogreg")


def write_settings(folder: Path, command: str, data: Data, **settings: Any) -> None:
    """Record how the files in `folder` were made. Call it last, because it lists them."""
    versions = {"python": platform.python_version(), "tflogreg": tflogreg.__version__}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    record = {
        "format": "tflogreg",
        "format_version": FORMAT_VERSION,
        "command": command,
        "data": {
            "name": data.name,
            "input_shape": data.input_shape,
            "class_names": data.class_names,
            "train_rows": len(data.y_train),
            "test_rows": len(data.y_test),
            "notes": data.notes,
        },
        "held_out": VALIDATION_FRACTION,
        **settings,
        "versions": versions,
        "files": sorted([*os.listdir(folder), SETTINGS]),
    }
    (folder / SETTINGS).write_text(json.dumps(record, indent=2) + "\n")


def read_settings(folder: Path) -> dict[str, Any] | None:
    """The settings of a result folder, or None if it isn't one."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        settings = json.loads((folder / SETTINGS).read_bytes())
        if settings["format"] == "tflogreg" and isinstance(settings["files"], list):
            return settings
    return None


def own_files(folder: Path) -> list[Path]:
    """The files that a run wrote in `folder`, as relative paths, with its settings last."""
    settings = read_settings(folder)
    if settings is None:
        return []
    listed = [name for name in sorted(os.listdir(folder)) if name in settings["files"]]
    files = [Path(name) for name in listed if name != SETTINGS and (folder / name).is_file()]
    if LOGS in listed:
        logs = (path.relative_to(folder / LOGS) for path in (folder / LOGS).rglob("*"))
        files += [LOGS / log for log in logs if _OWN_LOG.fullmatch(log.as_posix())]
    return [*files, Path(SETTINGS)]
