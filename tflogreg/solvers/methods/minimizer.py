"""Picks the method for each fit of a path, and keeps what one fit can pass to the next."""

import numpy as np

from tflogreg.solvers.methods import row_space, sparse_rows
from tflogreg.solvers.methods.continuation import cold_start
from tflogreg.solvers.methods.descent import Outcome, StepCounter
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.methods.smoothing import descend_in_stages
from tflogreg.solvers.objective import Objective

# A fit in the rows' space is confirmed by a bound, which can't be as tight as its own estimate.
_LEAST_CONFIRMED_GAP = 1e-10


class Minimizer:
    """Minimises the objectives of one design and one family, under any penalties."""

    def __init__(self, objective: Objective) -> None:
        self._design, self.preconditioner = objective.design, Preconditioner(objective)
        self._square: row_space.RowSpace | None = None
        self._sparse: sparse_rows.SparseRowSpace | None = None

    def minimize(
        self, objective: Objective, theta: np.ndarray | None, tol: float, steps: StepCounter
    ) -> Outcome:
        """Steps from `theta`, or from a start of its own, until the gap is within `tol`."""
        if theta is None:
            theta = cold_start(objective, self.preconditioner, steps)
        theta, smoothing = objective.centered(theta.reshape(objective.shape)), None
        if row_space.is_wide(objective):
            if row_space.has_few_rows(self._design):
                self._square = self._square or row_space.RowSpace(self._design)
                theta, _, _, smoothing = self._square.descend(objective, theta, tol, steps)
                objective, tol = objective.in_float64, max(tol, _LEAST_CONFIRMED_GAP)
            elif sparse_rows.suits(objective):
                self._sparse = self._sparse or sparse_rows.SparseRowSpace(objective)
                theta = self._sparse.descend(objective, tol, steps)
                tol = max(tol, _LEAST_CONFIRMED_GAP)
        outcome = descend_in_stages(objective, self.preconditioner, theta, tol, steps, smoothing)
        return outcome._replace(theta=objective.centered(outcome.theta))
