"""`solve`: sets the last layer of a Keras model to its exact optimum."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import keras
import ml_dtypes
import numpy as np
from tqdm import tqdm

from tflogreg.families import arguments
from tflogreg.last_layer import finding, precision
from tflogreg.last_layer.model_rows import ModelRows
from tflogreg.layers import LinearHead, batches, tensors
from tflogreg.solvers.data.design import Design
from tflogreg.solvers.data.machine import spare_memory
from tflogreg.solvers.data.spool import STREAM_MEMORY, Spool
from tflogreg.solvers.data.workers import Workers
from tflogreg.solvers.fitting import check_limits, fit
from tflogreg.solvers.solution import Fit, Penalty, Solution


def solve(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    class_weight: Mapping[int, float] | None = None,
    l1: float | None = None,
    l2: float | None = None,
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
            cross-entropy or hinge loss. A KerasHub task's preprocessor is applied as in `fit`.
        x: Arrays, tensors, a SciPy sparse matrix, or a finite, batched dataset of (inputs, labels)
            or (inputs, labels, weights): a `tf.data.Dataset`, a `keras.utils.PyDataset` or a
            PyTorch `DataLoader`. Under a multi-worker strategy, this worker's shard.
        y: The labels, as `fit` takes them, unless `x` is a dataset.
        sample_weight: A weight for each row.
        class_weight: A weight for each label, 1 if left out. It multiplies `sample_weight`.
        l1: The factor of Σ|W| on the last layer's kernel. If given, it takes the place of the L1
            factor of that layer's regulariser, for this call alone.
        l2: The same for ΣW².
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
    workers, place = _machines(model)
    check_limits(tol, max_iter)
    given = {"l1": l1, "l2": l2}
    overrides = {name: arguments.penalty(name, v) for name, v in given.items() if v is not None}
    with workers.failing_together(), tensors.without_gradients():
        data = ModelRows(model, x, y, sample_weight, class_weight, overrides)
        if batches.is_dataset(x):
            memory = STREAM_MEMORY
        else:
            memory = np.inf if data.shortcut else spare_memory()
        names = list(x.columns) if data.shortcut and hasattr(x, "columns") else None
        spool = Spool(data, memory, names)
    dense, family = data.last.dense, data.loss.family
    dtype = tensors.real_dtype(dense.variable_dtype)
    design = Design(
        spool,
        intercept=data.has_intercept,
        center=not data.penalty.on_bias,
        dtype=np.float64 if dtype == "float64" else np.float32,
        workers=workers,
        place=place,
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

        limits: dict[str, Any] = {"tol": tol, "max_iter": max_iter, "on_step": on_step}
        result = fit(design, family, penalty, factors=finding.factors_of(dense), **limits)
    solution = result.solution
    if data.half_dtype:
        # A shortcut keeps the rows sparse, even if the model's input layer wouldn't.
        densifies = not tensors.KEEPS_SPARSE or bool(data.shortcut and not model.inputs[0].sparse)
        solution = precision.rounded_solution(
            result, spool, family, data.last, data.loss.dtype, workers, densifies
        )
    solution = dataclasses.replace(solution, objective=factor * solution.objective)
    largest = ml_dtypes.finfo(dtype).max
    if not all((np.abs(weights) <= float(largest)).all() for weights in result[:2]):
        raise ValueError(solution.message)
    solution.warn()  # This comes first, as the caller may have turned warnings into errors.
    _assign(dense, result)
    return solution


def _machines(model: keras.Model) -> tuple[Workers, Callable | None]:
    """The processes that share the fit, and what places the rows on devices.

    Only TensorFlow offers either. Under another backend, NumPy computes the products.
    """
    if keras.config.backend() != "tensorflow":
        return Workers(), None
    from tflogreg.last_layer import devices

    strategy = devices.strategy_of(model)
    return devices.workers_of(strategy), devices.placement(strategy)


def _assign(head: keras.layers.Dense, result: Fit) -> None:
    """Sets the kernel and the bias, or neither."""
    before = head.get_weights()
    try:
        weights = head.weights_for(*result[:2]) if isinstance(head, LinearHead) else result
        head.set_weights(weights[: len(before)])
    except BaseException:
        head.set_weights(before)
        raise
