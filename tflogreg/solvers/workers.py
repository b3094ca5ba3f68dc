"""Sums over the workers of a `tf.distribute` strategy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf


class Workers:
    """The processes that each hold a shard of the rows: by default, only this one.

    Every worker must make the same calls in the same order. They do, because each decision of the
    solver rests on sums that all of them share.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self._strategy: Any = strategy
        self.devices: tuple[str | None, ...] = (None,)
        self.count, self.index = 1, 0
        if strategy is not None and strategy.num_replicas_in_sync > 1:
            self.devices = tuple(strategy.extended.worker_devices)
            self.count = strategy.num_replicas_in_sync // len(self.devices)
            replicas = strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group
            )
            self.index = int(strategy.experimental_local_results(replicas)[0]) // len(self.devices)

    def sum(self, *arrays: Any) -> tuple[np.ndarray, ...]:
        """Each array's sum over the workers, in one exchange."""
        local = tuple(np.asarray(array) for array in arrays)
        if self.count == 1:
            return local
        flat = np.concatenate([array.ravel() for array in local], dtype=np.float64)
        parts = np.split(self._all_reduce(flat), np.cumsum([array.size for array in local])[:-1])
        return tuple(
            part.reshape(array.shape).astype(array.dtype)
            for part, array in zip(parts, local, strict=True)
        )

    def gather(self, array: Any) -> np.ndarray:
        """Every worker's array, stacked along a new first axis."""
        stacked = np.zeros((self.count, *np.shape(array)))
        stacked[self.index] = array
        return self.sum(stacked)[0]

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """Turns an error on one worker into an error on all, who would otherwise wait for it."""
        try:
            yield
        except Exception:
            self.gather(True)
            raise
        failed = np.flatnonzero(self.gather(False))
        if failed.size:
            raise ValueError(f"Worker {failed[0]} could not read its shard: see its error.")

    def _all_reduce(self, flat: np.ndarray) -> np.ndarray:
        def contribution(context: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            is_first = context.replica_id_in_sync_group % len(self.devices) == 0
            return tf.constant(flat if is_first else np.zeros_like(flat))

        values = self._strategy.experimental_distribute_values_from_function(contribution)
        try:
            on_devices = self._strategy.run(tf.identity, (values,))
            return self._strategy.reduce("SUM", on_devices, axis=None).numpy()
        except tf.errors.OpError as error:
            raise RuntimeError(
                "Lost contact with another worker, so the fit was abandoned and the weights are "
                "unchanged. Restart all the workers."
            ) from error
