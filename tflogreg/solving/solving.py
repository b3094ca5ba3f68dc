"""`solve`: sets the last layer of a Keras model to its exact optimum."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tflogreg.layers import batches
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.machine import spare_memory
from tflogreg.solvers.data.spool import STREAM_MEMORY, Spool
from tflogreg.solvers.fitting import check_limits, fit
from tflogreg.solvers.solution import Fit, Penalty, Solution
from tflogreg.solving import precision
from tflogreg.solving.distribution import workers_of
from tflogreg.solving.model_rows import ModelRows
from tflogreg.solving.products import placement


def solve(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    class_weight: Mapping[int, float] | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    verbose: bool | int = False,
) -> Solution:
    """Sets the last linear layer to the minimiser of the compiled loss plus its regularisers.

    The layers before it run once, in inference mode, and are left alone. If the result is not the
    optimum, it is still stored, with a `ConvergenceWarning` that says why. After an error or an
    interrupt the weights are as they were.

    Args:
        model: A factory's model, or any compiled model that ends in a `Dense` layer under a
            cross-entropy or hinge loss.
        x: Arrays, tensors, a SciPy sparse matrix, or a finite, batched `tf.data.Dataset` of
            (inputs, labels) or (inputs, labels, weights). Under a multi-worker strategy, this
            worker's shard.
        y: The labels, as `fit` takes them, unless `x` is a dataset.
        sample_weight: A weight for each row.
        class_weight: A weight for each label, 1 if left out. It multiplies `sample_weight`.
        tol: The relative gap to the optimal objective at which to stop. By default 1e-14, but on
            large data 1e-7 for a float32 model, and 1e-8 for over 4,096 penalised weights.
        max_iter: The most steps to take, by default 5000.
        verbose: Whether to show a progress bar.

    >>> from tflogreg.models import logistic_regression
    >>> model = logistic_regression(1, 2)
    >>> solution = solve(model, np.arange(8.0)[:, None], [0, 0, 1, 0, 1, 0, 1, 1])
    >>> solution.converged, round(solution.objective, 6)
    (True, 0.528099)
    """
    in_scope = tf.distribute.has_strategy() or not isinstance(model, keras.Model)
    strategy = tf.distribute.get_strategy() if in_scope else model.distribute_strategy
    workers = workers_of(strategy)
    check_limits(tol, max_iter)
    with workers.failing_together():
        data = ModelRows(model, x, y, sample_weight, class_weight)
        if batches.is_dataset(x):
            memory = STREAM_MEMORY
        else:
            memory = np.inf if data.shortcut else spare_memory()
        names = list(x.columns) if data.shortcut and hasattr(x, "columns") else None
        spool = Spool(data, memory, names)
    dense, family = data.last.dense, data.loss.family
    design = Design(
        spool,
        intercept=dense.use_bias,
        center=not data.penalty.on_bias,
        dtype=np.float64 if dense.variable_dtype == "float64" else np.float32,
        workers=workers,
        place=placement(strategy, family.num_scores),
        affine=(data.shortcut.factor, data.shortcut.offset) if data.shortcut else (1.0, 0.0),
    )
    # The solver divides by the sum of the weights, and Keras by what the reduction says.
    divisors = {"sum": 1.0, "mean_with_sample_weight": design.total_weight}
    divisor = divisors.get(data.loss.reduction, float(workers.sum(data.count)[0]))
    factor = data.loss.factor * design.total_weight / divisor
    penalty = Penalty(*(value / factor for value in dataclasses.astuple(data.penalty)))

    with tqdm(desc="Solving", unit=" steps", disable=not verbose) as bar:

        def on_step(value: float) -> None:
            bar.set_postfix_str(f"objective {factor * value:.8g}", refresh=False)
            bar.update()

        result = fit(design, family, penalty, tol=tol, max_iter=max_iter, on_step=on_step)
    solution = result.solution
    if data.half_dtype:
        # A shortcut keeps the rows sparse, even if the model's input layer wouldn't.
        densifies = bool(data.shortcut) and not model.inputs[0].sparse
        solution = precision.rounded_solution(
            result, spool, family, data.last, data.loss.dtype, workers, densifies
        )
    solution = dataclasses.replace(solution, objective=factor * solution.objective)
    largest = tf.as_dtype(dense.variable_dtype).max
    if not all((np.abs(weights) <= float(largest)).all() for weights in result[:2]):
        raise ValueError(solution.message)
    solution.warn()  # This comes first, as the caller may have turned warnings into errors.
    _assign(dense, result)
    return solution


def _assign(head: keras.layers.Dense, result: Fit) -> None:
    """Sets the kernel and the bias, or neither."""
    before = head.get_weights()
    try:
        head.set_weights([result.kernel, result.bias][: len(before)])
    except BaseException:
        head.set_weights(before)
        raise
