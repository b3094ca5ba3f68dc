"""Validates the arguments of `fit`, and reads them into arrays."""

from typing import Any

import numpy as np
import pandas as pd

from tflogreg.tables import outcomes
from tflogreg.tables.arguments import as_matrix, as_offset, as_weights, check_in_line, read_argument
from tflogreg.tables.coding import Coding, ColumnCoding
from tflogreg.tables.columns import Column, check_complete, is_series, read_column
from tflogreg.tables.data import Features, TrainingData
from tflogreg.tables.frames import Table
from tflogreg.tables.levels import Unseen
from tflogreg.validation import check_finite


def read(
    X: Any,
    arguments: dict[str, Any],
    *,
    formula: Any,
    intercept: bool,
    class_weight: Any,
    multilabel: bool,
    unseen: Unseen,
    ordered: bool = False,
) -> TrainingData:
    """The rows that `fit(X, **arguments)` is to fit.

    `multilabel` says whether `y` may be that, and `ordered` whether its classes must have an order.
    """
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
    check_in_line(X, arguments)
    features, rows, num_missing = Features(given=tuple(arguments)), None, 0
    if table is not None:
        if not num_rows:
            raise ValueError("`X` must have at least one row. Received: an empty table")
        coding: Coding | None
        columns = [name for name in table.names if name not in named.values()]
        copies = _copies_of_outcome(table, columns, arguments.get("y"))
        if formula is None:
            if copies:
                raise ValueError(
                    f"The outcome {copies[0]!r} is also a column of `X`, so it would predict "
                    f"itself. Drop that column, or pass its name as y={copies[0]!r}."
                )
            x, coding, rows = _read_columns(table, columns, per_row, unseen)
        else:
            dot = [name for name in columns if name not in copies]
            x, coding, rows, num_missing = _read_formula(
                formula, intercept, table, dot, per_row, unseen
            )
            columns, intercept = coding.columns, coding.intercept
        features = Features(columns, coding, named, features.given, formula is not None)
    if rows is not None:
        per_row = {name: column.take(rows) for name, column in per_row.items()}
    names = None if features.columns is None else [str(name) for name in features.columns]
    checked, y = _checked(per_row, class_weight, multilabel, ordered), per_row["y"]
    outcomes.check_spellings(y, checked["classes"])
    # An array of numbers says what its classes are, but a table's column may not hold classes.
    given = arguments.get("y")
    if given is None or isinstance(given, str) or is_series(given) or formula is not None:
        outcomes.check_not_measured(y, checked["classes"], formula is not None)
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


def _copies_of_outcome(table: Table, names: list[Any], y: Any) -> list[Any]:
    """The column that `y` was taken from, in a list of one, or an empty list."""
    name = getattr(y, "name", None)
    if not is_series(y) or name is None or names.count(name) != 1:
        return []
    ours, theirs = (pd.Series(c.values) for c in (table.column(name), read_column(name, y)))
    return [name] if ours.equals(theirs) else []


def _counts(per_row: dict[str, Column], num_rows: int) -> np.ndarray:
    """How many single rows each row stands for, which is 0 if that is missing."""
    counts = np.ones(num_rows)
    for name in ("sample_weight", "trials"):
        if name in per_row:
            values = np.where(per_row[name].missing(), 0, per_row[name].numbers())
            counts *= as_weights(name, Column(name, "number", values))
    return counts


def _read_columns(
    table: Table, names: list[Any], per_row: dict[str, Column], unseen: Unseen
) -> tuple[Any, Coding | None, np.ndarray | None]:
    """A table's features without a formula, their coding, and the positions of the rows used."""
    if not names:
        raise ValueError("`X` must have at least one column of features. Received: none")
    if (x := table.numbers(names)) is not None:
        return x, None, None
    columns = [table.column(name) for name in names]
    needed = columns + [per_row[name] for name in ("sample_weight", "trials") if name in per_row]
    check_complete(needed, "Drop or fill those rows, or use a `formula`, which leaves them out.")
    counts = _counts(per_row, table.num_rows)
    if not counts.any():
        raise outcomes.no_weight()
    # A level that occurs only in rows of weight 0 gets no coefficient.
    has_levels, rows = any(column.has_levels for column in columns), None
    if has_levels and not counts.all():
        rows = np.flatnonzero(counts)
        columns, counts = [column.take(rows) for column in columns], counts[rows]
    coding = ColumnCoding.learn(columns, counts, "trials" in per_row, unseen)
    x = coding.matrix(columns, len(counts)).x
    check_finite(x, coding.names, rows)
    return x, coding if has_levels else None, rows


def _read_formula(
    text: Any,
    intercept: bool,
    table: Table,
    dot: list[Any],
    per_row: dict[str, Column],
    unseen: Unseen,
) -> tuple[Any, Any, np.ndarray | None, int]:
    """A formula's features and coding, the positions of the rows used, and the number incomplete.

    If the formula has a left side, that is stored in `per_row` as `y`.
    """
    from tflogreg.tables.formulas import parsing  # These import formulaic.
    from tflogreg.tables.formulas.coding import FormulaCoding

    if not isinstance(text, str):
        raise ValueError(f'`formula` must be text, such as "y ~ a + b". Received: {text!r}')
    formula = parsing.parse(text, table.names, dot, intercept)
    if formula.outcome is None and "y" not in per_row:
        raise outcomes.no_outcome()
    columns = {name: table.column(name, "the formula") for name in formula.columns()}
    coding, counts = FormulaCoding.of(formula, columns), _counts(per_row, table.num_rows)
    if counts.any() and (outcome := coding.outcome(table, counts)) is not None:
        per_row["y"] = _agreed(outcome, per_row.get("y"))
    needed = [*(columns[name] for name in coding.required), *per_row.values()]
    is_complete = ~np.any([c.missing().reshape(table.num_rows, -1).any(1) for c in needed], 0)
    counts *= is_complete
    if not counts.any() and (is_complete.any() or not needed):
        raise outcomes.no_weight()
    x, rows = coding.learn(columns, counts, "trials" in per_row, unseen)
    if x is None:
        missing = {c.name: int(c.missing().sum()) for c in [*columns.values(), *per_row.values()]}
        raise ValueError(
            "Every row has a missing value in a term or an argument that the fit uses. Leave the "
            "emptiest columns out of the formula. Received: these numbers of missing values, "
            f"{ {name: count for name, count in missing.items() if count} }"
        )
    check_finite(x, coding.names, rows)
    return x, coding, rows, int((~is_complete).sum() + np.count_nonzero(counts) - x.shape[0])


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


def _checked(
    per_row: dict[str, Column], class_weight: Any, multilabel: bool, ordered: bool
) -> dict[str, Any]:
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
    if ordered:
        return outcomes.read_ordered(per_row["y"], weights, class_weight)._asdict() | optional
    outcome = outcomes.read(per_row["y"], weights, optional.get("trials"), class_weight, multilabel)
    if "offset" in optional and (len(outcome.classes) != 2 or outcome.labels.ndim == 2):
        raise ValueError(
            "`offset` is added to the one score of a fit with two classes. Leave it out, or fit "
            f"two classes at a time. Received: {len(outcome.classes)} classes or labels"
        )
    return outcome._asdict() | optional
