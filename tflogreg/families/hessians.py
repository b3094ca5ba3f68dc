"""Each row's Hessian by its scores, held in as few numbers as its structure allows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from tflogreg.families.arrays import Array, namespace, quiet


class Hessians(ABC):
    """One symmetric matrix for each row of scores."""

    @abstractmethod
    def times(self, direction: Array) -> Array:
        """Each row's matrix times that row of `direction`."""

    @abstractmethod
    def diagonal(self) -> Array:
        """The diagonals, in the shape of the scores."""

    @abstractmethod
    def matrices(self) -> Array:
        """The whole matrices, with one axis more than the scores."""

    def coupling(self) -> list[tuple[float, np.ndarray]]:
        """Signs `s` and vectors `v` for which `Σ s·v·vᵀ` equals each matrix off its diagonal.

        The solver, which runs in NumPy, builds the Hessian by the weights from them.
        """
        values, vectors = np.linalg.eigh(self.matrices())
        roots = vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]
        return [(1.0, root) for root in np.moveaxis(roots, -1, 0)]


@dataclass(frozen=True, eq=False)
class Diagonal(Hessians):
    """The Hessians of a loss that is a sum of one term a score."""

    values: Array

    def times(self, direction: Array) -> Array:
        return self.values * direction

    def diagonal(self) -> Array:
        return self.values

    def matrices(self) -> Array:
        return _with_diagonal(0.0, self.values)


@dataclass(frozen=True, eq=False)
class Full(Hessians):
    """Hessians with no structure, of shape `(..., scores, scores)`."""

    values: Array

    def times(self, direction: Array) -> Array:
        return namespace(direction).row_sum(self.values * direction[..., None, :])[..., 0]

    def diagonal(self) -> Array:
        xp = namespace(self.values)
        return xp.row_sum(xp.where(_identity(self.values), self.values, 0.0))[..., 0]

    def matrices(self) -> Array:
        return self.values


@dataclass(frozen=True, eq=False)
class Multinomial(Hessians):
    """`total · (diag(p) - p pᵀ)`, without the row and the column of a reference class.

    Attributes:
        probabilities: `p`, for every class.
        total: the sum of each row's labels, with the class axis kept, or the number 1.
        reference_class: the class that has no score, if there is one.
    """

    probabilities: Array
    total: Array = 1.0
    reference_class: int | None = None

    @quiet
    def times(self, direction: Array) -> Array:
        p = self.probabilities
        centered = center(p, with_zero_at(self.reference_class, direction))
        return without(self.reference_class, self.total * p * centered)

    def diagonal(self) -> Array:
        p, xp = self.probabilities, namespace(self.probabilities)
        # Where one class is nearly certain, 1 - p would round to 0 but the others' sum does not.
        is_likeliest = p > 0.5
        others = xp.where(is_likeliest, xp.row_sum(xp.where(is_likeliest, 0.0, p)), 1.0 - p)
        return without(self.reference_class, self.total * p * others)

    def matrices(self) -> Array:
        p = without(self.reference_class, self.probabilities)
        return _with_diagonal(-(self.total * p)[..., :, None] * p[..., None, :], self.diagonal())

    def coupling(self) -> list[tuple[float, np.ndarray]]:
        return [(-1.0, self.total**0.5 * without(self.reference_class, self.probabilities))]


@dataclass(frozen=True, eq=False)
class AgainstOwnClass(Hessians):
    """`Σⱼ cⱼ (e_y - eⱼ)(e_y - eⱼ)ᵀ`, for a loss of the leads `z_y - zⱼ` of the labelled class `y`.

    Attributes:
        is_own: true at each row's labelled class.
        curvatures: `c`, which is 0 at that class.
    """

    is_own: Array
    curvatures: Array

    def times(self, direction: Array) -> Array:
        xp = namespace(direction)
        weighted = self.curvatures * (direction - xp.row_sum(xp.where(self.is_own, direction, 0.0)))
        return xp.where(self.is_own, -xp.row_sum(weighted), weighted)

    def diagonal(self) -> Array:
        xp = namespace(self.curvatures)
        return xp.where(self.is_own, xp.row_sum(self.curvatures), self.curvatures)

    def matrices(self) -> Array:
        c, xp = self.curvatures, namespace(self.curvatures)
        own = xp.astype(self.is_own, c.dtype)
        coupling = own[..., :, None] * c[..., None, :] + c[..., :, None] * own[..., None, :]
        return _with_diagonal(-coupling, self.diagonal())

    def coupling(self) -> list[tuple[float, np.ndarray]]:
        # Both vectors have the size of a curvature's root, so that subtracting them loses little.
        root = np.sqrt(self.curvatures.max(-1, keepdims=True))
        others = self.curvatures / np.where(root, root, 1.0)
        return [(-1.0, others + self.is_own * root), (1.0, others)]


@dataclass(frozen=True, eq=False)
class Springs(Hessians):
    """`Σ c·(eᵢ - eⱼ)(eᵢ - eⱼ)ᵀ` over the three pairs among a location and two thresholds.

    Attributes:
        is_lower: true at the threshold below each row's class. The location, which is the first
            score, has no entry here.
        is_upper: the same for the threshold above.
        lower: `c` for the location and the lower threshold, with the last axis kept.
        upper: `c` for the location and the upper threshold.
        gap: `c` for the two thresholds.
    """

    is_lower: Array
    is_upper: Array
    lower: Array
    upper: Array
    gap: Array

    def _pairs(self) -> list[tuple[Array, Array]]:
        xp = namespace(self.gap)
        lower, upper = (xp.astype(at, self.gap.dtype) for at in (self.is_lower, self.is_upper))
        zero = xp.zeros_like(self.gap)
        return [
            (self.lower, xp.concat([zero - 1.0, lower])),
            (self.upper, xp.concat([zero - 1.0, upper])),
            (self.gap, xp.concat([zero, upper - lower])),
        ]

    def times(self, direction: Array) -> Array:
        xp = namespace(direction)
        return sum(c * xp.row_sum(v * direction) * v for c, v in self._pairs())

    def diagonal(self) -> Array:
        return sum(c * v * v for c, v in self._pairs())

    def matrices(self) -> Array:
        return sum((c * v)[..., :, None] * v[..., None, :] for c, v in self._pairs())


def center(probabilities: Array, direction: Array) -> Array:
    """`direction` minus its mean under `probabilities`."""
    xp = namespace(probabilities)
    # Measuring from the likeliest class keeps the small terms that its own term would absorb.
    direction = direction - xp.row_sum(xp.where(probabilities > 0.5, direction, 0.0))
    return direction - xp.row_sum(xp.multiply_no_nan(direction, probabilities))


def with_zero_at(index: int | None, x: Array) -> Array:
    """`x` with a 0 inserted into each row at `index`, unless that is `None`."""
    if index is None:
        return x
    xp = namespace(x)
    parts = [x[..., :index], xp.zeros_like(x[..., :1]), x[..., index:]]
    # TFLite's converter gets the shapes of empty slices wrong.
    return xp.concat([part for part in parts if part.shape[-1] != 0])


def without(index: int | None, x: Array) -> Array:
    """`x` without the entry of each row at `index`, unless that is `None`."""
    if index is None:
        return x
    return x[..., 1:] if index == 0 else namespace(x).concat([x[..., :index], x[..., index + 1 :]])


def _identity(x: Array) -> np.ndarray:
    return np.eye(x.shape[-1], dtype=bool)


def _with_diagonal(matrices: Array, diagonal: Array) -> Array:
    return namespace(diagonal).where(_identity(diagonal), diagonal[..., None], matrices)
