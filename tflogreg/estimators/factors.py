"""Decides how the penalty differs between features: by their spread, and by `penalty_factor`."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tflogreg import solvers
from tflogreg.families import arguments
from tflogreg.matrices import dense
from tflogreg.tables.coding import ColumnCoding, Term
from tflogreg.tables.data import TrainingData
from tflogreg.validation import abridged

_FIRST_ROWS = 16  # These show that most columns aren't indicators, which saves reading the rest.
_BLOCK_ENTRIES = 2**18
_ROUNDING = 1e-14  # A spread under this share of a float64 value is the error of computing it.


@dataclasses.dataclass(frozen=True, eq=False)
class FactorRule:
    """Gives the factors of any fold, from that fold's training rows alone."""

    standardize: bool
    weights: np.ndarray | None

    @classmethod
    def of(
        cls, data: TrainingData, standardize: Any, penalty_factor: Any, is_chosen: bool
    ) -> FactorRule:
        """The rule for the user's options. `is_chosen` says that the library picks the strength."""
        if standardize is None:
            is_given_sparse = sparse.issparse(data.x) and data.features.coding is None
            standardize = is_chosen and not is_given_sparse
        if not isinstance(standardize, bool | np.bool_):
            raise ValueError(
                f"`standardize` must be True, False or None. Received: standardize={standardize!r}"
            )
        weights = None if penalty_factor is None else _weights(penalty_factor, data)
        return cls(bool(standardize), weights)

    @property
    def frees_all(self) -> bool:
        """Whether no feature is penalised, whatever the strength."""
        return self.weights is not None and not self.weights.any()

    def factors(self, data: TrainingData, design: solvers.Design) -> solvers.Factors | None:
        """The factors for these rows, or `None` if all features are penalised alike."""
        if not data.x.shape[1] or (self.weights is None and not self.standardize):
            return None
        return solvers.Factors(self.weights, _scales(data, design) if self.standardize else None)


def without_duplicates(data: TrainingData) -> TrainingData:
    """The data with one entry for each place of a sparse matrix, which sums of squares need."""
    if not sparse.issparse(data.x) or data.x.has_canonical_format:
        return data
    x = data.x.astype(data.default_dtype)
    x.sum_duplicates()
    return dataclasses.replace(data, x=x)


def _scales(data: TrainingData, design: solvers.Design) -> np.ndarray:
    """Each feature's standard deviation, unless it is an indicator or has none to speak of."""
    x, spreads, counted = data.x, design.spreads, data.weights() > 0
    values = np.abs(dense(x[[counted.argmax()]])[0].astype(np.float64))
    # Dividing by a spread that is only rounding would make a feature of noise. Dividing by one
    # this near to 0 would give coefficients that overflow.
    rounding = max(2 * float(np.finfo(data.default_dtype).eps), _ROUNDING)
    limits = np.finfo(design.dtype)
    is_dead = spreads <= np.maximum(rounding * values, float(limits.tiny / limits.eps))
    scales = np.where(is_dead, np.maximum(values, 1.0), spreads)
    scales[indicators(data)] = 1.0
    return scales


def indicators(data: TrainingData) -> np.ndarray:
    """Whether each feature has no unit, as it codes levels or holds only 0 and 1."""
    coding = data.features.coding
    found = np.array(coding.indicators, bool) if coding else np.zeros(data.x.shape[1], bool)
    found[_binary_columns(data.x, data.weights() > 0, np.flatnonzero(~found))] = True
    return found


def _binary_columns(x: Any, counted: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Those of the columns that hold only 0 and 1 in the counted rows."""
    if sparse.issparse(x):
        is_other = (x.data != 0) & (x.data != 1) & np.repeat(counted, np.diff(x.indptr))
        return columns[np.bincount(x.indices[is_other], minlength=x.shape[1])[columns] == 0]
    start, size = 0, _FIRST_ROWS
    while columns.size and start < len(x):
        rows = slice(start, start + size)
        block = x[rows] if len(columns) == x.shape[1] else x[rows, columns]
        is_other = (block != 0) & (block != 1)
        is_other &= counted[rows, None]
        columns = columns[~is_other.any(0)]
        start, size = start + size, max(_BLOCK_ENTRIES // max(len(columns), 1), _FIRST_ROWS)
    return columns


def _weights(given: Any, data: TrainingData) -> np.ndarray:
    """`penalty_factor` as a number for each feature."""
    count, columns = data.x.shape[1], data.features.columns
    if isinstance(given, pd.Series):
        given = given.to_dict()
    if not isinstance(given, Mapping):
        # Without a formula, positions count the table's columns, of which some may have levels.
        is_by_column = columns is not None and not data.features.has_formula
        if is_by_column and np.shape(given) == (len(columns or ()),) != (count,):
            given = dict(zip(columns or (), given, strict=True))
        elif np.shape(given) == (count,):
            return np.array([arguments.penalty("penalty_factor", value) for value in given])
        else:
            raise ValueError(
                "`penalty_factor` must be a dictionary from columns to factors, or have a factor "
                f"for each of the {count:,} features. Received: shape {np.shape(given)}"
            )
    weights = np.ones(count)
    named = [(_features_of(key, data), factor) for key, factor in given.items()]
    # The narrower name wins, as that of one level does over that of its column.
    for features, factor in sorted(named, key=lambda pair: -len(pair[0])):
        weights[features] = arguments.penalty("penalty_factor", factor)
    return weights


def _features_of(key: Any, data: TrainingData) -> list[int]:
    """The positions of the features that a column, term, coefficient or position stands for."""
    columns, coding, count = data.features.columns or [], data.features.coding, data.x.shape[1]
    names = data.names or [f"x{i}" for i in range(count)]
    is_position = isinstance(key, numbers.Integral) and not isinstance(key, bool)
    if key not in columns and is_position:
        if coding is None or data.features.has_formula:
            if 0 <= key < count:
                return [key]
        elif 0 <= key < len(columns):
            key = columns[key]
    if coding is None:
        found = [columns.index(key)] if key in columns else []
    elif key in columns:
        found = [i for t in coding.terms if _reads(coding, t) == {key} for i in t.features or ()]
    else:
        found = [i for term in coding.terms if term.name == key for i in term.features or ()]
    found = found or [i for i, name in enumerate(names) if name == key]
    # A column with one level has no feature, but is no mistake.
    is_column = key in columns and not data.features.has_formula
    if not (found or is_column):
        raise ValueError(
            "`penalty_factor` must name a column, a term or a coefficient, or give its position. "
            f"The coefficients are {abridged(names)}. Received: {key!r}"
        )
    return found


def _reads(coding: Any, term: Term) -> set[Any]:
    """The columns from which a term is computed."""
    if isinstance(coding, ColumnCoding):
        return {coding.columns[i] for i in term.factors}
    return {name for i in term.factors for name in coding.factors[i].expression.columns}
