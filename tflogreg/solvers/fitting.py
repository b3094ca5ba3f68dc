"""Exact fits of a design, without Keras: one penalty, or a path of them."""

import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tflogreg.families import Family
from tflogreg.solvers import collinearity, separation
from tflogreg.solvers.classes import check_classes
from tflogreg.solvers.continuation import cold_start, warm_start
from tflogreg.solvers.descent import GOOD_ENOUGH, Budget, Ending, descend, magnitude
from tflogreg.solvers.design import Design
from tflogreg.solvers.objective import Objective, Point
from tflogreg.solvers.preconditioner import Preconditioner
from tflogreg.solvers.rows import feature_name
from tflogreg.solvers.smoothing import HINGE_GAP, descend_in_stages, has_kink
from tflogreg.solvers.solution import Fit, Penalty, Solution
from tflogreg.solvers.threads import serial_blas

MAX_ITER = 5000
_NAMED_FEATURES = 5


def check_limits(tol: float | None, max_iter: int | None) -> None:
    """Raises unless both are None or make sense."""
    if tol is not None and not (isinstance(tol, numbers.Real) and 0 < tol < 1):
        raise ValueError(f"`tol` must be a relative gap above 0 and below 1. Received: {tol!r}")
    if max_iter is not None and not (isinstance(max_iter, numbers.Integral) and max_iter >= 1):
        raise ValueError(f"`max_iter` must be a whole number, at least 1. Received: {max_iter!r}")


def fit(design: Design, family: Family, penalty: Penalty, **options: Any) -> Fit:
    """The minimiser of the weighted mean loss plus `penalty`. `options` are `fit_path`'s.

    >>> from tflogreg.families import Logit, TwoClass
    >>> design = Design.from_arrays(np.arange(8.0)[:, None], [0, 0, 1, 0, 1, 0, 1, 1])
    >>> kernel, bias, solution = fit(design, TwoClass(Logit()), Penalty())
    >>> kernel.round(6), bias.round(6), solution.converged
    (array([[0.594084]]), array([-2.079295]), True)
    """
    return next(fit_path(design, family, [penalty], **options))


def fit_path(
    design: Design,
    family: Family,
    penalties: Iterable[Penalty],
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    start: Fit | None = None,
    on_step: Callable[[float], None] | None = None,
) -> Iterator[Fit]:
    """Yields a fit for each penalty, each starting from the last: put the strongest first.

    It never warns: `Solution.warn` does.

    Args:
        design: The rows.
        family: The loss.
        penalties: The penalties, in the user's units.
        tol: The relative gap to the optimal objective at which to stop. By default 1e-14, or 1e-7
            where the products are taken in float32.
        max_iter: The most steps for each fit.
        start: An earlier fit to start from.
        on_step: Called with the objective after each step.
    """
    check_limits(tol, max_iter)
    check_classes(design, family)
    tol = tol or (1e-7 if design.product_dtype == np.float32 else 1e-14)
    earlier: list[tuple[Penalty, np.ndarray]] = []
    preconditioner = None
    for penalty in penalties:
        if penalty.on_bias and design.centered:
            raise ValueError("A penalty on the bias needs a design made with `center=False`.")
        objective = Objective(design, family, penalty)
        preconditioner = preconditioner or Preconditioner(objective)
        budget = Budget(max_iter or MAX_ITER, on_step)
        with serial_blas():
            if earlier:
                theta = warm_start(objective, earlier)
            elif start is not None:
                theta = design.from_user(start.kernel, start.bias)
            else:
                theta = cold_start(objective, preconditioner, budget)
            point, failure = _minimize(objective, preconditioner, theta, tol, budget)
        earlier = [*earlier[-1:], (penalty, point.theta)]
        yield _store(objective, point, failure, budget.spent)


