"""NumPy's .npz and .npy files. Nothing in them is ever unpickled."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from tflogreg.datasets import memory
from tflogreg.datasets.data import Data, from_arrays

# NumPy parses an array's header as Python text, so damage shows up as any of these.
_HEADER_ERRORS = (ValueError, SyntaxError, TypeError, OverflowError, tokenize.TokenError)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
_TRAIN_SUFFIXES = ("_train", "")
_TEST_SUFFIXES = ("_test", "_val", "_valid", "_validation")


class StoredArray:
    """An array in an open .npy stream. Only its header is read until its values are asked for."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self.name = file, name
        try:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0
                if is_first_version
                else np.lib.format.read_array_header_2_0
            )
            self.shape, self._is_fortran, self.dtype = read_header(file)
            if min(self.shape, default=0) < 0:
                raise ValueError(f"its shape is {self.shape}")
        except _HEADER_ERRORS as error:
            raise ValueError(
                f"Can't read {name}: it is damaged, or is not a NumPy array ({error}). "
                "Save it again."
            ) from error
        if self.dtype.hasobject:
            raise ValueError(
                f"{name} must be an array of numbers or strings. Received: Python objects. "
                "Convert them with `astype(float)` or `astype(str)` before saving."
            )

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        """The whole array."""
        memory.require(self.nbytes, self.name, "Save fewer rows or a narrower dtype.")
        return self._next(self.shape[::-1]).T if self._is_fortran else self._next(self.shape)

    def batches(self, rows: int) -> Iterator[np.ndarray]:
        """The array, a number of rows at a time."""
        starts = range(0, self.shape[0], rows)
        if self._is_fortran:  # Its rows aren't contiguous in the file.
            whole = self.read()
            return (whole[start : start + rows] for start in starts)
        return (self._next((min(rows, self.shape[0] - i), *self.shape[1:])) for i in starts)

    def _next(self, shape: tuple[int, ...]) -> np.ndarray:
        array = np.empty(shape, self.dtype)
        buffer = array.reshape(-1).view(np.uint8)
        for start in range(0, len(buffer), 2**24):
            part = buffer[start : start + 2**24]
            content = self._file.read(len(part))
            if len(content) < len(part):
                raise ValueError(f"Can't read {self.name}: it ends too early. Save it again.")
            part[:] = np.frombuffer(content, np.uint8)
        return array


def load_npz(path: Path) -> Data:
    """Read the training arrays, and any test arrays. Their names may be in any letter case."""
    with _archive(path) as archive, ExitStack() as stack:
        members = _members(archive)
        train, test = (
            next(([f"x{s}", f"y{s}"] for s in suffixes if {f"x{s}", f"y{s}"} & set(members)), [])
            for suffixes in (_TRAIN_SUFFIXES, _TEST_SUFFIXES)
        )
        keys = (train or ["x_train", "y_train"]) + test
        if missing := [key for key in keys if key not in members]:
            raise ValueError(
                f"{path} lacks {', '.join(missing)}. Received: the arrays {list(members)}. "
                "Save it with `np.savez(path, x_train=..., y_train=...)`, and optionally x_test "
                "and y_test."
            )
        stored = [
            StoredArray(stack.enter_context(archive.open(members[k])), f"{members[k]} in {path}")
            for k in keys
        ]
        size = sum(array.nbytes for array in stored)
        memory.require(size, f"The arrays in {path}", "Save fewer rows or a narrower dtype.")
        values = [array.read() for array in stored]
    notes = []
    if test and test[0] != "x_test":
        notes.append(f"{test[0]} and {test[1]} serve as the test set.")
    if unused := [key for key in members if key not in keys and key.startswith(("x_", "y_"))]:
        notes.append(f"These arrays aren't used: {', '.join(unused)}.")
    return from_arrays(*values, name=path.name, notes=notes)


@contextmanager
def rows_to_label(path: Path) -> Iterator[StoredArray]:
    """The array of an .npy file. Of an .npz file, it is `x`, else `x_test`, else its only array."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            yield StoredArray(file, str(path))
        return
    with _archive(path) as archive:
        members = _members(archive)
        keys = sorted(members.keys() & {"x", "x_test"})[:1] or list(members)
        if len(keys) != 1:
            raise ValueError(
                f"{path} must hold one array, or one named x or x_test. Received: {keys}."
            )
        with archive.open(members[keys[0]]) as member:
            yield StoredArray(member, f"{members[keys[0]]} in {path}")


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    return {name.lower().removesuffix(".npy"): name for name in archive.namelist()}


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except _ARCHIVE_ERRORS as error:
        raise ValueError(f"{path} is not an .npz file, or is damaged: {error}.") from error
