"""Validates the arguments of `fit`, and reads them into arrays."""

from typing import Any

import numpy as np
import pandas as pd

from tflogreg.tables import outcomes
from tflogreg.tables.arguments import as_matrix, as_offset, as_weights, read_argument
from tflogreg.tables.coding import Coding, ColumnCoding
from tflogreg.tables.columns import Column, check_complete, check_spaces, is_series
from tflogreg.tables.data import Features, TrainingData
from tflogreg.tables.frames import Table
from tflogreg.validation import check_finite


def read(
    X: Any,
    arguments: dict[str, Any],
    *,
    formula: Any,
    intercept: bool,
    class_weight: Any,
    multilabel: bool,
) -> TrainingData:
    """The rows that `fit(X, **arguments)` is to fit. `multilabel` says whether `y` may be that."""
    table = Table.of(X)
    arguments = {name: value for name, value in arguments.items() if value is not None}
    named = {name: value for name, value in arguments.items() if isinstance(value, str)}
    if "y" not in arguments and formula is None:
        raise outcomes.no_outcome()
    x = as_matrix(X) if table is None and formula is None else None
    if x is None and table is None:
        raise ValueError(
            f"A formula needs `X` to be a pandas, polars or Arrow table. Received: {type(X)}"
        )
    num_rows = x.shape[0] if table is None else table.num_rows  # type: ignore[union-attr]
    per_row = {name: read_argument(name, v, table, num_rows) for name, v in arguments.items()}
    features, rows, num_missing = Features(given=tuple(arguments)), None, 0
    if table is not None:
        if not num_rows:
            raise ValueError("`X` must have at least one row. Received: an empty table")
        coding: Coding | None
        if formula is None:
            columns = [name for name in table.names if name not in named.values()]
            x, coding, rows = _read_columns(table, columns, per_row)
        else:
            x, coding, rows, num_missing = _read_formula(formula, intercept, table, named, per_row)
            columns, intercept = coding.columns, coding.intercept
        features = Features(columns, coding, named, features.given, formula is not None)
    if rows is not None:
        per_row = {name: column.take(rows) for name, column in per_row.items()}
    names = None if features.columns is None else [str(name) for name in features.columns]
    checked, y = _checked(per_row, class_weight, multilabel), per_row["y"]
    # An array or a category says what its classes are, but a table's text may have typing errors.
    is_column = y.kind == "text" or (y.kind == "other" and is_series(arguments.get("y")))
    if table is not None and is_column:
        check_spaces(y.name, [c for c in checked["classes"].tolist() if isinstance(c, str)])
    return TrainingData(
        x=x,
        features=features,
        names=features.coding.names if features.coding else names,
        intercept=intercept,
        rows=rows,
        num_given=num_rows,
        num_missing=num_missing,
        **checked,
    )


def _counted_rows(per_row: dict[str, Column], is_complete: np.ndarray) -> np.ndarray | None:
    """The positions of the complete rows that have weight, or `None` if that is all of them."""
    counts = is_complete.copy()
    for name in ("sample_weight", "trials"):
        if name in per_row:
            counts &= per_row[name].numbers() != 0
    if not counts.any():
        raise outcomes.no_weight()
    return None if counts.all() else np.flatnonzero(counts)


def _read_columns(
    table: Table, names: list[Any], per_row: dict[str, Column]
) -> tuple[Any, Coding | None, np.ndarray | None]:
    """A table's features without a formula, their coding, and the positions of the rows used."""
    if not names:
        raise ValueError("`X` must have at least one column of features. Received: none")
    if (x := table.numbers(names)) is not None:
        return x, None, None
    columns = [table.column(name) for name in names]
    check_complete(columns, "Drop or fill those rows, or use a `formula`, which leaves them out.")
    # A level that occurs only in rows of weight 0 gets no coefficient.
    has_levels = any(column.has_levels for column in columns)
    rows = _counted_rows(per_row, np.ones(table.num_rows, bool)) if has_levels else None
    columns = [column.take(rows) for column in columns]
    coding = ColumnCoding.learn(columns, "trials" in per_row)
    x = coding.matrix(columns, len(columns[0].values))
    check_finite(x, coding.names, rows)
    return x, coding if has_levels else None, rows


