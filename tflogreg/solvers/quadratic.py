"""The matrix of a quadratic model, on the parameters that an L1 step may move."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from tflogreg.solvers.metrics import Diagonal, Matrix


@dataclass
class Quadratic:
    """A block-diagonal matrix over `scale`, minus the low-rank term `uᵀ·m⁻¹·u` of L-BFGS."""

    parts: list[Matrix | Diagonal]
    scale: float
    u: np.ndarray
    m: np.ndarray

    def _by_part(self, array: np.ndarray) -> zip:
        edges = np.cumsum([0] + [part.size for part in self.parts])
        return zip(self.parts, (array[..., a:b] for a, b in pairwise(edges)), strict=True)

    def times(self, vector: np.ndarray) -> np.ndarray:
        """The matrix times `vector`."""
        products = [part.times(piece) for part, piece in self._by_part(vector[None])]
        product = np.hstack(products)[0] / self.scale
        if len(self.m):
            product -= np.linalg.solve(self.m, self.u @ vector) @ self.u
        return product

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """The inverse times `vector`, by Woodbury's identity."""
        solved = self._solve_blocks(vector[None])[0]
        if len(self.m):
            solved_u, inner = self._correction
            solved += inner @ (solved_u @ vector) @ solved_u
        return solved

    def _solve_blocks(self, rows: np.ndarray) -> np.ndarray:
        return self.scale * np.hstack([part.solve(piece) for part, piece in self._by_part(rows)])

    @cached_property
    def _correction(self) -> tuple[np.ndarray, np.ndarray]:
        solved_u = self._solve_blocks(self.u)
        return solved_u, np.linalg.pinv(self.m - solved_u @ self.u.T, hermitian=True)

    def restrict(self, kept: np.ndarray) -> "Quadratic":
        """The rows and columns that a mask keeps."""
        parts = [p.restrict(np.flatnonzero(own)) for p, own in self._by_part(kept) if own.any()]
        return replace(self, parts=parts, u=self.u[:, kept])

    def plus(self, diagonal: np.ndarray) -> "Quadratic":
        """The matrix with more on its diagonal."""
        return replace(self, parts=[p.plus(own) for p, own in self._by_part(self.scale * diagonal)])
