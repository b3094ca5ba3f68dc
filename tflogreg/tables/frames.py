"""One interface for pandas, polars and Arrow tables."""

import difflib
import functools
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse

from tflogreg.tables.columns import Column, read_column
from tflogreg.validation import abridged


class Table:
    """A pandas, polars or Arrow table, whose columns are read when they are asked for."""

    def __init__(self, frame: Any) -> None:
        self.is_pandas = isinstance(frame, pd.DataFrame)
        self._frame = frame if self.is_pandas else nw.from_native(frame, eager_only=True)
        self.names: list[Any] = (
            self._frame.columns.tolist() if self.is_pandas else self._frame.columns
        )
        self.num_rows = len(self._frame)

    @classmethod
    def of(cls, x: Any) -> Table | None:
        """`x` as a `Table`, or `None` if it is an array or anything else."""
        if isinstance(x, np.ndarray | list) or sparse.issparse(x):
            return None
        if nw.dependencies.is_polars_lazyframe(x):
            raise ValueError("`X` must hold its rows. Call `collect()` on the lazy frame first.")
        is_table = isinstance(x, pd.DataFrame) or nw.dependencies.is_into_dataframe(x)
        return cls(x) if is_table else None

    @property
    def index(self) -> pd.Index:
        """The labels of the rows."""
        return self._frame.index if self.is_pandas else pd.RangeIndex(self.num_rows)

    @functools.cached_property
    def _counts(self) -> Counter[Any]:
        return Counter(self.names)

    def column(self, name: Hashable, needed_by: str = "the fit") -> Column:
        """The one column of that name."""
        if name not in self._counts:
            raise unknown_column(name, self.names, needed_by)
        if self._counts[name] > 1:
            raise ValueError(f"`X` has several columns named {name!r}. Rename or drop all but one.")
        series = self._frame[name]
        return read_column(name, series if self.is_pandas else series.to_native())

    def numbers(self, names: Sequence[Any]) -> Any:
        """Those columns as one matrix, or `None` unless all of them have plain numeric dtypes."""
        frame = self._frame if len(names) == len(self.names) else self._frame[list(names)]
        if not self.is_pandas:
            is_plain = all(
                dtype.is_integer() or dtype.is_float() for dtype in frame.schema.values()
            )
            return frame.to_numpy() if is_plain and names else None
        dtypes = set(frame.dtypes.tolist())
        if dtypes and all(isinstance(dtype, pd.SparseDtype) for dtype in dtypes):
            # Only a fill value of 0 can be left out of a sparse matrix.
            if all(dtype.fill_value == 0 for dtype in dtypes):
                return sparse.csr_array(frame.sparse.to_coo())
        elif dtypes and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes):
            return frame.to_numpy(np.result_type(*dtypes))
        return None


def unknown_column(name: Hashable, names: Sequence[Any], needed_by: str) -> ValueError:
    """The error for a column name that the table doesn't have."""
    by_lower_case = {str(other).lower(): other for other in names}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, 1)
    hint = f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""
    return ValueError(
        f"`X` has no column {name!r}, which {needed_by} needs.{hint} "
        f"Received: the columns {abridged(names)}"
    )
