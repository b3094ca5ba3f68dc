"""Runs the families' formulas as fast, checked, differentiable TensorFlow operations.

`evaluate` flattens its inputs and hands them to `gradients`, which runs a `Kernel` on one of the
`routes` and attaches its derivatives. `reduction` then weighs, checks and sums the losses.
"""

# The first refuses another Keras backend, and the second lets the families take tensors.
from tflogreg.kernels import backend, arrays  # isort: skip  # noqa: F401
