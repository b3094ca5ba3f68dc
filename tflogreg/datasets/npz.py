"""Four arrays in a NumPy .npz file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from tflogreg.datasets.data import Data, from_arrays, require_memory

_KEYS = ("x_train", "y_train", "x_test", "y_test")


def load_npz(path: Path) -> Data:
    """Read the four arrays, whose names may be in any letter case. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = {m.filename.lower().removesuffix(".npy"): m for m in archive.infolist()}
            if missing := [key for key in _KEYS if key not in members]:
                raise ValueError(
                    f"{path} lacks {', '.join(missing)}. Received: the arrays {list(members)}. "
                    "Save it with `np.savez(path, x_train=..., y_train=..., x_test=..., "
                    "y_test=...)`."
                )
            size = sum(members[key].file_size for key in _KEYS)
            require_memory(size, f"The arrays in {path}", "Save fewer rows or a narrower dtype.")
            arrays = [_read(archive, members[key]) for key in _KEYS]
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is not an .npz file, or is damaged: {error}.") from error
    x_train, y_train, x_test, y_test = arrays
    return from_arrays(x_train, y_train, x_test, y_test, name=path.name)


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise ValueError(
                f"Can't read {member.filename} in {archive.filename}: {error}. It must be an "
                "array of numbers or strings: convert objects with `astype(float)` or "
                "`astype(str)` before saving."
            ) from error
