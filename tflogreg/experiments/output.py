"""Result folders: written whole or not at all, and never over other files."""

import json
import os
import platform
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from tflogreg.datasets import Data

FORMAT_VERSION = 1
SETTINGS = "settings.json"
RESULTS = "results.csv"
_PACKAGES = ("tflogreg", "tensorflow", "keras", "numpy", "scipy", "scikit-learn", "tensorboard")


@contextmanager
def result_folder(
    out: str | os.PathLike[str] | None, names: Collection[str], overwrite: bool
) -> Iterator[Path | None]:
    """A hidden folder to write `names` in. They move to `out` if the block ends well.

    Entering fails at once if they couldn't be saved, before any time goes into training.
    With no `out` there is no folder.
    """
    if out is None:
        yield None
        return
    out = Path(out).expanduser()
    if out.exists() and not out.is_dir():
        raise FileExistsError(f"The output must be a folder. Received: the file {out}.")
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        _replaceable(out, names, overwrite)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=out) as work:
            new, old = Path(work, "new"), Path(work, "old")
            new.mkdir()
            old.mkdir()
            yield new
            # Checked again, since another run may have finished in the meantime.
            moves = [(out / name, old / name) for name in _replaceable(out, names, overwrite)]
            _move_all(moves + [(new / name, out / name) for name in names])
    except BaseException:
        for folder in created:
            with suppress(OSError):
                folder.rmdir()
        raise


def write_settings(folder: Path, command: str, data: Data, **settings: Any) -> None:
    """Record how the files in `folder` were made. Call it last: it lists them."""
    versions = {"python": platform.python_version()}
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
        **settings,
        "versions": versions,
        "files": sorted([*os.listdir(folder), SETTINGS]),
    }
    (folder / SETTINGS).write_text(json.dumps(record, indent=2) + "\n")


def _replaceable(out: Path, names: Collection[str], overwrite: bool) -> set[str]:
    """The earlier results in `out`. Only files that its settings list are ever replaced."""
    earlier: set[str] = set()
    with suppress(OSError, ValueError, KeyError, TypeError):
        settings = json.loads((out / SETTINGS).read_bytes())
        if settings["format"] == "tflogreg":
            earlier = set(settings["files"]) & set(os.listdir(out))
    if foreign := [name for name in names if name not in earlier and os.path.lexists(out / name)]:
        raise FileExistsError(
            f"{out} already holds {', '.join(foreign)}. Choose another folder, or move that away."
        )
    if earlier and not overwrite:
        raise FileExistsError(
            f"{out} already holds results. Choose another folder, or replace them with "
            "--overwrite (`overwrite=True` in Python)."
        )
    return earlier


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """Make every move or, if one fails or is interrupted, none."""
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(begun):
            if os.path.lexists(target) and not os.path.lexists(source):
                target.rename(source)
        raise
