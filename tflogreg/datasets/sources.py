"""Deciding what kind of source a name or a path is, and opening it."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tflogreg.datasets import files, folder, label_file, named, npz
from tflogreg.datasets.data import Data, resized
from tflogreg.datasets.listing import Listing
from tflogreg.datasets.sizing import ImageSize, Sizing, checked_size

type Source = Data | str | os.PathLike[str]
type LabelsFile = str | os.PathLike[str] | None

_TFDS_NAME = re.compile(r"[a-z]\w*(/[\w.-]+)?(:\d+\.[\d*]+\.[\d*]+)?", re.ASCII | re.IGNORECASE)
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xls", ".xlsx", ".ods", ".parquet", ".feather", ".json"}


@dataclass(frozen=True)
class Request:
    """A source, with the options of `load` that say which of its files to read."""

    source: Source
    labels: LabelsFile = None
    skip_unreadable: bool = False

    def locate(self) -> Path | None:
        """The source's file or folder, if it has one. These checks are quick."""
        path = None if isinstance(self.source, Data) else _locate(self.source)
        if self.labels is None:
            return path
        if not isinstance(self.labels, str | os.PathLike):
            raise TypeError(
                f"`labels` must be the path of a CSV file. Received: {type(self.labels)}."
            )
        if path is None or not path.is_dir():
            raise ValueError(
                f"With `labels`, DATA must be a folder of images. Received: {self.source}."
            )
        if not os.path.exists(os.path.expanduser(self.labels)):
            raise FileNotFoundError(f"`labels` names the file {self.labels}, which doesn't exist.")
        return path

    def settings(self) -> dict[str, Any]:
        """The options, as a result folder records them."""
        labels = None if self.labels is None else os.fspath(self.labels)
        return {"labels": labels, "skip_unreadable": bool(self.skip_unreadable)}

    def listing(self, root: Path, known: Collection[str] = ()) -> Listing:
        """The images of a source that is the folder `root`. `known` is as for `list_folder`."""
        if self.labels is None:
            listing = folder.list_folder(root, known)
        else:
            labels = Path(self.labels).expanduser()
            listing = label_file.list_labelled(root, labels, self.skip_unreadable)
        return listing.readable() if self.skip_unreadable else listing


def load(
    source: Source,
    image_size: ImageSize = None,
    *,
    labels: LabelsFile = None,
    skip_unreadable: bool = False,
) -> Data:
    """Load `"digits"`, a tensorflow-datasets name, a folder of images or an .npz file.

    If `source` is a file or a folder of images, it is read from disk. Otherwise it is taken as a
    name. A `Data` is returned as it is, unless its images need another size.

    Args:
        source: the name or the path.
        image_size: the side, or the (height, width), to scale and centre-crop images to. By
            default, images keep a size that they all share, if it has no more pixels than
            640×480 and they fit in memory. Otherwise they become 32×32.
        labels: a CSV file whose first two columns give the name and the class of each image in
            the folder `source`. Without it, the subfolders are the classes.
        skip_unreadable: whether to leave out image files that are damaged or missing, and list
            them in the notes. Otherwise they are an error.

    >>> load("digits")
    digits: 1,438 training and 359 test rows of shape (8, 8, 1), 10 classes
    """
    request = Request(source, labels, skip_unreadable)
    return open_source(request, Sizing(checked_size(image_size))).in_memory()


def open_source(given: Source | Request, sizing: Sizing) -> Data:
    """Like `load`, but images may be left undecoded until they are indexed."""
    request = given if isinstance(given, Request) else Request(given)
    source, path = request.source, request.locate()
    if isinstance(source, Data):
        return resized(source, sizing)
    data: Data | None
    if path is not None:
        data = npz.load_npz(path) if path.is_file() else request.listing(path).opened(sizing)
    elif os.fspath(source).lower() == "digits":
        data = named.load_digits()
    elif (data := named.open_tfds(os.fspath(source), sizing)) is None:
        raise _not_found(source)
    return resized(data, sizing)


def _locate(source: str | os.PathLike[str]) -> Path | None:
    """The file or folder that `source` stands for, or None if it may be a data set's name."""
    path = Path(source).expanduser()
    if path.is_file():
        if _TABLE_SUFFIXES.intersection(map(str.lower, path.suffixes)) and path.suffix != ".npz":
            raise ValueError(
                f"{path} is a table, and the commands read images and arrays. Fit a table with "
                "the estimators: read it with pandas, and call "
                "`tflogreg.estimators.LogisticRegression().fit(x, y)` on its columns. If it gives "
                "the classes of images, make their folder DATA, and name it with --labels."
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
