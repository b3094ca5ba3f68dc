"""The backend that Keras is set to. The file of each one defines the same names.

- `Arrays` is its namespace of array operations, here called `xp`.
- `route(scores, per_row)` picks, from the shape alone, a way to run a function of those scores.
  `run(function, static, *tensors)` on that route gives `function(static, *tensors)`, compiled where
  that pays. The function must treat each row by itself (each entry, if not `per_row`). Each tensor
  is `None`, a scalar, or has the rows of the first, and so has each result. `static` is hashable.
- `plain` is the route that autodiff can see through and run in.
- `constant(run, function, static, *tensors)` runs a function on a route, out of autodiff's sight.
- `attach(value, backward, tensors, by)` is `value` with new derivatives. They are by the `tensors`
  at the positions `by`, and `backward(upstream, *tensors)` gives them. It holds no tensor itself.
  `value` must be out of autodiff's sight, and not attached before.
- `traced(function, run, static, *tensors)` calls a function that uses `attach`, with the rest.
- `current_trace()` is equal between two places only if one may use the other's tensors.
- `vjp(function, tensors, by, upstream)` is autodiff's own backward pass of `function(*tensors)`.
"""

import importlib
from typing import Any

import keras

NAME = keras.backend.backend()

if NAME not in ("tensorflow", "jax", "torch"):
    raise ImportError(
        f"The losses, layers and models of tflogreg can't run on Keras's {NAME!r} backend. Set the "
        "environment variable KERAS_BACKEND to tensorflow, jax or torch before Keras is imported. "
        "`tflogreg.estimators` works with any backend."
    )

_module = importlib.import_module(f"{__name__}.{NAME}")
xp, route, plain, constant = _module.Arrays, _module.route, _module.plain, _module.constant
attach, traced, vjp = _module.attach, _module.traced, _module.vjp
current_trace = _module.current_trace

for_one_pass: Any = getattr(_module, "for_one_pass", lambda run: run)
"""In place of a route, the one for a function that makes a single pass over the same rows."""

graphs: Any = getattr(_module, "graphs", None)
"""The code for shapes and checks that wait until a graph runs, which only TensorFlow has."""


def require_tensorflow(what: str) -> None:
    """Refuses, under another backend, something that exists for TensorFlow alone."""
    if NAME != "tensorflow":
        raise ImportError(
            f"{what} needs Keras's TensorFlow backend, but Keras uses {NAME!r}. Set the "
            "environment variable KERAS_BACKEND=tensorflow before Keras is imported. The loss "
            "classes, the metrics and the linear models work with JAX and PyTorch too."
        )
