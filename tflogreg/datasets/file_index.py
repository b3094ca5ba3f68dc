"""Finding the image that a cell of a labels file names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tflogreg.datasets import files

type _Parts = tuple[str, ...]


class FileIndex:
    """The images under a folder, by the names that people give them.

    A name may have more or fewer folders in front than the path from `root`, with either kind of
    slash. It may also have another letter case, or no ending.
    """

    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self._exact: dict[_Parts, list[str]] = defaultdict(list)
        self._whole: dict[_Parts, list[str]] = defaultdict(list)
        self._tails: dict[_Parts, list[str]] = defaultdict(list)
        for path in paths:
            parts = _parts(files.as_text(os.path.relpath(path, root)))
            self._exact[parts].append(path)
            for key in {_folded(parts), _folded((*parts[:-1], os.path.splitext(parts[-1])[0]))}:
                self._whole[key].append(path)
                for start in range(1, len(key)):
                    self._tails[key[start:]].append(path)

    def find(self, name: str) -> list[str]:
        """The files that fit a name best. There are several if the name is ambiguous."""
        parts = _parts(name)
        for start in range(len(parts)):
            key = _folded(parts[start:])
            if found := self._exact.get(parts[start:]) or self._whole.get(key):
                return found
            if start == 0 and key in self._tails:
                return self._tails[key]
        return []


def _parts(name: str) -> _Parts:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", name))
    return tuple(part for part in parts if part not in ("", "."))


def _folded(parts: _Parts) -> _Parts:
    # A spreadsheet drops the leading zeros of a name that is a number.
    plain = (unicodedata.normalize("NFKC", part).casefold() for part in parts)
    return tuple(re.sub(r"^0+(?=\d+$)", "", part) for part in plain)
