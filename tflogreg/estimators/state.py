"""What a pickled estimator holds: plain values and public classes, under a format number.

Our internal records are stored as dictionaries of their fields, so that their classes are free to
move. A new field or parameter with a default needs nothing more. To rename or drop one, or to
change its meaning, raise `FORMAT` and add a step to `migrations.upgrade`.
"""

import dataclasses
from typing import Any

from tflogreg import solvers
from tflogreg.estimators import migrations
from tflogreg.inference.evidence import Evidence
from tflogreg.inference.information import Information
from tflogreg.inference.profiles import Profile
from tflogreg.tables.coding import ColumnCoding, Term, Variable
from tflogreg.tables.data import Features
from tflogreg.tables.fingerprints import Fingerprint
from tflogreg.tables.levels import LevelCoding

FORMAT = 3
"""Releases 0.1 and 0.2 stored no number. `migrations` calls their formats 1 and 2."""

type State = dict[str, Any]


def pack(attributes: State) -> State:
    """The state to pickle for an estimator with these attributes."""
    records = {name: _plain(attributes[name]) for name in _READERS if name in attributes}
    return {**attributes, **records, "_format": FORMAT}


def unpack(state: State) -> State:
    """The attributes of an estimator that this release or an earlier one pickled."""
    state = migrations.upgrade(dict(state))
    if (found := state.pop("_format")) > FORMAT:
        raise ValueError(
            "A later release of tflogreg pickled this estimator. Upgrade tflogreg to load it. "
            f"Expected a format of at most {FORMAT}. Received: format {found}"
        )
    return state | {name: read(state[name]) for name, read in _READERS.items() if name in state}


def _plain(value: Any) -> Any:
    if isinstance(value, Variable | Term):
        return value._asdict()
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if type(value) is dict:
        return {key: _plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        # A link is a public class, or the user's own. Cached values aren't fields.
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {name: v if name in ("link", "classes") else _plain(v) for name, v in fields.items()}
    return value


def _features(fields: State) -> Features:
    return Features(**fields | {"coding": fields["coding"] and _coding(fields["coding"])})


def _coding(fields: State) -> Any:
    fields = fields | {"variables": [Variable(**variable) for variable in fields["variables"]]}
    if "factors" not in fields:
        fields["levels"] = {name: LevelCoding(**own) for name, own in fields["levels"].items()}
        return ColumnCoding(**fields)
    from tflogreg.tables.formulas import coding, factors, parsing  # These import formulaic.

    def factor(own: State) -> factors.Factor:
        own = own | {"expression": parsing.Expression(**own["expression"])}
        own["levels"] = own["levels"] and LevelCoding(**own["levels"])
        return factors.Factor(**own)

    fields["left"] = fields["left"] and factor(fields["left"])
    fields["factors"] = [factor(own) for own in fields["factors"]]
    fields["terms"] = [Term(**term) for term in fields["terms"]]
    return coding.FormulaCoding(**fields)


def _evidence(fields: State | str) -> Evidence | str:
    if isinstance(fields, str):  # It says why the fit has no summary.
        return fields
    fields = fields | {"information": Information(**fields["information"])}
    if profiles := fields.get("profiles"):
        fields["profiles"] = tuple(Profile(**profile) for profile in profiles)
    return Evidence(**fields)


_READERS: dict[str, Any] = {
    "_features": _features,
    "_evidence": _evidence,
    "_fingerprint": lambda fields: fields and Fingerprint(**fields),
    "_factors": lambda fields: fields and solvers.Factors(**fields),
    "_penalty": lambda fields: solvers.Penalty(**fields),
}
