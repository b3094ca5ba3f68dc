"""L-BFGS, which corrects an estimate of the Hessian by what the latest steps have shown.

This is the compact form of Byrd, Nocedal and Schnabel (1994), which takes a few matrix products
whatever the length of the history. SciPy's L-BFGS accepts no preconditioner, and would make all
the groups of parameters share one history and one step length.
"""

import numpy as np

from tflogreg.solvers.objective import Point

_SHORTEST, _LONGEST = 5, 24
_MAX_ENTRIES = 2**21  # With more steps times parameters, the history costs more than it saves.
_MAX_FLOAT64_SIZE = 2**15  # A longer history is held in float32, which is enough to steer by.


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each group's inner product, as a column."""
    return (a[:, None] @ b[..., None])[..., 0]


class History:
    """The latest steps of each group, with the changes that they caused in its gradient.

    It needs only the estimate's own step at each point. That is linear in the gradient, so the
    differences between those steps stand in for any further solves.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape, self.count = shape, 0
        size = max(shape[0] * shape[1], 1)
        self._length = min(max(_MAX_ENTRIES // size, _SHORTEST), _LONGEST)
        self._dtype = np.float64 if size <= _MAX_FLOAT64_SIZE else np.float32
        self._move: tuple[Point, Point, np.ndarray] | None = None

    def clear(self) -> None:
        """Forgets the steps, as it must when the estimate changes."""
        self.count, self._move = 0, None

    def add(self, before: Point, after: Point, slope: np.ndarray) -> None:
        """Notes a step from the point of the last call of `correct`, which began at this slope."""
        self._move = before, after, slope

    def correct(self, own_step: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The step that L-BFGS makes of the estimate's own step for this gradient."""
        if self._move:
            self._remember(*self._move, self._last_own_step - own_step)
        self._last_own_step: np.ndarray = own_step
        if not self.count:
            return own_step
        steps, changes, solved = self._vectors[:, :, : self.count]
        inverse = self._inverse[:, : self.count, : self.count]

        def inner(vectors: np.ndarray, other: np.ndarray) -> np.ndarray:
            return other.astype(self._dtype, copy=False)[:, None] @ vectors.swapaxes(1, 2)

        def combined(vectors: np.ndarray, shares: np.ndarray) -> np.ndarray:
            return (shares.astype(self._dtype, copy=False) @ vectors)[:, 0]

        shares = inner(steps, gradient) @ inverse.swapaxes(1, 2)
        step = self._scale * (own_step + combined(solved, shares))
        shares = self._products[..., : self.count] * shares + inner(changes, step)
        step -= combined(steps, shares @ inverse)
        return step

    def _remember(self, before: Point, after: Point, slope: np.ndarray, solved: np.ndarray) -> None:
        (groups, size), length, self._move = self._shape, self._length, None
        if not self.count:
            self._vectors = np.empty((3, groups, length, size), self._dtype)
            self._products, self._scale = np.zeros((groups, 1, length)), np.ones((groups, 1))
            # This inverts the triangular matrix of each step's products with the later changes.
            self._inverse = np.zeros((groups, length, length))
        slot, self.count = self.count % length, self.count + 1
        np.subtract(after.theta, before.theta, out=self._vectors[0, :, slot])
        change = np.subtract(after.gradient, before.gradient, out=self._vectors[1, :, slot])
        self._vectors[2, :, slot] = solved
        products = self._vectors[0, :, : self.count] @ change[..., None]
        own = self._products[..., slot] = products[:, slot].astype(np.float64)
        # Along a straight stretch of a hinge, the change is rounding noise and is ignored.
        is_curved = own > 1e-8 * np.abs(slope) + 1e-200
        reciprocal, norm = (
            np.where(is_curved, 1.0 / own, 0.0),
            dot(change, self._vectors[2, :, slot]),
        )
        self._scale = np.where(is_curved & (norm > 0), own / norm, self._scale)
        inverse = self._inverse[:, : self.count, : self.count]
        inverse[:, slot] = inverse[:, :, slot] = 0.0
        inverse[:, :, slot] = -reciprocal * (inverse @ products)[..., 0]
        inverse[:, slot, slot] = reciprocal[:, 0]
