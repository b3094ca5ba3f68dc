"""A folder of `train/<class>/*` and `test/<class>/*` images."""

import math
import os
import unicodedata
from pathlib import Path

import numpy as np

from tflogreg.datasets import images
from tflogreg.datasets.data import Data, from_arrays, from_unsplit, require_memory

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir"}


def load_folder(root: Path) -> Data:
    """Read the images as RGB. The classes are the folders of `train/`, sorted by name."""
    root = root.resolve()
    parts = {p.name.lower(): p for p in sorted(root.iterdir()) if p.is_dir()}
    if "train" not in parts:
        raise ValueError(
            f"{root} must hold train/<class>/ folders of images, and may hold test/<class>/. "
            f"Received: the folders {list(parts)[:10]}."
        )
    skipped: list[str] = []
    train = _list_classes(parts["train"], skipped)
    test = _list_classes(parts["test"], skipped) if "test" in parts else {}
    _check_classes(root, train, test)

    class_names = sorted(train)
    paths = [path for part in (train, test) for name in class_names for path in part.get(name, [])]
    y_train, y_test = (
        np.repeat(np.arange(len(train)), [len(part.get(name, [])) for name in class_names])
        for part in (train, test)
    )
    shape = images.usual_shape(paths)
    require_memory(
        len(paths) * math.prod(shape),
        f"The {len(paths):,} images of {shape[1]}×{shape[0]} in {root}",
        "Use fewer or smaller images.",
    )
    x = images.read_images(paths, shape)
    notes = []
    if skipped:
        notes.append(
            f"Skipped {len(skipped):,} file(s) that aren't images in a class folder, "
            f"such as {os.path.relpath(skipped[0], root)}."
        )
    if not test:
        return from_unsplit(x, y_train, root.name, class_names, notes)
    x_train, x_test = np.split(x, [len(y_train)])
    return from_arrays(
        x_train, y_train, x_test, y_test, name=root.name, class_names=class_names, notes=notes
    )


def _check_classes(root: Path, train: dict[str, list[str]], test: dict[str, list[str]]) -> None:
    if len(train) < 2:
        raise ValueError(
            f"The train folder of {root} must hold one folder of images for each class, and two "
            f"classes or more. Received: the classes {list(train)}."
        )
    for name, files in train.items():
        if not files:
            raise ValueError(
                f"Class {name!r} has no images in the train folder of {root}. Add files that end "
                f"in {', '.join(images.SUFFIXES)}, or remove the class."
            )
    for name, files in test.items():
        if files and name not in train:
            raise ValueError(
                f"Class {name!r} is found only in the test folder of {root}. "
                "Give it training images, correct its name, or remove it."
            )


def _list_classes(part: Path, skipped: list[str]) -> dict[str, list[str]]:
    """The image files of each class folder. Other visible files are added to `skipped`."""
    classes: dict[str, list[str]] = {}
    for entry in _visible(part):
        if entry.is_dir():
            # macOS stores an accent as two characters, other systems as one.
            name = unicodedata.normalize("NFC", os.fsencode(entry.name).decode(errors="replace"))
            classes.setdefault(name, []).extend(_list_images(entry.path, skipped))
        else:
            skipped.append(entry.path)
    return classes


def _list_images(folder: str, skipped: list[str]) -> list[str]:
    files = []
    for entry in _visible(folder):
        if entry.is_dir():
            files += _list_images(entry.path, skipped)
        elif entry.name.lower().endswith(images.SUFFIXES):
            files.append(entry.path)
        else:
            skipped.append(entry.path)
    return files


def _visible(folder: str | Path) -> list[os.DirEntry[str]]:
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    return [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]
