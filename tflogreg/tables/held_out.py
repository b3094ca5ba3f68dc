"""Reads the outcomes and weights of the rows that a fit is scored on."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tflogreg.tables import outcomes, spellings
from tflogreg.tables.arguments import as_weights, read_argument
from tflogreg.tables.columns import check_complete
from tflogreg.tables.data import Features
from tflogreg.tables.inputs import Inputs


class HeldOut(NamedTuple):
    """Complete rows with one outcome each. `y` holds the classes or, for counts, 0 and 1."""

    inputs: Inputs
    y: np.ndarray
    weights: np.ndarray


def read(features: Features, rows: Inputs, y: Any, sample_weight: Any, trials: Any) -> HeldOut:
    """The arguments of `score`. `y` and `trials` default to the columns that the fit named."""
    table, named = rows.table, features.named or {}
    given = {
        "y": named.get("y") if y is None else y,
        "trials": named.get("trials") if trials is None else trials,
        "sample_weight": sample_weight,
    }
    per_row = {
        name: read_argument(name, value, table, rows.num_rows)
        for name, value in given.items()
        if value is not None
    }
    if "y" not in per_row:
        coding: Any = features.coding
        outcome = coding.outcome(table) if features.has_formula else None
        if outcome is None:
            raise outcomes.no_outcome()
        per_row["y"] = outcome
    if "trials" in features.given and "trials" not in per_row:
        raise ValueError("The fit's `y` counted successes, so `score` needs `trials` too.")
    if features.has_formula:
        per_row = {name: column.take(rows.rows) for name, column in per_row.items()}
        missing = [c.missing().reshape(len(c.values), -1).any(1) for c in per_row.values()]
        known = np.flatnonzero(~np.any(missing, 0))
        rows, per_row = _take(rows, known), {name: c.take(known) for name, c in per_row.items()}
    check_complete([per_row["y"]], "Drop those rows.")
    weights = np.ones(rows.x.shape[0])
    if "sample_weight" in per_row:
        weights = as_weights("sample_weight", per_row["sample_weight"])
    if "trials" not in per_row:
        y = np.asarray(per_row["y"].values)
        return HeldOut(rows, y[:, 0] if y.shape[1:] == (1,) else y, weights)
    totals = as_weights("trials", per_row["trials"])
    successes = outcomes.successes(per_row["y"], totals)
    kept, labels, weights = outcomes.ungroup(successes, totals, weights)
    return HeldOut(_take(rows, kept), labels, weights)


def check_spellings(y: np.ndarray, classes: np.ndarray) -> None:
    """Raises for a label that would count as a mistake only because of its case or spaces."""
    if classes.dtype.kind in "OU" and y.dtype.kind in "OU":
        known = [label for label in classes.tolist() if isinstance(label, str)]
        for label in set(pd.unique(y.ravel()).tolist()).difference(known):
            for own in known if isinstance(label, str) else ():
                spellings.check_twins("y", [own, label])


def _take(rows: Inputs, kept: np.ndarray) -> Inputs:
    return Inputs(rows.x[kept], None if rows.offset is None else rows.offset[kept])
