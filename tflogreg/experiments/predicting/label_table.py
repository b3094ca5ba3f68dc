"""The CSV that `predict` writes."""

import csv
import functools
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from tflogreg.experiments.predicting.input_files import is_array_file

_SEPARATOR = re.compile(r"[;\t\r]")
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?", re.ASCII)

type RowOrigin = tuple[str, int | str]  # A file, and a row in it or else an empty string.


class LabelTable:
    """CSV with the columns `file`, `row` or both, then `class` and `probability`."""

    def __init__(self, stream: TextIO, files: Sequence[str]) -> None:
        has_rows = any(map(is_array_file, files))
        self._columns = slice(1 if has_rows and len(files) == 1 else 0, 2 if has_rows else 1)
        self._plain = csv.writer(stream, lineterminator="\n")
        self._quoting = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL)
        self._stream, self.count = stream, 0
        self._plain.writerow([*["file", "row"][self._columns], "class", "probability"])

    def write(self, labels: Iterable[tuple[RowOrigin, str, str]]) -> None:
        for (file, row), name, probability in labels:
            file, name = _as_text(file), _as_text(name)
            # In many countries, spreadsheets split unquoted fields at semicolons or tabs.
            writer = self._quoting if _SEPARATOR.search(file + name) else self._plain
            writer.writerow([*[file, row][self._columns], name, probability])
            self.count += 1
        self._stream.flush()


@functools.lru_cache(1024)
def _as_text(name: str) -> str:
    """The name as valid UTF-8, after an apostrophe if a spreadsheet would run it as a formula."""
    name = name.encode(errors="backslashreplace").decode()
    return f"'{name}" if _FORMULA.match(name) and not _NUMBER.fullmatch(name) else name
