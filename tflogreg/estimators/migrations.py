"""Upgrades the estimators that earlier releases pickled. No other module knows their old paths.

Releases 0.1 and 0.2 pickled internal classes by their module paths. Each such path is entered in
`sys.modules`, where `pickle` looks first, with stand-ins that only hold their fields. A pickle
names the estimator's own class before those, so this module is always imported in time.
"""

import sys
import types
from collections import namedtuple
from typing import Any

import numpy as np

from tflogreg import families

type State = dict[str, Any]


class Record:
    """Stands in for a dataclass."""


Variable = namedtuple("Variable", ["kind", "names", "features", "column", "values"])

OLD_MODULES: dict[str, dict[str, type]] = {
    # Release 0.1:
    "tflogreg.estimators.inference": {"Evidence": Record},
    "tflogreg.solvers.inference": {"Information": Record},
    # Release 0.2:
    "tflogreg.estimators.coding": {"ColumnCoding": Record, "Variable": Variable},
    "tflogreg.estimators.evidence": {"Evidence": Record},
    "tflogreg.estimators.formula_coding": {"FormulaCoding": Record},
    "tflogreg.estimators.formulas": {"Formula": Record},
    "tflogreg.estimators.training": {"Features": Record},
    "tflogreg.solvers.information": {"Information": Record},
    "tflogreg.solvers.profiles": {"Profile": Record},
}
"""No real module can have one of these paths, because its stand-in would hide it."""

for _path, _classes in OLD_MODULES.items():
    sys.modules[_path] = types.ModuleType(_path)
    vars(sys.modules[_path]).update(_classes)


def upgrade(state: State) -> State:
    """An estimator's pickled state, in the current format or a later one."""
    if "_format" not in state:
        state["_format"] = 2 if "formula" in state else 1
    for number, step in {1: _from_release_0_1, 2: _from_release_0_2}.items():
        if state["_format"] == number:
            step(state)
            state["_format"] += 1
    return state


def _from_release_0_1(state: State) -> None:
    """It had no formulas, tables or Firth's fit, and stored the evidence's link by name."""
    state["formula"] = None
    if "link" in state and "l2" in state:  # Only `LogisticRegression` has both.
        state["firth"] = False
    if "coef_" in state:
        state["_features"], state["_event_sign"] = types.SimpleNamespace(coding=None), 1
    if not isinstance(state.get("_evidence", ""), str):
        evidence = state["_evidence"] = types.SimpleNamespace(**vars(state["_evidence"]))
        evidence.link = families.LINKS[evidence.link]()


def _from_release_0_2(state: State) -> None:
    """It stored records as objects, which become dictionaries."""
    _keep_penalties(state)
    if "coef_" not in state:
        return
    state["_penalty"] = _fields(state["_penalty"])
    features = state["_features"] = _fields(state["_features"])
    if features["coding"] is not None:
        coding = features["coding"] = _fields(features["coding"])
        coding["variables"] = [variable._asdict() for variable in coding["variables"]]
        if "formula" in coding:
            coding["formula"] = _fields(coding["formula"])
    if not isinstance(state.get("_evidence", ""), str):
        evidence = state["_evidence"] = _fields(state["_evidence"])
        evidence["information"] = _fields(evidence["information"])
        if evidence.get("profiles"):
            evidence["profiles"] = [_fields(profile) for profile in evidence["profiles"]]


def _keep_penalties(state: State) -> None:
    """Release 0.2 never standardised, and its cross-validation spread its strengths otherwise."""
    if "l2" in state or "penalties" in state:
        state |= {"standardize": None, "penalty_factor": None}
    if "penalties" not in state:
        return
    state["selection"] = "min"
    if np.ndim(state["penalties"]) == 0:
        state["standardize"] = False
    if "penalties_" in state:
        if np.ndim(state["penalties"]) == 0:  # So that fitting again tries the same strengths.
            state["penalties"], state["standardize"] = state["penalties_"].tolist(), None
        state["l1_ratio_"] = float(state["l1_ratio"])
        state["_l1_ratios"] = np.full(len(state["penalties_"]), state["l1_ratio_"])
        # It made no path on all the rows, so the folds' mean count stands in.
        state["_nonzero"] = state["coef_paths_"].any(2).sum(2).mean(0).round().astype(int)


def _fields(record: Any) -> State:
    return dict(vars(record))  # A copy, since two estimators in one pickle may share a record.
