"""Listing the image files under a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from tflogreg.datasets.decoding.images import SUFFIXES

_SYSTEM_NAMES = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("__macosx", "icon\r", "network trash folder", "temporary items", "lost+found", "__pycache__"),
    # Network drives keep thumbnails, deleted files and snapshots in these.
    *("@eadir", "@tmp", "@sharebin", "#recycle", "#snapshot", "~snapshot"),
    *("@recycle", "@recently-snapshot", "@__thumb"),
}


def visible(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries in order of name, without hidden files and those that systems add."""
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    return [e for e in entries if e.name[0] != "." and e.name.lower() not in _SYSTEM_NAMES]


def as_text(name: str) -> str:
    """A file's name as valid Unicode. Bytes that aren't UTF-8 are escaped, and so stay distinct."""
    return os.fsencode(name).decode(errors="backslashreplace")


def is_image(entry: os.DirEntry[str]) -> bool:
    """Whether an entry is meant as an image. A broken link counts, so that it gets reported."""
    if not entry.name.lower().endswith(SUFFIXES):
        return False
    if entry.is_symlink():
        return os.path.isfile(entry) or not os.path.exists(entry)
    return entry.is_file()


def is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry)  # The entry's own method raises for a link to itself.


def images_under(
    folder: str | Path, skipped: list[str], ancestors: tuple[str, ...] = ()
) -> Iterator[str]:
    """The image files in a folder and its subfolders. Other files are appended to `skipped`.

    A folder that can't be listed, or a broken link that may have led to one, is given as an image,
    so that it is reported with the unreadable files.
    """
    real = os.path.realpath(folder)
    if real in ancestors:  # A link back to a folder that is being listed.
        return
    try:
        entries = visible(folder)
    except OSError:
        yield os.fspath(folder)
        return
    for entry in entries:
        if is_image(entry) or not ("." in entry.name or os.path.exists(entry)):
            yield entry.path
        elif is_folder(entry):
            yield from images_under(entry.path, skipped, (*ancestors, real))
        else:
            skipped.append(entry.path)


def has_images(folder: str | Path) -> bool:
    """Whether there is an image file anywhere under a folder."""
    return any(images_under(folder, []))
