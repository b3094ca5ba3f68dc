"""Predicts what an estimate of the Hessian costs, in passes over the rows.

Costs come from shapes and not from a clock, so that a fit can be repeated exactly. The constants
are rough timings of NumPy, SciPy and OpenBLAS on one core with AVX-512. Only their ratios matter.
"""

from collections.abc import Sequence

import numpy as np

from tflogreg.solvers.objective import Objective

_STEP = 120e-6  # The interpreter's share of a step.
_MATRIX = 40e-6  # Its share of making one matrix and factorising it.
_SCORE = 12e-9  # A family's formulas, for one score of one row.
_PARAMETER = 20e-9  # The vector arithmetic of a step, for one parameter.
_BYTE = 50e-12  # Reading a byte of dense features, for both products of a pass.
_FLOP_BYTE = 1.6e-12  # One operation of a matrix product, for each byte of its dtype.
_COPY = 1e-9  # Scaling or copying one entry.
_SPARSE_ENTRY, _SPARSE_SCORE = 1.5e-9, 0.5e-9  # A pass's work on a non-zero, and more for a score.
_SPARSE_PAIR = 5e-9  # A sparse Gram matrix's work on two non-zeros of one row.
_SPARSE_MATRIX = 300e-6  # SciPy's overhead for such a matrix, or for a pass.

_NEGLIGIBLE = 6e-3
_MAX_SHARE = 0.3  # A larger sample saves too little.
_SMALL_GRAM_FLOPS = 2**24  # Below this, float32 saves nothing.


class Costs:
    """The cost model of one objective."""

    DIAGONAL = 2.0

    def __init__(self, objective: Objective) -> None:
        self._design = design = objective.design
        self._k, self._is_separable = objective.num_scores, objective.family.separable
        k, itemsize = self._k, design.product_dtype.itemsize
        flops = design.num_rows * (design.width * (1 if self._is_separable else k)) ** 2
        needs_float64 = flops < _SMALL_GRAM_FLOPS or design.has_outliers or design.is_sparse
        # A step that is slightly off pushes rows off a hinge's margin, and later steps crawl.
        needs_float64 |= objective.family.has_margin and not objective.is_narrow
        self.gram_dtype: np.dtype = np.dtype(np.float64 if needs_float64 else np.float32)
        self._flop = _FLOP_BYTE * self.gram_dtype.itemsize
        entry = itemsize * (_BYTE + 4 * k * _FLOP_BYTE)
        entry = _SPARSE_ENTRY + k * _SPARSE_SCORE if design.is_sparse else entry
        by_score = design.num_rows * _SCORE + design.width * _PARAMETER
        # Unpenalised weights are read as statistics, so Newton's extra digits are worth more.
        self._negligible = _NEGLIGIBLE / 10 if objective.penalty.on_kernel else _NEGLIGIBLE
        self._blocks = design.num_blocks(k)
        self._pass = (
            _STEP + _SPARSE_MATRIX * design.is_sparse + design.entries * entry + k * by_score
        )

    def _row(self, size: int) -> float:
        """The seconds that one row adds to a Gram matrix of this size."""
        design = self._design
        if design.is_sparse and (self._is_separable or size == design.width):
            non_zeros = design.entries / design.num_rows * (size / design.width) ** 0.5
            return _SPARSE_PAIR * (non_zeros + 2) ** 2
        return 2 * _COPY * size + self._flop * size**2

    def of(self, sizes: Sequence[int], share: float) -> float:
        """The cost of making and factorising matrices of these sizes, from `share` of the rows."""
        rows = self._design.num_rows
        seconds = self._k * (_MATRIX / 4 + 2 * _COPY * rows)
        for size in sizes:
            seconds += self._blocks * (_SPARSE_MATRIX if self._design.is_sparse else _MATRIX)
            seconds += self._blocks * _COPY * size**2
            seconds += (
                share * rows * self._row(size) + 3 * _COPY * size**2 + self._flop * size**3 / 2
            )
        return 0.0 if seconds < self._negligible else seconds / self._pass

    def sample_share(self, sizes: Sequence[int]) -> float:
        """The share of the rows that makes good matrices of these sizes for about one pass.

        A sample with fewer rows than weights, or than twice the features, would be too poor.
        """
        rows = max(self._pass / sum(map(self._row, sizes)), max(*sizes, 2 * self._design.width))
        share = rows / self._design.num_rows
        return share if share < _MAX_SHARE and not self._design.has_outliers else 1.0
