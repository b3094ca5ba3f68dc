"""What standard errors need from the data, taken while the design is still there."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tflogreg.families import Family
from tflogreg.solvers import newton
from tflogreg.solvers.blocks import Block, symmetric
from tflogreg.solvers.collinearity import NullSpace
from tflogreg.solvers.design import Design
from tflogreg.solvers.metrics import assemble
from tflogreg.solvers.objective import Objective
from tflogreg.solvers.preconditioner import MAX_EXACT_PARAMETERS
from tflogreg.solvers.solution import Fit, Penalty


@dataclass(frozen=True, eq=False)
class Information:
    """Sums over the rows at an optimum, in the design's units, where they invert accurately.

    Attributes:
        hessian: The Hessian of the summed loss: the observed information.
        outer_products: The sum of each row's gradient times itself. Weights count as frequencies.
        to_user: The matrix that takes one score's parameters to the user's, intercept first.
        collinear: The features that are constant, or a combination of others.
    """

    hessian: np.ndarray
    outer_products: np.ndarray
    to_user: np.ndarray
    collinear: tuple[int, ...]

    def covariance(self, robust: bool = False) -> np.ndarray:
        """The estimates' covariance, by score and then with the intercept before the features.

        `robust` gives the sandwich estimate. A singular Hessian raises `LinAlgError`, which is a
        `ValueError`.
        """
        to_user = np.kron(np.eye(len(self.hessian) // len(self.to_user)), self.to_user)
        solved = linalg.cho_solve(linalg.cho_factor(self.hessian), to_user.T)
        return solved.T @ self.outer_products @ solved if robust else to_user @ solved


def information(design: Design, family: Family, fit: Fit) -> Information:
    """The information in `design` at an unpenalised `fit`."""
    k, d = family.num_scores, design.num_features
    if k * design.width > MAX_EXACT_PARAMETERS:
        raise ValueError(
            f"Standard errors are computed for at most {MAX_EXACT_PARAMETERS} coefficients. "
            f"Received: {k * design.width}"
        )
    objective = Objective(design, family, Penalty())
    theta = design.from_user(fit.kernel, fit.bias)
    if family.separable:
        lowers = newton.score_hessians(objective, theta, 1.0, np.dtype(np.float64))
        hessian = linalg.block_diag(*map(symmetric, lowers))
    else:
        hessian = newton.hessian(objective, theta)
    a, b = np.tril_indices(k)

    def gradient_products(block: Block) -> np.ndarray:
        gradients = objective.losses(block, theta)[1]
        return block.weights[:, None] * gradients[:, a] * gradients[:, b]

    to_user = np.eye(d, design.width) / design.scale[:, None]
    if design.intercept:
        to_user = np.vstack([np.append(-design.shift / design.scale, 1.0), to_user])
    return Information(
        hessian * design.total_weight,
        assemble(design.grams(gradient_products, len(a)), k),
        to_user,
        NullSpace(design).features,
    )
