"""Picks the method for each fit of a path, and keeps what one fit can pass to the next."""

import numpy as np

from tflogreg.solvers.methods import row_space, sparse_rows
from tflogreg.solvers.methods.continuation import cold_start
from tflogreg.solvers.methods.descent import Outcome, StepCounter
from tflogreg.solvers.methods.preconditioner import Preconditioner
from tflogreg.solvers.methods.smoothing import descend_in_stages
from tflogreg.solvers.methods.verdict import GOOD_ENOUGH
from tflogreg.solvers.objective import Objective

# The rows' inner products are factorised for up to this many rows. Sparse passes are so cheap that
# it pays only for fewer, or after they have failed.
_MAX_ROWS, _MAX_SPARSE_ROWS = 4096, 512
# A fit in the rows' space is confirmed by a bound, which can't be as tight as its own estimate.
_SLACK, _LEAST_BOUND = 100, 1e-10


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
        design, is_wide, is_close = self._design, row_space.is_wide(objective), False
        has_few_rows = design.num_rows <= (_MAX_SPARSE_ROWS if design.is_sparse else _MAX_ROWS)
        if is_wide and not has_few_rows and sparse_rows.suits(objective):
            self._sparse = self._sparse or sparse_rows.SparseRowSpace(objective)
            reached, is_close = self._sparse.descend(objective, tol, steps)
            has_few_rows = not is_close and design.num_rows <= _MAX_ROWS
            theta = theta if has_few_rows else reached
        if is_wide and has_few_rows:
            self._square = self._square or row_space.RowSpace(objective)
            theta, _, _, smoothing = self._square.descend(objective, theta, tol, steps)
        if is_wide and (has_few_rows or is_close):
            objective, tol = (
                objective.in_float64,
                min(max(_SLACK * tol, _LEAST_BOUND), max(tol, GOOD_ENOUGH)),
            )
        outcome = descend_in_stages(objective, self.preconditioner, theta, tol, steps, smoothing)
        return outcome._replace(theta=objective.centered(outcome.theta))
