"""A link that the library lacks, shared by the tests."""

from dataclasses import dataclass

from tflogreg import families

# Tests register links of their own under other names.
BUILT_IN = [
    link() for link in families.config.LINKS.values() if link.__module__.startswith("tflogreg.")
]


@dataclass(frozen=True)
class LogLog(families.Link):
    """A user's link, with `F(z) = exp(-exp(-z))`."""

    def values(self, z):
        return families.Cloglog().values(-z)[::-1]

    def gradients(self, z):
        return tuple(-side for side in families.Cloglog().gradients(-z)[::-1])

    def curvatures(self, z):
        return families.Cloglog().curvatures(-z)[::-1]
