"""NumPy's .npz and .npy files. Nothing in them is ever unpickled."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tflogreg import memory
from tflogreg.datasets.arrays import checked_part
from tflogreg.datasets.data import Data, from_arrays

_TRAIN_SUFFIXES = ("_train", "")
_TEST_SUFFIXES = ("_test", "_val", "_valid", "_validation")


def load_npz(path: Path) -> Data:
    """Read the training arrays, and any test arrays. Their names may be in any letter case."""
    with _archive(path) as archive:
        members = _members(archive)
        train, test = _pair(members, _TRAIN_SUFFIXES), _pair(members, _TEST_SUFFIXES)
        keys = (train or ["x_train", "y_train"]) + test
        _require(path, members, keys)
        values = _read(archive, [members[key] for key in keys])
    notes = []
    if test and test[0] != "x_test":
        notes.append(f"{test[0]} and {test[1]} serve as the test set.")
    if unused := [key for key in members if key not in keys and key.startswith(("x_", "y_"))]:
        notes.append(f"These arrays aren't used: {', '.join(unused)}.")
    return from_arrays(*values, name=path.name, notes=notes)


def labelled_rows(path: Path) -> tuple[np.ndarray, np.ndarray, str]:
    """The test rows and labels or, without any, the training ones. The note says which they are."""
    with _archive(path) as archive:
        members = _members(archive)
        keys = _pair(members, _TEST_SUFFIXES) or _pair(members, _TRAIN_SUFFIXES) or ["x", "y"]
        _require(path, members, keys)
        x, y = checked_part("test", *_read(archive, [members[key] for key in keys]))
    return x, y, f"The arrays {keys[0]} and {keys[1]} are scored."


def rows_to_label(path: Path) -> np.ndarray:
    """The array of an .npy file. Of an .npz file, it is `x`, else `x_test`, else its only array."""
    if path.suffix.lower() == ".npy":
        with _naming(str(path)):
            return np.lib.format.open_memmap(path, "r")
    with _archive(path) as archive:
        members = _members(archive)
        keys = sorted(members.keys() & {"x", "x_test"})[:1] or list(members)
        if len(keys) != 1:
            raise ValueError(
                f"{path} must hold one array, or one named x or x_test. Received: {keys}."
            )
        return _read(archive, [members[keys[0]]])[0]


def _archive(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise ValueError(f"{path} is not an .npz file, or is damaged: {error}.") from error


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    return {name.lower().removesuffix(".npy"): name for name in archive.namelist()}


def _pair(members: dict[str, str], suffixes: tuple[str, ...]) -> list[str]:
    """The names of the rows and labels, with the first of the suffixes that either of them has."""
    return next(([f"x{s}", f"y{s}"] for s in suffixes if {f"x{s}", f"y{s}"} & set(members)), [])


def _require(path: Path, members: dict[str, str], keys: list[str]) -> None:
    if missing := [key for key in keys if key not in members]:
        raise ValueError(
            f"{path} lacks {', '.join(missing)}. Received: the arrays {list(members)}. "
            "Save it with `np.savez(path, x_train=..., y_train=...)`, and optionally x_test "
            "and y_test."
        )


def _read(archive: zipfile.ZipFile, names: list[str]) -> list[np.ndarray]:
    memory.require(
        sum(archive.getinfo(name).file_size for name in names),
        f"The arrays in {archive.filename}",
        "Save fewer rows or a narrower dtype. `predict` also takes an .npy file of any size.",
    )
    arrays = []
    for name in names:
        with _naming(f"{name} in {archive.filename}"), archive.open(name) as member:
            arrays.append(np.lib.format.read_array(member, allow_pickle=False))
            member.read()  # The checksum is tested at the end, which a damaged shape may not reach.
    return arrays


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError, PermissionError:
        raise
    except Exception as error:  # zipfile, each decompressor and NumPy's parser raise their own.
        raise ValueError(
            f"Can't read {name}, which must be an intact array of numbers or strings ({error}). "
            "Save it again, and convert any Python objects with `astype(float)` or `astype(str)`."
        ) from error
