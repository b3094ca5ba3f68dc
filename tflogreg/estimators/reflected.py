"""The mirror image of a link, for an outcome whose event is the first of the sorted classes."""

from dataclasses import dataclass

from tflogreg import families
from tflogreg.families.arrays import Array
from tflogreg.families.binary import FromTerms


@families.register("reflected")
@dataclass(frozen=True)
class Reflected(FromTerms, families.Link):
    """Gives the negative label the probability that `base` gives the positive one at `-z`."""

    base: families.Link

    def terms(self, positive: Array, negative: Array, z: Array, order: int = 2) -> families.Terms:
        value, gradient, curvature = self.base.terms(negative, positive, -z, order)
        return families.Terms(value, -gradient if order else None, curvature)
