"""The head of an ordinal model."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tflogreg import families
from tflogreg.families.arrays import Array
from tflogreg.layers import tensors
from tflogreg.layers.head import LinearHead


class _Thresholds(keras.layers.Layer):
    """Holds the first threshold, and numbers whose softplus is each gap to the next."""

    def __init__(self, start: np.ndarray, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        free = self.free_form(start)
        self.free = self.add_weight(
            free.shape, lambda _, dtype: ops.convert_to_tensor(free, dtype), name="free"
        )
        self.built = True

    @staticmethod
    def free_form(thresholds: np.ndarray) -> np.ndarray:
        gaps = np.maximum(np.diff(thresholds), np.finfo(np.float32).tiny)
        return np.append(thresholds[0], gaps + np.log(-np.expm1(-gaps)))

    def values(self) -> Array:
        free, count = ops.convert_to_tensor(self.free), self.free.shape[0]
        is_first = ops.convert_to_tensor(np.arange(count) == 0)
        thresholds = ops.cumsum(ops.where(is_first, free, ops.softplus(free)))
        # A few rounding steps more keep neighbours apart, however far an optimiser shrinks a gap.
        steps = 2 * np.finfo(tensors.real_dtype(self.dtype)).eps * np.arange(count)
        size = ops.stop_gradient(ops.max(abs(thresholds))) + 1.0
        return thresholds + size * ops.convert_to_tensor(steps, thresholds.dtype)


@keras.saving.register_keras_serializable("tflogreg")
class OrdinalHead(LinearHead):
    """Outputs the scores of `families.Ordinal`: a row's location, and then the thresholds.

    The kernel has one column, and the thresholds are in order whatever the weights are. It computes
    in float32 at least, as half precision would merge them. The arguments are `LinearHead`'s.

    >>> head = OrdinalHead(families.Ordinal(families.Logit(), 3))
    >>> head(keras.ops.ones((2, 5))).shape, head.thresholds.round(2)
    (TensorShape([2, 3]), array([-0.69,  0.69], dtype=float32))
    """

    family: families.Ordinal
    has_thresholds = True

    def __init__(self, family: families.Ordinal, labels: str = "integer", **kwargs: Any) -> None:
        if kwargs.get("bias_regularizer") or kwargs.get("bias_constraint"):
            raise ValueError(
                "An ordinal model has thresholds in place of a bias, and they aren't penalised or "
                "constrained. Leave out `penalize_bias`, `bias_regularizer` and `bias_constraint`."
            )
        is_wide = keras.dtype_policies.get(kwargs.get("dtype")).variable_dtype == "float64"
        dtype = "float64" if is_wide else "float32"
        super().__init__(family, labels, **{**kwargs, "use_bias": False, "dtype": dtype})

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        start = self.family.thresholds_for(np.ones(self.family.num_classes))
        self.cuts = _Thresholds(start, dtype=self.dtype_policy, name="thresholds")
        self.cuts.trainable = self.trainable
        super().build(input_shape)

    def call(self, inputs: Array, training: bool | None = None) -> Array:
        locations = super().call(inputs)
        return ops.concatenate([locations, ops.zeros_like(locations) + self.cuts.values()], -1)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.family.num_scores)

    @property
    def thresholds(self) -> np.ndarray:
        """The rising thresholds between the classes."""
        return tensors.to_numpy(self.cuts.values())

    def weights_for(self, kernel: np.ndarray, bias: Any) -> list[np.ndarray]:
        """What `set_weights` takes to give the layer this kernel, and `bias` as its thresholds."""
        thresholds, count = np.asarray(bias, np.float64), self.family.num_classes - 1
        if thresholds.shape != (count,) or not (np.diff(thresholds) >= 0).all():
            raise ValueError(f"Expected {count} rising thresholds. Received: {thresholds}")
        return [kernel, _Thresholds.free_form(thresholds)]
