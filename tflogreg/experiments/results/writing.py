"""Writing results whole or not at all, and never over other files."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tflogreg.experiments.results.layout import LOGS, own_files

_WORK_PREFIX = ".unfinished-"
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
    with work_folder(out) as work:
        yield work
        check_folder(out, names, overwrite)  # Another run may have finished in the meantime.
        swap(work, out, own_files(out), own_files(work))


@contextmanager
def result_file(out: Destination, overwrite: bool) -> Iterator[Path]:
    """A hidden path to write one file at. The file moves to `out` if the block succeeds."""
    out = Path(out).expanduser()
    check_file(out, overwrite)
    out = out.resolve()
    with work_folder(out.parent) as work:
        yield work / out.name
        check_file(out, overwrite)
        _inherit_mode(work / out.name, out)
        os.replace(work / out.name, out)


def check_folder(out: Path, names: Collection[str], overwrite: bool) -> None:
    """Raise unless the files `names` can be written in `out`."""
    if not os.path.lexists(out):
        return
    if not out.is_dir():
        raise FileExistsError(f"The output must be a folder. Received: the file {out}.")
    earlier = own_files(out)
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


def check_not_input(out: Destination | None, inputs: Iterable[Destination | None]) -> None:
    """Raise if writing to `out` would replace an input. A folder stands for its results."""

    def identities(location: Destination | None) -> set[tuple[int, int]]:
        path = Path(os.path.expanduser(location)) if location else None
        if path is None or not os.path.exists(path):
            return set()
        files = [path / file for file in own_files(path)] if path.is_dir() else [path]
        return {(found.st_dev, found.st_ino) for found in map(os.stat, files)}

    if replaced := identities(out):
        for location in inputs:
            if replaced & identities(location):
                raise ValueError(
                    f"The output must not replace an input. Received: the output {out}, and the "
                    f"input {location}. Choose another output."
                )


@contextmanager
def work_folder(out: Path) -> Iterator[Path]:
    """A hidden folder inside `out`. If the block fails, any folders made for it are removed."""
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_WORK_PREFIX, dir=out) as work:
            yield Path(work)
    finally:
        _remove_if_empty(created)


def swap(work: Path, out: Path, earlier: list[Path], new: list[Path]) -> None:
    """Replace the `earlier` files in `out` by the `new` ones in `work`, or change nothing.

    Each list ends with the file that describes the others. The old one leaves first and the new one
    arrives last, so a mixture of two runs is never taken for a result.
    """
    for file in new:
        _inherit_mode(work / file, out / file)
    # This is outside `work`, so that the earlier results survive even if they can't be moved back.
    aside = Path(tempfile.mkdtemp(prefix=_WORK_PREFIX, dir=out))
    moves = [(out / file, aside / file) for file in reversed(earlier)]
    moves += [(work / file, out / file) for file in new]
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            target.parent.mkdir(parents=True, exist_ok=True)
            os.replace(source, target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                os.replace(target, source)
        shutil.rmtree(aside)
        raise
    else:
        shutil.rmtree(aside)
    finally:
        _remove_if_empty(out / folder for file in earlier + new for folder in file.parents[:-1])


def _inherit_mode(new: Path, replaced: Path) -> None:
    if replaced.exists():
        shutil.copymode(replaced, new)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
