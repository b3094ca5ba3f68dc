"""Writing CSV in which the names of files and classes stay text in a spreadsheet."""

import csv
import functools
import re
from collections.abc import Sequence
from typing import TextIO

_SEPARATOR = re.compile(r"[;\t\r]")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)


class TextWriter:
    """Like `csv.writer`, but no cell is run as a formula or split in two."""

    def __init__(self, stream: TextIO) -> None:
        self._plain = csv.writer(stream, lineterminator="\n")
        self._quoting = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL)

    def writerow(self, cells: Sequence[object]) -> None:
        texts = [_as_text(str(cell)) for cell in cells]
        # In many countries, spreadsheets split unquoted fields at semicolons or tabs.
        writer = self._quoting if _SEPARATOR.search("".join(texts)) else self._plain
        writer.writerow(texts)


@functools.lru_cache(1024)
def _as_text(name: str) -> str:
    """The name as valid UTF-8, after an apostrophe if a spreadsheet would run it as a formula."""
    # In a locale other than UTF-8, the bytes of a file's name arrive as surrogates.
    name = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return f"'{name}" if _FORMULA.match(name) and not _NUMBER.fullmatch(name) else name
