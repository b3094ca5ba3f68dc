"""Validates the arguments of `fit`, and reads them into arrays."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from tflogreg.estimators import outcomes, tables
from tflogreg.estimators.coding import Coding, ColumnCoding, check_complete, check_finite
from tflogreg.estimators.tables import Column, Table

_PER_ROW = ("x", "labels", "sample_weight", "offset", "trials", "cluster", "groups")


@dataclass(frozen=True)
class Features:
    """Where the features came from, which is what prediction must know.

    Attributes:
        columns: The names of the table's columns, or `None` for an array.
        coding: What codes those columns, or `None` if they were all numbers.
        named: The arguments of `fit` that were given as the name of a column.
        given: The arguments of `fit` that were given at all.
        has_formula: Whether columns are found by name, and rows may have missing values.
    """

    columns: list[Any] | None = None
    coding: Coding | None = None
    named: Mapping[str, str] | None = None
    given: tuple[str, ...] = ()
    has_formula: bool = False


@dataclass(frozen=True)
class TrainingData:
    """The rows to fit.

    Attributes:
        x: The features, dense or CSR.
        labels: Indices into `classes`, rows of 0 and 1 for multi-label, or numbers of successes.
        classes: The sorted classes.
        order: The positions in `classes` of the outcome's levels, with the reference first.
        class_weight: `None`, "balanced", or a factor for each class.
        offset: What is added to the event's score.
        intercept: Whether the model has one. A formula can remove it.
        rows: The positions of these rows in `X`, or `None` if they are all of them.
        num_given: The number of rows of `X`.
        num_missing: The number of rows of `X` that were left out for a missing value.
    """

    x: Any
    labels: np.ndarray
    classes: np.ndarray
    order: list[int]
    sample_weight: np.ndarray
    class_weight: Any
    features: Features
    names: list[str] | None
    intercept: bool
    offset: np.ndarray | None = None
    trials: np.ndarray | None = None
    cluster: np.ndarray | None = None
    groups: np.ndarray | None = None
    rows: np.ndarray | None = None
    num_given: int = 0
    num_missing: int = 0

    @property
    def event_sign(self) -> int:
        """-1 if the event is the first of two sorted classes, whose score is the negated one."""
        return -1 if self.order == [1, 0] else 1

    @property
    def default_dtype(self) -> str:
        """The dtype of the coefficients, unless the estimator's `dtype` sets it."""
        return "float32" if self.x.dtype == np.float32 else "float64"

    def take(self, rows: np.ndarray) -> TrainingData:
        """Some of the rows."""
        present = {name: getattr(self, name) for name in _PER_ROW}
        return replace(self, **{name: v[rows] for name, v in present.items() if v is not None})

    def counted(self) -> TrainingData:
        """The rows that have weight, and at least one trial."""
        counts = self.sample_weight if self.trials is None else self.sample_weight * self.trials
        return self if counts.all() else self.take(np.flatnonzero(counts))

    def ungrouped(self) -> TrainingData:
        """Each row of counts as a weighted row of failures and a weighted row of successes."""
        if self.trials is None:
            return self
        rows, labels, weights = outcomes.ungroup(self.labels, self.trials, self.sample_weight)
        return replace(self.take(rows), labels=labels, sample_weight=weights, trials=None)

    def weights(self) -> np.ndarray:
        """The weight of each ungrouped row in the objective, with its class's weight."""
        if self.class_weight is None:
            return self.sample_weight
        factors = self.class_weight
        if isinstance(factors, str):
            totals = np.bincount(self.labels, self.sample_weight)
            factors = totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, np.inf)
        return self.sample_weight * factors[self.labels]


def read(estimator: Any, X: Any, arguments: dict[str, Any]) -> TrainingData:
    """The rows that `estimator.fit(X, **arguments)` is to fit."""
    table = Table.of(X)
    arguments = {name: value for name, value in arguments.items() if value is not None}
    named = {name: value for name, value in arguments.items() if isinstance(value, str)}
    intercept = bool(getattr(estimator, "fit_intercept", True))
    if "y" not in arguments and estimator.formula is None:
        raise outcomes.no_outcome()
    x = as_matrix(X) if table is None and estimator.formula is None else None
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
        if estimator.formula is None:
            columns = [name for name in table.names if name not in named.values()]
            x, coding, rows = _read_columns(table, columns, per_row)
        else:
            x, coding, rows, num_missing = _read_formula(estimator, table, named, per_row)
            columns, intercept = coding.columns, coding.intercept
        features = Features(columns, coding, named, features.given, estimator.formula is not None)
    if rows is not None:
        per_row = {name: column.take(rows) for name, column in per_row.items()}
    names = None if features.columns is None else [str(name) for name in features.columns]
    checked, y = _checked(estimator, per_row), per_row["y"]
    # An array or a category says what its classes are, but a table's text may have typing errors.
    is_column = y.kind == "text" or (y.kind == "other" and tables.is_series(arguments.get("y")))
    if table is not None and is_column:
        tables.check_spaces(y.name, [c for c in checked["classes"].tolist() if isinstance(c, str)])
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


