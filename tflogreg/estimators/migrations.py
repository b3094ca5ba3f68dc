"""Lets pickles of version 0.1 load. They name two modules that have since been renamed.

A pickle names the estimator's class before those, so this module is always imported in time.
"""

import sys
import types
from typing import Any

from tflogreg import families
from tflogreg.estimators import evidence
from tflogreg.solvers import information


class OldEvidence:
    """Loads version 0.1's `Evidence`, which stored its link by name, as the current class."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, link=families.LINKS[state["link"]]())
        self.__class__ = evidence.Evidence  # type: ignore[assignment]


def _provide(name: str, **classes: type) -> None:
    sys.modules[name] = module = types.ModuleType(name)
    vars(module).update(classes)


_provide("tflogreg.estimators.inference", Evidence=OldEvidence)
_provide("tflogreg.solvers.inference", Information=information.Information)
