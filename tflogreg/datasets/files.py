"""Listing the image files under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from tflogreg.datasets.images import SUFFIXES

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir"}


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries in order of name, without hidden files and those that systems add."""
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    return [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]


def is_image(entry: os.DirEntry[str]) -> bool:
    """Whether an entry is meant as an image. A broken link counts, so that it gets reported."""
    is_named_so = entry.name.lower().endswith(SUFFIXES)
    return is_named_so and (entry.is_file() or not os.path.exists(entry.path))


def images_under(
    folder: str | Path, skipped: list[str], ancestors: tuple[str, ...] = ()
) -> Iterator[str]:
    """The image files in a folder and its subfolders. Other files are appended to `skipped`."""
    real = os.path.realpath(folder)
    if real in ancestors:  # A link back to a folder that is being listed.
        return
    for entry in visible(folder):
        if is_image(entry):
            yield entry.path
        elif entry.is_dir():
            yield from images_under(entry.path, skipped, (*ancestors, real))
        else:
            skipped.append(entry.path)


def has_images(folder: str | Path) -> bool:
    """Whether there is an image file anywhere under a folder."""
    return any(images_under(folder, []))
