"""A CSV file that gives the class of each image in a folder."""

import csv
import io
import itertools
import os
import re
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from tflogreg.datasets import files, folder
from tflogreg.datasets.decoding import images
from tflogreg.datasets.file_index import FileIndex
from tflogreg.datasets.listing import Classes, Listing

_SEPARATORS = ",;\t|"
_MOST_NAMED = 10
_FAILED_FORMULA = re.compile(r"#N/A|#NAME\?|#(REF|VALUE|DIV/0)!")
_ESCAPE = re.compile(r"^'(?=[=+\-@])")  # It keeps a spreadsheet from running a name as a formula.
_LAYOUT = "must have the names of image files in its first column, and their classes in its second"


class _Row(NamedTuple):
    line: int
    name: str
    label: str
    found: list[str]  # The files that `name` fits.


def list_labelled(root: Path, path: Path, skip_missing: bool) -> Listing:
    """The images under `root` that the file at `path` labels, in order of name."""
    root = root.resolve()
    paths = list(files.images_under(root, []))
    rows, notes = _without_headings(_read_rows(path, root, FileIndex(root, paths)))
    if unlabelled := [row for row in rows if not row.label]:
        notes.append(
            f"Skipped {len(unlabelled):,} row(s) with no class, such as line {unlabelled[0].line} "
            f"of {path.name}."
        )
    rows = [row for row in rows if row.label]
    if missing := [f"\n  line {row.line}: {row.name}" for row in rows if not row.found]:
        problem = f"{len(missing):,} row(s) of {path} that name no image in {root}"
        if not skip_missing:
            raise ValueError(
                f"There are {problem}. Correct or delete them, or go on without them with "
                f"{images.SKIP_HINT}.{''.join(missing[:_MOST_NAMED])}"
            )
        notes.append(f"Skipped {problem}:{''.join(missing)}")
    labels = _labels(path, [row for row in rows if row.found], notes)
    if others := [file for file in paths if file not in labels]:
        notes.append(
            f"Skipped {len(others):,} image(s) that {path.name} gives no class, such as "
            f"{os.path.relpath(others[0], root)}."
        )
    return _split(root, {file: labels[file] for file in paths if file in labels}, notes)


def _read_rows(path: Path, root: Path, index: FileIndex) -> list[_Row]:
    """The rows that aren't empty, split at the separator that makes most of them name an image."""
    text = _text(path)
    tables = [_cells(path, text, separator) for separator in _SEPARATORS]
    candidates = [
        [_Row(line, cells[0], cells[1], index.find(cells[0])) for line, cells in table.items()]
        for table in tables
    ]

    def usable(rows: list[_Row]) -> int:
        # Row numbers in the first column may happen to fit files such as 1.jpg.
        return sum(bool(row.found and row.label) and not _is_file_name(row.label) for row in rows)

    if usable(rows := max(candidates, key=usable)):
        return rows
    raise ValueError(f"{path} {_LAYOUT}. Received: {_mismatch(tables, root, index)}.")


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path} must be a CSV file in UTF-8. Received: a workbook, or another encoding such "
            f"as UTF-16 or Windows-1252, from line {line}. In a spreadsheet, save it as "
            '"CSV UTF-8".'
        ) from error


