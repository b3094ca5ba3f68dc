"""A name or a path in, arrays and class names out."""

import os
import re
from pathlib import Path

from tflogreg.datasets import folder, named, npz
from tflogreg.datasets.data import Data, from_arrays, stratified_split

__all__ = ["Data", "from_arrays", "load", "stratified_split"]

Source = Data | str | os.PathLike[str]

_TFDS_NAME = re.compile(r"[a-z]\w*(/[\w.-]+)?(:\d+\.[\d*]+\.[\d*]+)?", re.ASCII | re.IGNORECASE)


def load(source: Source) -> Data:
    """Load `"digits"`, a tensorflow-datasets name, a folder of images or an .npz file.

    Images stay uint8. A path wins over a name, unless it is a folder with no `train` in it
    (results saved as `digits/`, say). A `Data` is returned as it is.

    >>> load("digits")
    digits: 1,438 training and 359 test rows of shape (8, 8, 1), 10 classes
    """
    if isinstance(source, Data):
        return source
    path = Path(source).expanduser()
    if path.is_file():
        return npz.load_npz(path)
    has_train = path.is_dir() and any(name.lower() == "train" for name in os.listdir(path))
    if isinstance(source, str) and not has_train and _TFDS_NAME.fullmatch(source):
        name = source.lower()
        if data := named.load_digits() if name == "digits" else named.load_tfds(name):
            return data
    if path.is_dir():
        return folder.load_folder(path)
    raise FileNotFoundError(
        f"DATA must be a tensorflow-datasets name such as `cifar10`, {named.OTHER_KINDS}. "
        f"Received: {os.fspath(source)!r}, which is no such name, file or folder."
    )
