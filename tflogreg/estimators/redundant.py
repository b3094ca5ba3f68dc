"""Leaves redundant features out of an unpenalised fit, and gives them back coefficients of 0."""

import dataclasses
from typing import Any

import numpy as np

from tflogreg import solvers
from tflogreg.estimators import factors
from tflogreg.inference import redundancy
from tflogreg.inference.evidence import MAX_COEFFICIENTS, Evidence, term_names
from tflogreg.inference.ordinal import evidence as ordinal
from tflogreg.solvers.data.rows import Position
from tflogreg.tables.data import TrainingData


class Reduction:
    """The rows without the features that are combinations of earlier ones, which R drops too.

    A penalty determines every coefficient, so a penalised fit keeps all the features.

    Attributes:
        kept: Whether each feature is fitted.
        relations: What makes the others redundant, as `inference.redundancy` describes.
        whole: The rows with all their features.
        data: The rows with the kept features.
        names: The names of the kept features.
    """

    def __init__(self, data: TrainingData, names: list[str], is_penalized: bool) -> None:
        self.whole, self._whole_names = data, names
        self.relations = None if is_penalized else _relations(data)
        self.kept, self.data, self.names = np.ones(data.x.shape[1], bool), data, names
        if self.relations is not None:
            self.kept[redundancy.redundant(self.relations) - data.intercept] = False
            kept = np.flatnonzero(self.kept)
            self.names = [names[i] for i in kept]
            own: Any = self.names if data.names else [Position(i) for i in kept]
            self.data = dataclasses.replace(data, x=data.x[:, kept], names=own)

    def whole_fit(self, fit: solvers.Fit) -> solvers.Fit:
        """The fit of the kept features, with weights of 0 for the others."""
        if self.relations is None:
            return fit
        kernel = np.zeros((len(self.kept), fit.kernel.shape[1]), fit.kernel.dtype)
        kernel[self.kept] = fit.kernel
        return fit._replace(kernel=kernel)

    def whole_evidence(self, found: Evidence) -> Evidence:
        """The evidence of the kept features, with a term for each of the others."""
        indicators = np.flatnonzero(factors.indicators(self.whole.counted()))
        found = dataclasses.replace(found, indicators=tuple(indicators.tolist()))
        if self.relations is None:
            return found
        terms = term_names(self._whole_names, self.data.intercept)
        terms = ordinal.term_names(self._whole_names, found.classes) if found.is_ordinal else terms
        relations = np.pad(self.relations, [(0, len(terms) - len(self.relations)), (0, 0)])
        places = np.delete(np.eye(len(terms)), redundancy.redundant(relations), 1)
        sums = dataclasses.replace(found.information, to_user=places @ found.information.to_user)
        return dataclasses.replace(
            found,
            terms=terms,
            coefficients=found.coefficients @ places.T,
            information=sums,
            relations=relations,
        )


def _relations(data: TrainingData) -> np.ndarray | None:
    width = data.x.shape[1] + data.intercept
    if not data.x.shape[1] or width > MAX_COEFFICIENTS:
        return None
    x = data.counted().x
    found = redundancy.relations(x, data.intercept)
    rank = width - found.shape[1]
    # With a coefficient for each row the classes are separated, whichever features are kept. All
    # of them then predict better than the first few.
    is_saturated = rank >= x.shape[0] and data.trials is None
    return found if 0 < rank < width and not is_saturated else None
