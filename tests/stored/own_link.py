"""A user's own link, which a stored pickle names by this module's path."""

from dataclasses import dataclass

from tflogreg import families


@dataclass(frozen=True)
class Steep(families.Link):
    """The logit of `slope` times the score."""

    slope: float

    def values(self, z):
        return families.Logit().values(self.slope * z)

    def gradients(self, z):
        return tuple(self.slope * g for g in families.Logit().gradients(self.slope * z))

    def curvatures(self, z):
        return tuple(self.slope**2 * c for c in families.Logit().curvatures(self.slope * z))
