"""The functions that a formula can call. Those that learn from the rows take their weights."""

import builtins
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from formulaic import transforms as formulaic

from tflogreg.tables.formulas import weighted

type State = dict[Any, Any]


class Levels(NamedTuple):
    """The options of `C(...)`, which says that values are levels."""

    contrasts: Any = None
    levels: Any = None
    spans_intercept: bool = True


def _categorical(
    data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True
) -> tuple[Any, Levels]:
    return data, Levels(contrasts, levels, spans_intercept)


def _hashed(
    data: Any, levels: int, contrasts: Any = None, *, spans_intercept: bool = False
) -> tuple[Any, Levels]:
    codes = np.asarray(formulaic.TRANSFORMS["hashed"](data, levels))
    return codes, Levels(contrasts, range(levels), spans_intercept)


def _weigh_scale(x: np.ndarray, counts: np.ndarray, state: State, options: State) -> None:
    if state["center"] is not None and options.get("center", True) is True:
        state["center"] = weighted.mean(x, counts)
    if state["scale"] is not None and options.get("scale", options.get("rescale", True)) is True:
        squares = np.square(x if state["center"] is None else x - state["center"])
        state["scale"] = np.sqrt(counts @ squares / (counts.sum() - state["ddof"]))


def _weigh_poly(x: np.ndarray, counts: np.ndarray, state: State, options: State) -> None:
    """The three-term recurrence of the polynomials that are orthogonal under these counts."""
    before, current = np.zeros_like(x), np.ones_like(x)
    for k in range(len(state.get("norms2", ()))):
        norm = state["norms2"][k] = counts @ current**2
        alpha = state["alpha"][k] = counts @ (x * current**2) / norm
        beta = norm / state["norms2"][k - 1] if k else 0.0
        before, current = current, (x - alpha) * current - beta * before


def _weigh_bs(x: np.ndarray, counts: np.ndarray, state: State, options: State) -> None:
    if options.get("df"):
        ends = options.get("degree", 3) + 1
        inside = (x >= state["lower_bound"]) & (x <= state["upper_bound"])
        inside |= options.get("extrapolation") == "extend"
        shares = np.linspace(0, 1, len(state["knots"]) - 2 * ends + 2)[1:-1]
        state["knots"][ends:-ends] = weighted.quantile(x[inside], counts[inside], shares).tolist()


def _weigh_cubic(x: np.ndarray, counts: np.ndarray, state: State, options: State) -> None:
    """Only the centring depends on the counts, since the knots come from the distinct values."""
    if isinstance(options.get("constraints"), str):
        free = formulaic.natural_cubic_spline(x, _state=state | {"constraints": None}, **options)
        state["constraints"] = weighted.mean(np.column_stack(list(free.values())), counts)[None]


_CUBIC = ("df", "knots", "lower_bound", "upper_bound", "constraints")

LEARNING: dict[str, tuple[Callable[..., None], tuple[str, ...]]] = {
    "center": (_weigh_scale, ()),
    "scale": (_weigh_scale, ("center", "scale")),
    "standardize": (_weigh_scale, ("center", "rescale")),
    "poly": (_weigh_poly, ("degree", "raw")),
    "bs": (_weigh_bs, ("df", "knots", "degree")),
    **dict.fromkeys(["cr", "cs", "cc"], (_weigh_cubic, _CUBIC)),
}
"""For each transform that learns, what corrects its state for weights, and its first options."""


def learn(name: str, x: Any, counts: np.ndarray | None, args: list[Any], kwargs: State) -> State:
    """What a transform learns from these training values."""
    if isinstance(x, dict):  # The columns of a spline.
        return {field: learn(name, column, counts, args, kwargs) for field, column in x.items()}
    state: State = {}
    NAMESPACE[name](x, *args, _state=state, **kwargs)
    if counts is not None:
        weigh, positional = LEARNING[name]
        weigh(x, counts, state, dict(zip(positional, args, strict=False)) | kwargs)
    return state


_BUILTINS = "abs all any bool dict divmod enumerate float int len list map max min pow range round"
_BUILTINS += " isinstance set sorted str sum tuple zip"

NAMESPACE: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in _BUILTINS.split()},
    **formulaic.TRANSFORMS,
    "C": _categorical,
    "hashed": _hashed,
    "exp10": lambda x: 10.0**x,  # formulaic's gives the tenth power of x.
}
