"""The CSV that `predict` writes."""

from collections.abc import Iterable, Sequence
from typing import TextIO

from tflogreg.experiments.predicting.input_files import is_array_file
from tflogreg.experiments.results.csv_text import TextWriter

type RowOrigin = tuple[str, int | str]  # A file, and a row in it or else an empty string.


class LabelTable:
    """CSV with the columns `file`, `row` or both, then `class` and `probability`."""

    def __init__(self, stream: TextIO, files: Sequence[str]) -> None:
        has_rows = any(map(is_array_file, files))
        self._columns = slice(1 if has_rows and len(files) == 1 else 0, 2 if has_rows else 1)
        self._writer = TextWriter(stream)
        self._stream = stream
        self._writer.writerow([*["file", "row"][self._columns], "class", "probability"])

    def write(self, labels: Iterable[tuple[RowOrigin, str, str]]) -> None:
        for (file, row), name, probability in labels:
            self._writer.writerow([*[file, row][self._columns], name, probability])
        self._stream.flush()
