"""Deciding what kind of source a name or a path is, and opening it."""

import os
import re
from pathlib import Path

from tflogreg.datasets import files, folder, named, npz
from tflogreg.datasets.data import Data, resized
from tflogreg.datasets.sizing import ImageSize, Sizing, checked_size

type Source = Data | str | os.PathLike[str]

_TFDS_NAME = re.compile(r"[a-z]\w*(/[\w.-]+)?(:\d+\.[\d*]+\.[\d*]+)?", re.ASCII | re.IGNORECASE)
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xls", ".xlsx", ".ods", ".parquet", ".feather", ".json"}


def load(source: Source, image_size: ImageSize = None) -> Data:
    """Load `"digits"`, a tensorflow-datasets name, a folder of images or an .npz file.

    If `source` is a file or a folder of images, it is read from disk. Otherwise it is taken as a
    name. A `Data` is returned as it is, unless its images need another size.

    Args:
        source: the name or the path.
        image_size: the side, or the (height, width), to scale and centre-crop images to. By
            default, images keep a size that they all share, if it has no more pixels than
            640×480 and they fit in memory. Otherwise they become 32×32.

    >>> load("digits")
    digits: 1,438 training and 359 test rows of shape (8, 8, 1), 10 classes
    """
    return open_source(source, Sizing(checked_size(image_size))).in_memory()


def open_source(source: Source, sizing: Sizing) -> Data:
    """Like `load`, but images may be left undecoded until they are indexed."""
    if isinstance(source, Data):
        return resized(source, sizing)
    path = locate(source)
    data: Data | None
    if path is not None:
        data = npz.load_npz(path) if path.is_file() else folder.open_folder(path, sizing)
    elif os.fspath(source).lower() == "digits":
        data = named.load_digits()
    elif (data := named.open_tfds(os.fspath(source), sizing)) is None:
        raise _not_found(source)
    return resized(data, sizing)


def locate(source: str | os.PathLike[str]) -> Path | None:
    """The file or folder that `source` stands for, or None if it may be a data set's name."""
    path = Path(source).expanduser()
    if path.is_file():
        if _TABLE_SUFFIXES.intersection(map(str.lower, path.suffixes)) and path.suffix != ".npz":
            raise ValueError(
                f"{path} is a table, and the commands read images and arrays. Fit a table with "
                "the estimators: read it with pandas, and call "
                "`tflogreg.estimators.LogisticRegression().fit(x, y)` on its columns."
            )
        return path
    if path.is_dir() and files.has_images(path):
        return path
    if isinstance(source, str) and _TFDS_NAME.fullmatch(source):
        return None
    raise _not_found(source)


def _not_found(source: str | os.PathLike[str]) -> FileNotFoundError:
    is_folder = Path(source).expanduser().is_dir()
    problem = "a folder with no images" if is_folder else "no such name, file or folder"
    return FileNotFoundError(
        f"DATA must be a tensorflow-datasets name such as `cifar10`, {named.OTHER_KINDS}. "
        f"Received: {os.fspath(source)!r}, which is {problem}."
    )
