"""Runs the families' formulas as fast, checked, differentiable operations of Keras's backend.

`evaluate` runs a `Kernel` and attaches its derivatives. `reduction` then weighs, checks and sums
the losses. Only `backend` and `tensorflow` know which library the tensors belong to.
"""

from tflogreg.kernels import backend  # noqa: F401  This lets the families take tensors.
