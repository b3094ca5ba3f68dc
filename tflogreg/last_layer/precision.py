"""Checks a fit against the scores that a half-precision model really computes.

The solver works in float32 or float64. A model that rounds its features, weights and scores to 8
or 11 bits may have a very different loss at the same weights. How it rounds depends on the backend
and the processor: TensorFlow's own CPU kernel truncates a bfloat16 product, where XLA rounds it to
the nearest. So the product is run on the backend, and not imitated in NumPy.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from keras import ops
from scipy import sparse

from tflogreg.families import Family
from tflogreg.last_layer.finding import LastLayer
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
    fit: Fit,
    chunks: Iterable[Rows],
    family: Family,
    last: LastLayer,
    loss_dtype: str,
    workers: Workers,
    densifies: bool,
) -> Solution:
    """The solution with the model's rounded objective. It is converged only if that is optimal.

    `densifies` says that the model makes sparse rows dense, whose product may be rounded otherwise.
    """
    dtypes = [*last.dtypes, loss_dtype]
    dtype = half_dtype(dtypes)
    assert dtype is not None
    scores_of = _model_scores(fit, last, dtypes, densifies)
    kernel, sums = fit.kernel.astype(np.float64), np.zeros(2)
    for chunk in chunks:
        size = _batch_size(chunk[0], family.num_scores, densifies)
        for x, labels, weights in batches.split(tuple(chunk[:3]), size):
            with np.errstate(all="ignore"):  # float16 overflows at 65,504.
                exact = family.value(labels, x @ kernel + fit.bias)
                sums += weights @ (family.value(labels, scores_of(x)) - exact), weights.sum()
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


def _batch_size(x: Any, num_scores: int, densifies: bool) -> int:
    """The number of rows whose scores, and whose dense features, are each about one batch."""
    values = batches.VALUES_PER_BATCH
    size = values // x.shape[1]
    if sparse.issparse(x):
        # Only the columns that a batch uses are made dense, and each row adds at most `longest`.
        longest = int(np.diff(x.indptr).max(initial=1))
        size = max(size, math.isqrt(values // longest)) if densifies else values
    return max(1, min(size, values // num_scores))


def _model_scores(
    fit: Fit, last: LastLayer, dtypes: list[str], densifies: bool
) -> Callable[[Any], np.ndarray]:
    """Maps features to the scores that the loss will get once the layer has the fit's weights.

    `dtypes` are those that the scores pass through. The product is computed in the first.
    """
    with np.errstate(over="ignore"):
        stored = [ops.convert_to_tensor(w, last.dense.variable_dtype) for w in fit[:2]]
    kernel, bias = (ops.cast(weights, dtypes[0]) for weights in stored)

    def run(kernel: Any, features: Any) -> tuple[Any, None]:
        scores = ops.add(ops.matmul(ops.cast(features, dtypes[0]), kernel), bias)
        for dtype in dtypes[1:]:
            scores = ops.cast(scores, dtype)
        return scores, None

    def scores_of(x: Any) -> np.ndarray:
        used = kernel
        if densifies and sparse.issparse(x):
            columns = np.unique(x.indices)
            x, used = x[:, columns].toarray(), ops.take(kernel, columns, axis=0)
        # `features` takes dense or sparse arrays to the backend, and brings back what `run` gives.
        scores, _ = last._replace(run=partial(run, used)).features(x)
        return scores.astype(np.float64)

    return scores_of
