"""Writing results whole or not at all, and never over other files.

New files are written under a hidden work folder, and then swapped in. The work folder's content
always shows how far the swap has come, so the same code undoes it after an error, after Ctrl-C,
and in the next run after a process was killed.
"""

import json
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import tflogreg
from tflogreg.datasets import Data

FORMAT_VERSION = 2
SETTINGS, RESULTS, PATHS = "settings.json", "results.csv", "paths.csv"
BEST_MODEL, REPORT, LOGS = "best.keras", "report.html", "tensorboard"
_PACKAGES = (
    *("tensorflow", "keras", "keras-hub", "numpy", "scipy", "scikit-learn"),
    *("pillow", "tensorboard"),
)
_OWN_LOG = re.compile(r"(run-\d+/)?events\.out\.tfevents\.\d+\.tflogreg")
_WORK_PREFIX = ".unfinished-"
# Inside a work folder: the new files, the earlier ones during the swap, and those after it.
_NEW, _SET_ASIDE, _OLD = "new", "set-aside", "old"
_REPLACE_HINT = "--overwrite (`overwrite=True` in Python)"

type Destination = str | os.PathLike[str]


@contextmanager
def result_folder(
    out: Destination | None, names: Collection[str], overwrite: bool
) -> Iterator[Path | None]:
    """A hidden folder to write the files `names` in. They move to `out` if the block succeeds.

    Entering fails at once if they couldn't be saved, before any time goes into training.
    With no `out`, there is no folder.
    """
    if out is None:
        yield None
        return
    out = Path(out).expanduser()
    check_folder(out, names, overwrite)
    with _work_folder(out) as work:
        yield work / _NEW
        check_folder(out, names, overwrite)  # Another run may have finished in the meantime.
        _swap(out, work)


@contextmanager
def result_file(out: Destination, overwrite: bool) -> Iterator[Path]:
    """A hidden path to write one file at. The file moves to `out` if the block succeeds."""
    out = Path(out).expanduser()
    check_file(out, overwrite)
    out = out.resolve()
    with _work_folder(out.parent) as work:
        yield work / _NEW / out.name
        check_file(out, overwrite)
        os.replace(work / _NEW / out.name, out)


def check_folder(out: Path, names: Collection[str], overwrite: bool) -> None:
    """Clear what killed runs left in `out`, and raise unless `names` can be written there."""
    if not os.path.lexists(out):
        return
    if not out.is_dir():
        raise FileExistsError(f"The output must be a folder. Received: the file {out}.")
    _clear_abandoned(out)
    earlier = _result_files(out)
    taken = [name for name in names if os.path.lexists(out / name) and Path(name) not in earlier]
    # The user's own logs may share a folder with ours.
    if foreign := [name for name in taken if not (name == LOGS and (out / name).is_dir())]:
        raise FileExistsError(
            f"{out} already holds {', '.join(foreign)}. Choose another folder, or move that away."
        )
    if earlier and not overwrite:
        raise FileExistsError(
            f"{out} already holds results. Choose another folder, or replace them with "
            f"{_REPLACE_HINT}."
        )


def check_file(out: Path, overwrite: bool) -> None:
    """Raise unless a file can be written at `out`."""
    if out.exists() and not out.is_file():
        raise FileExistsError(f"The output must be a file. Received: {out}, which is not one.")
    if out.exists() and not overwrite:
        raise FileExistsError(
            f"{out} already exists. Choose another name, or replace it with {_REPLACE_HINT}."
        )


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


def _result_files(folder: Path) -> list[Path]:
    """The files that a run wrote in `folder`, as relative paths, with its settings last."""
    settings = read_settings(folder)
    if settings is None:
        return []
    listed = [name for name in sorted(os.listdir(folder)) if name in settings["files"]]
    files = [Path(name) for name in listed if name != SETTINGS and (folder / name).is_file()]
    if LOGS in listed:
        logs = (path.relative_to(folder / LOGS) for path in _files_under(folder / LOGS))
        files += [LOGS / log for log in logs if _OWN_LOG.fullmatch(log.as_posix())]
    return [*files, Path(SETTINGS)]


def _files_under(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


@contextmanager
def _work_folder(out: Path) -> Iterator[Path]:
    """A hidden folder inside `out`. If the block fails, any folders made for it are removed."""
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    work = None
    try:
        out.mkdir(parents=True, exist_ok=True)
        _clear_abandoned(out)
        work = Path(tempfile.mkdtemp(prefix=f"{_WORK_PREFIX}{os.getpid()}-", dir=out))
        (work / _NEW).mkdir()
        yield work
    finally:
        try:
            _finish(out, work, created)
        except KeyboardInterrupt:
            _finish(out, work, created)
            raise


def _finish(out: Path, work: Path | None, created: list[Path]) -> None:
    if work is not None:
        _discard(out, work)
    for folder in created:
        with suppress(OSError):  # It holds results.
            folder.rmdir()


def _swap(out: Path, work: Path) -> None:
    """Replace the results in `out`. Its settings.json lists every file of ours at each moment."""
    (work / _SET_ASIDE).mkdir()
    _move(_result_files(out), out, work / _SET_ASIDE)
    _move(reversed(_result_files(work / _NEW)), work / _NEW, out)
    (work / _SET_ASIDE).rename(work / _OLD)


def _discard(out: Path, work: Path) -> None:
    """Undo an incomplete swap, and delete the work folder."""
    set_aside = work / _SET_ASIDE
    if set_aside.is_dir():
        if not (work / _NEW / SETTINGS).exists():  # The new files had begun to move in.
            _move(_result_files(out), out, work / _NEW)
        _move([path.relative_to(set_aside) for path in _files_under(set_aside)], set_aside, out)
        shutil.rmtree(set_aside)
    shutil.rmtree(work, ignore_errors=True)


def _move(files: Iterable[Path], source: Path, target: Path) -> None:
    """Move files between folders, and remove the subfolders of `source` that this empties."""
    for file in files:
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        (source / file).rename(target / file)
        with suppress(OSError):
            for parent in file.parents[:-1]:
                (source / parent).rmdir()


def _clear_abandoned(out: Path) -> None:
    for work in out.glob(f"{_WORK_PREFIX}*"):
        with suppress(FileNotFoundError, NotADirectoryError):
            is_ours = not work.is_symlink() and set(os.listdir(work)) <= {_NEW, _SET_ASIDE, _OLD}
            if is_ours and not _is_in_use(work):
                _discard(out, work)


def _is_in_use(work: Path) -> bool:
    """Whether the process that the folder is named after still runs, and is older than it."""
    try:
        owner = psutil.Process(int(work.name.removeprefix(_WORK_PREFIX).partition("-")[0]))
        is_older = owner.create_time() <= work.stat().st_mtime + 2  # File times can be coarse.
        return is_older and owner.status() != psutil.STATUS_ZOMBIE
    except ValueError, OverflowError, psutil.Error:
        return False