def _read_formula(
    text: Any, intercept: bool, table: Table, named: dict[str, str], per_row: dict[str, Column]
) -> tuple[Any, Any, np.ndarray | None, int]:
    """A formula's features and coding, the positions of the rows used, and the number incomplete.

    If the formula has a left side, that is stored in `per_row` as `y`.
    """
    from tflogreg.tables import formula_coding, formulas  # These import formulaic.

    if not isinstance(text, str):
        raise ValueError(f'`formula` must be text, such as "y ~ a + b". Received: {text!r}')
    available = [n for n in table.names if "." in text and n not in named.values()]
    formula = formulas.Formula(text, tuple(map(str, available)), intercept)
    left, terms = formula.parse()
    if left is None and "y" not in per_row:
        raise outcomes.no_outcome()
    factors = [factor for term in terms for factor in term.factors]
    used = dict.fromkeys(n for factor in factors for n in formulas.columns_of(factor, table.names))
    columns = [table.column(name, "the formula") for name in used]
    if left is not None:
        per_row["y"] = _agreed(formulas.outcome(formula, left, table), per_row.get("y"))
    missing = {column.name: column.missing() for column in [*columns, *per_row.values()]}
    is_complete = ~np.any([m if m.ndim == 1 else m.any(1) for m in missing.values()], 0)
    if not is_complete.any():
        counts = {name: int(m.sum()) for name, m in missing.items() if m.any()}
        raise ValueError(
            "Every row has a missing value in a column that the fit uses. Leave the emptiest "
            f"columns out of the formula. Received: these numbers of missing values, {counts}"
        )
    rows = _counted_rows(per_row, is_complete)
    num_rows = table.num_rows if rows is None else len(rows)
    columns = [column.take(rows) for column in columns]
    coding, x = formula_coding.FormulaCoding.learn(
        formula, terms, columns, num_rows, "trials" in per_row
    )
    check_finite(x, coding.names, rows)
    return x, coding, rows, int((~is_complete).sum())


def _agreed(outcome: Column, y: Column | None) -> Column:
    """The formula's outcome, after a check that any `y` agrees with it.

    scikit-learn's searches need `y` as well, and `cross_val_predict` passes it on as class indices.
    """
    if y is not None:
        known = ~outcome.missing()
        ours, theirs = (np.asarray(column.take(known).values) for column in (outcome, y))
        if theirs.dtype.kind == "i":
            ours, theirs = (pd.factorize(v.ravel(), sort=True)[0] for v in (ours, theirs))
        if pd.isna(theirs).any() or not np.array_equal(ours.astype(object), theirs.astype(object)):
            raise ValueError(
                f"`y` differs from the formula's outcome, {outcome.name!r}. Leave `y` out, or "
                "leave the left side out of the formula."
            )
    return outcome


def _checked(per_row: dict[str, Column], class_weight: Any, multilabel: bool) -> dict[str, Any]:
    """The fields of `TrainingData` that come from the arguments other than `X`."""
    optional: dict[str, Any] = {}
    for name in ("sample_weight", "trials"):
        if name in per_row:
            optional[name] = as_weights(name, per_row[name])
    if "offset" in per_row:
        optional["offset"] = as_offset(per_row["offset"])
    for name in {"cluster", "groups"} & per_row.keys():
        check_complete([per_row[name]], f"Give every row a value of `{name}`, or drop those rows.")
        optional[name] = pd.factorize(per_row[name].values, sort=per_row[name].kind != "other")[0]
    weights = optional.pop("sample_weight", None)
    weights = np.ones(len(per_row["y"].values)) if weights is None else weights
    outcome = outcomes.read(per_row["y"], weights, optional.get("trials"), class_weight, multilabel)
    if "offset" in optional and (len(outcome.classes) != 2 or outcome.labels.ndim == 2):
        raise ValueError(
            "`offset` is added to the one score of a fit with two classes. Leave it out, or fit "
            f"two classes at a time. Received: {len(outcome.classes)} classes or labels"
        )
    return outcome._asdict() | optional
