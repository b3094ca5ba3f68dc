"""Finds text that would be coded as levels by mistake: dates, numbers and twin spellings."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from tflogreg.validation import abridged

_NUMBER = re.compile(r"\s*[-+]?[$€£]?\s*[-+]?[.,]?\d[\d., ]*([eE][-+]?\d+)?\s*[%$€£]?\s*")
_DATE = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2})([ T].*)?")
_AMOUNT = r"[<>~≤≥]?\s*[-+−]?[.,]?\d[\d.,]*"
_CURRENCY = r"[$€£¥₹]|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR"
_UNIT = r"""(?!(?:st|nd|rd|th)\b)(?:[^\W\d]|[°%/'"])(?:[^\d-]|[23]\b){0,15}"""
_WITH_UNIT = re.compile(rf"\s*(?:({_CURRENCY})\s*{_AMOUNT}\s*[kKmM]?|{_AMOUNT}\s*({_UNIT}))\s*")

# A few amounts, such as the doses of a trial, are levels. So are codes such as seats, whose letters
# would be many units.
_FEWEST_AMOUNTS, _MOST_UNITS = 10, 3
# Text is taken for an identifier if it has at least this many levels, and this many levels per row.
_IDENTIFIER_LEVELS, _IDENTIFIER_SHARE = 10, 0.75
# In a feature, shorter codes may well differ in case alone, as the genotypes "Aa" and "aa" do.
_SHORTEST_WORD = 3

_AS_CATEGORY = 'If its values are levels, say so with `astype("category")`.'


def check_text(name: Hashable, levels: list[str], counts: np.ndarray, may_be_id: bool) -> None:
    """Raises for a feature whose levels, with these numbers of rows, are something else."""

    def mostly(matches: list[bool]) -> bool:
        return 2 * counts[matches].sum() > counts.sum() or 2 * sum(matches) > len(levels)

    if mostly([bool(_DATE.fullmatch(level)) for level in levels]):
        raise date_error(name, levels[0], f"{_AS_CATEGORY} ")
    is_number = [bool(_NUMBER.fullmatch(level)) for level in levels]
    if mostly(is_number):
        odd = [level for level in levels if not _is_float(level)]
        odd.sort(key=lambda level: bool(_NUMBER.fullmatch(level)))
        raise ValueError(
            f"Column {name!r} is text, but {'most' if odd else 'all'} of it is numbers. "
            "Convert it with `pandas.to_numeric`, or read the file with the right `na_values`, "
            f"`decimal` and `thousands`. {_AS_CATEGORY} Received: {abridged(odd or levels)}"
        )
    units = [(m := _WITH_UNIT.fullmatch(level)) and (m[1] or m[2]).strip() for level in levels]
    common = dict(Counter(filter(None, units)).most_common(_MOST_UNITS))
    is_amount = [number or unit in common for number, unit in zip(is_number, units, strict=True)]
    has_few_units = sum(common.values()) > 0.8 * sum(map(bool, units))
    if has_few_units and sum(is_amount) >= _FEWEST_AMOUNTS and mostly(is_amount):
        raise ValueError(
            f"Column {name!r} is text, but it holds numbers with a unit. Remove the unit with "
            f"`str.replace`, and convert it with `pandas.to_numeric`. {_AS_CATEGORY} "
            f"Received: {abridged(levels)}"
        )
    if may_be_id and len(levels) >= max(_IDENTIFIER_LEVELS, _IDENTIFIER_SHARE * counts.sum()):
        raise ValueError(
            f"Column {name!r} has nearly a level for each row, like a name or an identifier. "
            f"Drop it, or merge its rare levels. {_AS_CATEGORY} "
            f"Received: {len(levels):,} levels in {counts.sum():,} rows"
        )
    check_twins(name, levels, _SHORTEST_WORD)


def check_twins(name: Hashable, levels: Sequence[str], shortest_word: int = 1) -> None:
    """Raises for two levels that differ only in spaces or, if they are so long, in case."""
    first_spelling: dict[str, str] = {}
    for level in levels:
        word = " ".join(level.split())
        twin = first_spelling.setdefault(
            word.casefold() if len(word) >= shortest_word else word, level
        )
        if twin != level:
            fix = "spaces. Remove them with `str.strip()`."
            if twin.split() != level.split():
                fix = "case. Use one spelling, as `str.strip().str.lower()` gives."
            raise ValueError(
                f"Column {name!r} has levels that differ only in {fix} {_AS_CATEGORY} "
                f"Received: {twin!r} and {level!r}"
            )


def date_error(name: Hashable, example: object, other_fix: str = "") -> ValueError:
    """The error for a feature that holds dates."""
    return ValueError(
        f"Column {name!r} holds dates or times, which have no single coding. Turn it into numbers, "
        f"such as the days since a start, or drop it. {other_fix}Received: {str(example)!r}"
    )


def _is_float(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