def _minimize(
    objective: Objective,
    preconditioner: Preconditioner,
    theta: np.ndarray,
    tol: float,
    budget: Budget,
) -> tuple[Point, str | None]:
    """The last point and, if it is no optimum, why."""
    may_separate = separation.is_possible(objective)
    if may_separate:
        tol = min(tol, separation.tolerance(objective))
    method = descend_in_stages if has_kink(objective.family) else descend
    theta = objective.centered(theta.reshape(objective.shape))
    point, ending = method(objective, preconditioner, theta, tol, budget)
    point, failure = _smallest(objective, objective.recentered(point))
    if failure:
        return point, failure
    if ending is Ending.LIMIT:
        advice = "add an `l2` penalty" if may_separate else "strengthen the penalty"
        return point, (
            f"Stopped at the iteration limit, max_iter={budget.limit}, before the optimum. "
            f"Raise `max_iter`, or {advice}."
        )
    if may_separate:
        features = separation.separating_features(objective, preconditioner, point, tol)
        if features is not None:
            return point, _separation_message(objective.design, features)
    if ending is Ending.ROUNDING:
        is_narrow = objective.design.product_dtype == np.float32
        return point, (
            "Rounding errors stopped the fit before the optimum. "
            + ('Use dtype="float64", or ' if is_narrow else "Clip extreme values, or ")
            + "strengthen the `l2` penalty."
        )
    return point, None


def _named(design: Design, features: Sequence[int]) -> str:
    names = ", ".join(feature_name(i, design.feature_names) for i in features[:_NAMED_FEATURES])
    more = len(features) - _NAMED_FEATURES
    return f"{names} and {more} more" if more > 0 else names


def _separation_message(design: Design, features: np.ndarray) -> str:
    return (
        "No finite optimum exists, because of separation: some or all rows are separated from "
        f"the other classes by {_named(design, features.tolist())}, so the loss keeps falling as "
        "the weights grow. Add an `l2` penalty."
    )


def _smallest(objective: Objective, point: Point) -> tuple[Point, str | None]:
    """Of the equal optima that collinear features leave, the one that shares the weight evenly.

    With it comes a reason, if that is no optimum.
    """
    design = objective.design
    if objective.penalty.on_kernel or design.width > collinearity.MAX_WIDTH:
        return point, None
    null_space = collinearity.NullSpace(design)
    if not null_space.features:
        return point, None
    smallest = objective.at(null_space.remove_from(objective.by_score(point.theta)))
    slack = min(1e3 * np.finfo(design.product_dtype).eps, 1e-7)
    if smallest.value - point.value <= slack * magnitude(objective, point):
        return smallest, None
    # Features that are nearly collinear may tell the classes apart, if the dtype can keep them so.
    if design.dtype == np.float64 or np.abs(point.theta).max() < 1e3 * np.abs(smallest.theta).max():
        return point, None
    return smallest, (
        f"These are collinear but for their rounding to {design.dtype.name}, and the optimum would "
        f"fit that rounding: {_named(design, null_space.features)}. Drop the redundant ones, or "
        "add an `l2` penalty."
    )


def _store(objective: Objective, point: Point, failure: str | None, iterations: int) -> Fit:
    """Rounds the weights to their dtype, and describes what is left of the optimum."""
    design = objective.design
    if objective.shifts_freely and design.intercept and not objective.penalty.on_bias:
        point = point._replace(theta=design.with_biases_centered(objective.by_score(point.theta)))
    kernel, bias = design.to_user(objective.by_score(point.theta))
    is_hinge, size = has_kink(objective.family), magnitude(objective, point)
    stored = design.from_user(kernel, bias)
    # A model takes its product with the offsets still in, and rounds that.
    terms = np.square(design.shift[:, None] * kernel.astype(np.float64)).sum(0)
    epsilon = float(tf.experimental.numpy.finfo(design.dtype).eps)
    noise = epsilon * math.sqrt(terms.max()) / 4
    # Another pass is needed only if the rounding could show in the objective, which is flat here.
    error = np.abs(stored - objective.by_score(point.theta)).sum(1).max()
    is_flat = failure is None and not is_hinge and design.product_dtype == np.float32
    value = point.value if error < (1e-5 if is_flat else 1e-9) else objective.at(stored).value
    excess = value - point.value + 0.1 * min(size, 1.0) * noise**2
    if failure is None and not excess <= (0.2 * HINGE_GAP if is_hinge else GOOD_ENOUGH) * size:
        failure = (
            f"The dtype {design.dtype.name} is too narrow for these features: rounding the weights "
            "and scores to it loses the optimum. Centre and scale the features"
            + ("." if design.dtype == np.float64 else ', or use dtype="float64".')
        )
    success = f"Reached the optimum{f' to within {HINGE_GAP:g}' * is_hinge} in {iterations} steps."
    return Fit(kernel, bias, Solution(failure is None, value, iterations, failure or success))
