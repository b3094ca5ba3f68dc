"""L-BFGS, which corrects an estimate of the Hessian by what the latest steps have shown.

This is the compact form of Byrd, Nocedal and Schnabel (1994), which takes a few matrix products
whatever the length of the history. SciPy's L-BFGS accepts no preconditioner, and would make all
the groups of parameters share one history and one step length.
"""

from collections.abc import Callable

import numpy as np

from tflogreg.solvers.objective import Point

_LONG_HISTORY, _SHORT_HISTORY = 24, 8
_MAX_SIZE_FOR_LONG_HISTORY = 2**15  # With more parameters, the history leaves the cache.


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Each group's inner product, as a column."""
    return (a[:, None] @ b[..., None])[..., 0]


class History:
    """The latest steps of each group, with the changes that they caused in its gradient."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._shape, self.count = shape, 0
        is_small = shape[0] * shape[1] <= _MAX_SIZE_FOR_LONG_HISTORY
        self._length = _LONG_HISTORY if is_small else _SHORT_HISTORY
        self.scale = np.ones((shape[0], 1))

    def clear(self) -> None:
        """Forgets the steps."""
        self.count = 0
        self.scale.fill(1.0)

    def add(self, before: Point, after: Point, slope: np.ndarray) -> None:
        """Remembers a step that began with this slope, in place of the oldest."""
        groups, size = self._shape
        if not self.count:
            self._steps, self._changes = np.empty((2, groups, self._length, size))
            self._products = np.zeros((groups, self._length, 1))
            # This inverts the triangular matrix of each step's products with the later changes.
            self._inverse = np.zeros((groups, self._length, self._length))
        slot, self.count = self.count % self._length, self.count + 1
        used = slice(self.count)
        np.subtract(after.theta, before.theta, out=self._steps[:, slot])
        change = np.subtract(after.gradient, before.gradient, out=self._changes[:, slot])
        products = self._steps[:, used] @ change[..., None]
        own = self._products[:, slot] = products[:, slot]
        # Along a straight stretch of a hinge, the change is rounding noise and is ignored.
        reciprocal = np.where(own > 1e-8 * np.abs(slope) + 1e-200, 1.0 / own, 0.0)
        inverse = self._inverse[:, used, used]
        inverse[:, slot] = inverse[:, :, slot] = 0.0
        inverse[:, :, slot] = -reciprocal * (inverse @ products)[..., 0]
        inverse[:, slot, slot] = reciprocal[:, 0]

    def rescale(self, first_slope: np.ndarray, last_slope: np.ndarray) -> None:
        """Moves `scale` by the factor by which the last step should have been longer."""
        best = first_slope / (first_slope - last_slope)
        self.scale *= np.where(best > 0, np.minimum(np.maximum(best, 0.25), 4.0), 1.0)

    def step(self, gradient: np.ndarray, descent: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The corrected step, where `descent` gives the estimate's own step for a gradient."""
        if not self.count:
            return descent(gradient)
        used = slice(self.count)
        steps, changes = self._steps[:, used], self._changes[:, used]
        inverse = self._inverse[:, used, used]
        shares = inverse @ (steps @ gradient[..., None])
        step = descent(gradient - (shares.swapaxes(1, 2) @ changes)[:, 0])
        shares = (self._products[:, used] * shares + changes @ step[..., None]).swapaxes(1, 2)
        return step - (shares @ inverse @ steps)[:, 0]
