"""Many linear models, side by side in one kernel, trained by one Keras optimizer."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf

from tflogreg import models
from tflogreg.experiments.sweeping.optimizers import copy_optimizer
from tflogreg.kernels.tensorflow import routes
from tflogreg.matrices import slices

# These update each weight from its own gradient alone, so stacked models can't affect each other.
_ELEMENTWISE = {
    getattr(keras.optimizers, name)
    for name in "Adadelta Adagrad Adam AdamW Adamax Ftrl Lion Nadam RMSprop SGD".split()  # noqa: SIM905
}
_PRODUCTS_PER_CALL = 2**32  # This takes a fraction of a second, during which Ctrl-C must wait.
_STEPS_PER_CALL = 2**12
_BLOCK_VALUES = 2**22  # How many values are scored at a time.


def can_stack(optimizer: keras.optimizers.Optimizer) -> bool:
    """Whether the optimizer treats each column of a kernel as it would treat it alone."""
    return type(optimizer) in _ELEMENTWISE and not (optimizer.clipnorm or optimizer.global_clipnorm)


class Stack:
    """`size` copies of a factory's `model` that see the same batches.

    Each run has its own penalties and its own factor on the features. The factor is applied to the
    scores, which is equivalent and cheaper. The training loop is compiled once, and `reset` starts
    other runs on it. Weights are returned as kernels of shape (runs, scores, features) and biases
    of shape (runs, scores).
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.optimizers.Optimizer,
        size: int,
        batch_size: int,
        x: tf.Tensor,
        y: tf.Tensor,
        num_rows: int,
    ) -> None:
        head = models.head_of(model)
        self._model, self._family = model, head.family
        self._size, self._batch_size = size, min(batch_size, num_rows)
        self._x, self._y = x, y
        features, width = head.kernel.shape[0], size * head.units
        # Storing a row for each score makes the products a fifth faster, but an optimizer that
        # couples weights must see the kernel the way a Dense layer holds it.
        self._by_score = can_stack(optimizer)
        shape = (width, features) if self._by_score else (features, width)
        self._kernel = keras.Variable("zeros", shape, "float32", name="kernel")
        self._bias = keras.Variable("zeros", (width,), "float32", name="bias")
        self._weights = [self._kernel, self._bias]
        self._optimizer = copy_optimizer(optimizer)
        self._optimizer.build(self._weights)
        self._settings = tf.zeros((3, width, 1))
        self._steps_per_call = int(
            np.clip(_PRODUCTS_PER_CALL // (self._batch_size * features * width), 1, _STEPS_PER_CALL)
        )
        batches = tf.TensorSpec((self._steps_per_call, self._batch_size), tf.int32)
        self._steps = tf.function(
            self._take_steps, jit_compile=routes.xla_works(), autograph=False
        ).get_concrete_function(x, y, self._settings, batches, tf.TensorSpec((), tf.int32))

    def reset(self, kernel: np.ndarray, runs: Sequence[tuple[float, float, float]]) -> None:
        """Starts each run, a (factor, l1, l2), from `kernel`, a zero bias and a new optimizer."""
        self._kernel.assign(self._oriented(np.tile(kernel.T, (self._size, 1))))
        self._bias.assign(tf.zeros(self._bias.shape))
        padded = np.resize(np.array(runs, np.float32), (self._size, 3))
        self._settings = tf.constant(np.repeat(padded.T, kernel.shape[1], axis=1)[..., None])
        fresh = copy_optimizer(self._optimizer)
        fresh.build(self._weights)
        for variable, initial in zip(self._optimizer.variables, fresh.variables, strict=True):
            variable.assign(initial)

    def train(self, order: np.ndarray) -> Iterator[int]:
        """One epoch over the rows in `order`. It yields the number of rows after each call."""
        chunk = self._steps_per_call * self._batch_size
        for some in slices(len(order), chunk):
            rows = order[some].astype(np.int32)
            batches = np.pad(rows, (0, chunk - len(rows)), "edge").reshape(-1, self._batch_size)
            self._steps(self._x, self._y, self._settings, batches, np.int32(len(rows)))
            yield len(rows)

    def snapshot(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights that `model.fit` would leave if it ended now. Training can go on."""
        current = [weight.numpy() for weight in self._weights]
        self._optimizer.finalize_variable_values(self._weights)  # This swaps in any moving average.
        kernels, biases = self._oriented(self._kernel.value).numpy(), self._bias.numpy()
        for weight, value in zip(self._weights, current, strict=True):
            weight.assign(value)
        return kernels.reshape(self._size, -1, kernels.shape[1]), biases.reshape(self._size, -1)

    def _oriented(self, kernel: tf.Tensor) -> tf.Tensor:
        """From the variable's layout to a row for each score, or back."""
        return tf.convert_to_tensor(kernel) if self._by_score else tf.transpose(kernel)

    def _take_steps(
        self, x: tf.Tensor, y: tf.Tensor, settings: tf.Tensor, batches: tf.Tensor, rows: tf.Tensor
    ) -> None:
        batch_size = self._batch_size
        factor, l1, l2 = tf.unstack(settings)

        def step(i: tf.Tensor) -> list[tf.Tensor]:
            features = _features(self._model, tf.gather(x, batches[i]))
            kernel = self._oriented(self._kernel.value)
            scores = factor * tf.matmul(kernel, features, transpose_b=True) + self._bias[:, None]
            slopes = self._family.gradient(*_by_run(tf.gather(y, batches[i]), scores, self._size))
            slopes = tf.reshape(tf.transpose(slopes, (1, 0, 2)), (batch_size, -1))
            # The last batch is padded to the compiled size with rows of weight 0.
            real = tf.cast(i * batch_size + tf.range(batch_size) < rows, tf.float32)
            slopes *= (real / tf.reduce_sum(real))[:, None]
            by_kernel = tf.matmul(slopes * factor[:, 0], features, transpose_a=True)
            by_kernel += l1 * tf.sign(kernel) + 2 * l2 * kernel
            gradients = self._oriented(by_kernel), tf.reduce_sum(slopes, axis=0)
            self._optimizer.apply([self._optimizer.scale_loss(g) for g in gradients])
            return [i + 1]

        tf.while_loop(lambda i: i * batch_size < rows, step, [0])


def evaluate(
    model: keras.Model, kernels: np.ndarray, biases: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The accuracy and the mean loss, with no penalty, of `model` under each run's weights."""
    family = models.head_of(model).family
    kernel = tf.constant(kernels.reshape(-1, kernels.shape[-1]).T)
    correct, loss = np.zeros((2, len(kernels)))
    for rows in slices(len(y), max(1, _BLOCK_VALUES // max(kernel.shape))):
        features = _features(model, tf.constant(x[rows]))
        scores = tf.transpose(tf.matmul(features, kernel) + biases.reshape(-1))
        labels, scores = _by_run(tf.constant(y[rows]), scores, len(kernels))
        correct += (family.classes(scores).numpy() == labels.numpy()).sum(axis=1)
        loss += family.value(labels, scores).numpy().sum(axis=1, dtype=np.float64)
    return correct / len(y), loss / len(y)


def _features(model: keras.Model, rows: tf.Tensor) -> tf.Tensor:
    """What the head of a factory's model sees."""
    rows = tf.cast(rows, model.inputs[0].dtype)
    for layer in model.layers[1:-1]:
        rows = layer(rows)
    return tf.cast(rows, tf.float32)


def _by_run(labels: tf.Tensor, scores: tf.Tensor, runs: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Labels (rows,) and scores (runs × scores, rows) as (runs, rows) and (runs, rows, scores)."""
    rows = scores.shape[1]
    by_run = tf.transpose(tf.reshape(scores, (runs, -1, rows)), (0, 2, 1))
    return tf.broadcast_to(labels, (runs, rows)), by_run
