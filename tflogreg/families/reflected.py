"""The mirror image of a link, for an outcome whose event is the first of the sorted classes."""

from dataclasses import dataclass

from tflogreg.families.arrays import Array
from tflogreg.families.binary import FromTerms, Link
from tflogreg.families.terms import Terms


@dataclass(frozen=True)
class Reflected(FromTerms, Link):
    """Gives the negative label the probability that `base` gives the positive one at `-z`."""

    base: Link

    def terms(self, positive: Array, negative: Array, z: Array, order: int = 2) -> Terms:
        value, gradient, curvature = self.base.terms(negative, positive, -z, order)
        return Terms(value, -gradient if order else None, curvature)