def _cells(path: Path, text: str, separator: str) -> dict[int, list[str]]:
    """Two cells or more for each line that has any, without empty columns on the left."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    table = {}
    try:
        for cells in reader:
            if any(cleaned := [_cleaned(cell) for cell in cells]):
                table[reader.line_num] = cleaned
    except csv.Error as error:
        raise ValueError(
            f"{path} must be a CSV file. Received: {error} at line {reader.line_num}. Check that "
            "each quotation mark is closed."
        ) from error
    start = min((cells.index(next(filter(None, cells))) for cells in table.values()), default=0)
    return {line: [*cells[start:], ""] for line, cells in table.items()}


def _cleaned(cell: str) -> str:
    cell = _ESCAPE.sub("", unicodedata.normalize("NFC", cell).strip())
    return "" if _FAILED_FORMULA.fullmatch(cell) else cell


def _is_file_name(cell: str) -> bool:
    return cell.lower().endswith(images.SUFFIXES)


def _mismatch(tables: list[dict[int, list[str]]], root: Path, index: FileIndex) -> str:
    """What a file has in place of names and classes."""
    rows = [cells for table in tables for cells in table.values()]
    columns = {column for cells in rows for column, cell in enumerate(cells) if index.find(cell)}
    if columns - {0}:
        return f"file names in column {min(columns - {0}) + 1}. Move them to the first"
    if columns:
        return "file names with no class beside them"
    if not rows:
        return "an empty file"
    last = max((list(table.values())[-1] for table in tables if table), key=len)
    return f"no name of an image in {root}. The last row starts with {last[0][:200]!r}"


def _without_headings(rows: list[_Row]) -> tuple[list[_Row], list[str]]:
    """The rows without any header and titles, which may be repeated further down."""
    classes = {row.label for row in rows if row.found and row.label}

    def is_heading(row: _Row) -> bool:
        return not (row.found or _is_file_name(row.name) or row.label in classes)

    headings = list(itertools.takewhile(is_heading, rows))
    texts = {(row.name, row.label) for row in headings}
    notes = []
    if len(headings) > 1:
        notes.append(f"The labels start after line {headings[-1].line}, which ends the header.")
    return [row for row in rows if (row.name, row.label) not in texts], notes


def _labels(path: Path, rows: list[_Row], notes: list[str]) -> dict[str, str]:
    """The class of each file."""
    spelling = _spellings([row.label for row in rows], notes)
    first: dict[str, _Row] = {}
    for row in rows:
        if len(row.found) > 1:
            raise ValueError(
                f"Line {row.line} of {path} must name one image. Received: {row.name!r}, which "
                f"fits {row.found[0]} and {row.found[1]}. Write its folder and its ending too."
            )
        if "\n" in row.label:
            raise ValueError(
                f"A class in {path} must be on one line. Received: {row.label[:50]!r}, which runs "
                f"to line {row.line}. Check that each quotation mark is closed."
            )
        earlier = first.setdefault(row.found[0], row)
        if spelling[earlier.label] != spelling[row.label]:
            raise ValueError(
                f"{path} must give each image one class. Received: {earlier.label!r} in line "
                f"{earlier.line} and {row.label!r} in line {row.line}, for {row.found[0]}."
            )
    return {file: spelling[row.label] for file, row in first.items()}


def _spellings(labels: list[str], notes: list[str]) -> dict[str, str]:
    """The commonest spelling of each label, whatever its case, spaces and full stop."""
    groups = defaultdict(list)
    for label, _ in Counter(labels).most_common():
        plain = " ".join(unicodedata.normalize("NFKC", label).split()).rstrip(".")
        # Where the classes are single letters, A and a are two of them.
        groups[plain.casefold() if len(plain) > 1 else plain].append(label)
    for first, *others in groups.values():
        if others:
            notes.append(f"The class {first!r} is also written {', '.join(map(repr, others))}.")
    return {label: group[0] for group in groups.values() for label in group}


def _split(root: Path, labels: dict[str, str], notes: list[str]) -> Listing:
    """Beside a training folder, the images in a test or else a validation folder are for tests."""
    tops = {file: Path(file).relative_to(root).parts[0] for file in labels}
    splits = {folder.split_of(top, exact=True): top for top in tops.values()}
    test_folder = splits.get("test", splits.get("validation")) if "train" in splits else None
    if test_folder:
        notes.append(f"{test_folder}/ serves as the test set.")
    train: Classes = {}
    test: Classes = {}
    for file, label in labels.items():
        (test if tops[file] == test_folder else train).setdefault(label, []).append(file)
    return Listing(root.name, train, test, notes)
