"""Checks a fit against the scores that a half-precision model really computes.

The solver works in float32 or float64. A model that rounds its features, weights and scores to 8
or 11 bits may have a very different loss at the same weights.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import sparse

from tflogreg.families import Family
from tflogreg.layers import batches
from tflogreg.solvers import Fit, Solution
from tflogreg.solvers.data.rows import Rows
from tflogreg.solvers.data.workers import Workers

# The spacing of each dtype's numbers next to 1, from the coarsest.
_EPSILONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10}


def half_dtype(dtypes: list[str]) -> str | None:
    """The coarsest half-precision dtype among `dtypes`, if there is one."""
    return next((dtype for dtype in _EPSILONS if dtype in dtypes), None)


def rounded_solution(
    fit: Fit, chunks: Iterable[Rows], family: Family, dtypes: list[str], workers: Workers
) -> Solution:
    """The solution with the model's rounded objective. It is converged only if that is optimal.

    `dtypes` are those that the scores pass through. The product is computed in the first.
    """
    dtype = half_dtype(dtypes)
    assert dtype is not None
    kernel, bias = _rounded(fit.kernel, dtypes[0]), _rounded(fit.bias, dtypes[0])
    sums = np.zeros(2)
    for chunk in chunks:
        size = max(1, batches.VALUES_PER_BATCH // family.num_scores)
        for x, labels, weights in batches.split(tuple(chunk[:3]), size):
            with np.errstate(all="ignore"):  # float16 overflows at 65,504.
                exact = x @ fit.kernel.astype(np.float64) + fit.bias
                scores = _rounded(_rounded(x, dtypes[0]) @ kernel, dtypes[0]) + bias
                change = family.value(labels, _rounded(scores, dtype)) - family.value(labels, exact)
                sums += weights @ change, weights.sum()
    change, weight = workers.sum(sums)[0]
    optimum = fit.solution.objective
    solution = dataclasses.replace(fit.solution, objective=float(optimum + change / weight))
    if not solution.converged:
        return solution
    if abs(solution.objective - optimum) <= _EPSILONS[dtype] * optimum:
        message = f"{solution.message} The model then rounds its scores to {dtype}."
        return dataclasses.replace(solution, message=message)
    # A hinge loss is exactly 0 on separable data, and then there is no relative change.
    excess = solution.objective - optimum
    difference = f"{excess / optimum:+.1%}" if optimum else f"{excess:+.3g}"
    return dataclasses.replace(
        solution,
        converged=False,
        message=f"The model computes its scores in {dtype}, and that half precision loses the "
        f"optimum: it changes the objective by {difference}. Centre and scale the features, or "
        'give the last layer and what follows it dtype="float32".',
    )


def _rounded(values: Any, dtype: str) -> Any:
    """Dense or sparse values rounded to `dtype`, as float64."""
    if sparse.issparse(values):
        parts = _rounded(values.data, dtype), values.indices, values.indptr
        return sparse.csr_array(parts, values.shape)
    with np.errstate(over="ignore"):
        return values.astype(tf.as_dtype(dtype).as_numpy_dtype).astype(np.float64)