def as_matrix(x: Any) -> Any:
    """An array or sparse matrix of numbers, as a dense or CSR matrix. It may hold NaN."""
    if type(x) is np.ndarray and x.ndim == 2 and x.size and x.dtype.kind in "fiub":
        return x
    try:
        x = check_array(x, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    except ValueError as error:
        if "string" in str(error):
            error.add_note("To have text coded as levels, pass `X` as a data frame.")
        raise
    # A list with `None` in it passes that check as an array of objects.
    return x.astype(np.float64) if x.dtype == object else x


def read_argument(name: str, value: Any, table: Table | None, num_rows: int) -> Column:
    """An argument that has a value for each row, and may be given as the name of a column."""
    if isinstance(value, str):
        if table is None:
            raise ValueError(
                f"`{name}` can be the name of a column only if `X` is a data frame. Pass the "
                f"values themselves. Received: {name}={value!r}"
            )
        return table.column(value, f"`{name}`")
    if name != "y" and np.isscalar(value):
        value = np.full(num_rows, value)
    if name == "y" and isinstance(value, pd.Series) and pd.api.types.is_string_dtype(value.dtype):
        value = value.to_numpy(object)  # Labels are taken as they are, even blank ones.
    if not tables.is_series(value):
        value = value.toarray() if sparse.issparse(value) else np.asarray(value)
    shape = value.shape if isinstance(value, np.ndarray) else (len(value),)
    if shape[:1] != (num_rows,) or len(shape) > (2 if name == "y" else 1):
        raise ValueError(
            f"`{name}` must have one value for each of the {num_rows:,} rows of `X`. "
            f"Received: `{name}` of shape {shape}"
        )
    # An array of labels keeps its dtype, which becomes that of the predictions.
    if isinstance(value, np.ndarray) and (name == "y" or value.dtype.kind in "fiub"):
        is_number = value.dtype.kind in "fiub" or tables.holds_numbers(value)
        return Column(name, "number" if is_number else "other", value)
    return tables.read_column(name, value)


def checked_numbers(name: str, column: Column, least: float = -np.inf) -> np.ndarray:
    """The values of an argument, as finite floats."""
    values = column.numbers().astype(np.float64, copy=False)
    is_valid = np.isfinite(values) & (values >= least)
    if not is_valid.all():
        row = is_valid.argmin()
        raise ValueError(
            f"`{name}` must hold finite{'' if least < 0 else ', non-negative'} numbers, with no "
            f"NaN or infinity. Received: {values[row]} in row {row}"
        )
    return values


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
    estimator: Any, table: Table, named: dict[str, str], per_row: dict[str, Column]
) -> tuple[Any, Any, np.ndarray | None, int]:
    """A formula's features and coding, the positions of the rows used, and the number incomplete.

    If the formula has a left side, that is stored in `per_row` as `y`.
    """
    from tflogreg.estimators import formula_coding, formulas  # These import formulaic.

    text = estimator.formula
    if not isinstance(text, str):
        raise ValueError(f'`formula` must be text, such as "y ~ a + b". Received: {text!r}')
    available = [n for n in table.names if "." in text and n not in named.values()]
    fit_intercept = bool(getattr(estimator, "fit_intercept", True))
    formula = formulas.Formula(text, tuple(map(str, available)), fit_intercept)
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


def _checked(estimator: Any, per_row: dict[str, Column]) -> dict[str, Any]:
    """The fields of `TrainingData` that come from the arguments other than `X`."""
    optional: dict[str, Any] = {}
    for name, least in [("sample_weight", 0.0), ("trials", 0.0), ("offset", -np.inf)]:
        if name in per_row:
            optional[name] = checked_numbers(name, per_row[name], least)
    for name in {"cluster", "groups"} & per_row.keys():
        check_complete([per_row[name]], f"Give every row a value of `{name}`, or drop those rows.")
        optional[name] = pd.factorize(per_row[name].values, sort=per_row[name].kind != "other")[0]
    weights = optional.pop("sample_weight", None)
    weights = np.ones(len(per_row["y"].values)) if weights is None else weights
    class_weight = getattr(estimator, "class_weight", None)
    outcome = outcomes.read(estimator, per_row["y"], weights, optional.get("trials"), class_weight)
    if "offset" in optional and (len(outcome.classes) != 2 or outcome.labels.ndim == 2):
        raise ValueError(
            "`offset` is added to the one score of a fit with two classes. Leave it out, or fit "
            f"two classes at a time. Received: {len(outcome.classes)} classes or labels"
        )
    return outcome._asdict() | optional
