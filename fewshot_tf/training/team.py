"""The devices and machines that train one run together, on `tf.distribute`.

Every replica owns a copy of every variable, and the copies stay equal because gradients and
running statistics are averaged in each step. So any learner's `train_step` works unchanged, and
the chief can validate and save alone.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..errors import FewShotError
from .batches import Batch, TrainingData
from .hardware import plain_memory_errors
from .learner import Learner, Logs, Steps


def _own_copy(create: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
    options["synchronization"] = tf.VariableSynchronization.ON_READ
    options["aggregation"] = tf.VariableAggregation.ONLY_FIRST_REPLICA
    return create(**options)


def _cluster() -> tf.distribute.Strategy | None:
    try:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        jobs = resolver.cluster_spec().as_dict()
        if jobs and jobs.keys() - {"chief", "worker"}:
            raise ValueError("only chief and worker tasks take part")
        return tf.distribute.MultiWorkerMirroredStrategy(resolver) if jobs else None
    except (json.JSONDecodeError, AttributeError, TypeError, ValueError) as error:
        raise FewShotError(f"TF_CONFIG describes no usable cluster: {error}") from error


def choose_strategy(devices: int = 1) -> tf.distribute.Strategy | None:
    """The cluster in `TF_CONFIG`, or this machine's first GPUs; without any, parts of its CPU.

    Call it before TensorFlow computes anything.
    """
    if os.environ.get("TF_CONFIG") and devices > 1:
        raise FewShotError("with TF_CONFIG each worker uses all its GPUs: leave out --devices")
    if devices == 1:
        return _cluster()
    return _mirrored(devices)


@cache  # a second strategy on the same devices would reuse the first one's collective keys
def _mirrored(devices: int) -> tf.distribute.Strategy:
    gpus = tf.config.list_physical_devices("GPU")
    if 0 < len(gpus) < devices:
        raise FewShotError(f"this machine has {len(gpus)} GPU(s): lower --devices")
    if not gpus:
        parts = [tf.config.LogicalDeviceConfiguration()] * devices
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)
    return tf.distribute.MirroredStrategy(
        [f"{'GPU' if gpus else 'CPU'}:{number}" for number in range(devices)]
    )


class Team:
    """This process's part in a strategy. Without one, it works alone."""

    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        self.strategy = strategy or tf.distribute.get_strategy()
        self.size = self.strategy.num_replicas_in_sync
        self.is_chief = strategy is None or strategy.extended.should_checkpoint
        self.replicas = self.strategy.experimental_local_results(self._spread(int))  # those here
        self.is_cluster = self.size > len(self.replicas)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Learners are built within this."""
        if self.size == 1:
            yield
        else:
            with self.strategy.scope(), tf.variable_creator_scope(_own_copy):
                yield

    def steps(self, learner: Learner, data: TrainingData, first: int) -> Steps:
        """Train from step `first` to the last, each replica on episodes of its own."""
        streams = {n: iter(learner.batches(data.for_replica(n), first)) for n in self.replicas}

        @tf.function(jit_compile=self.size == 1 and bool(learner.jit_compile))
        def step(batches: Any) -> Logs:
            if self.size == 1:
                return learner.train_step(batches)
            logs = self.strategy.run(lambda batch: _averaged_step(learner, batch), (batches,))
            return self.strategy.experimental_local_results(logs)[0]

        per_epoch = data.steps_per_epoch(learner.episodic)
        for number in range(first, per_epoch * data.settings.epochs):
            if number == first and self.is_cluster:
                self._copy_from_chief(learner.training_state())
            if number % per_epoch == 0:
                learner.reset_metrics()
            with plain_memory_errors(data.settings, learner.episodic):
                logs = step(self._spread(lambda replica: data.next_of(streams[replica])))
                means = {name: float(value) for name, value in logs.items()}
            yield means

    def from_chief(self, values: Sequence[Any]) -> list[np.ndarray]:
        """The chief's values. Every worker calls this, with values of the same shapes."""
        arrays = [np.asarray(value) for value in values]
        flat = np.concatenate([array.ravel() for array in arrays], dtype=np.float64)
        if self.is_cluster:
            spread = self._spread(lambda replica: tf.constant(flat * (replica == 0)))
            flat = self.strategy.reduce("sum", spread, None).numpy()
        parts = np.split(flat, np.cumsum([array.size for array in arrays])[:-1])
        return [p.reshape(a.shape).astype(a.dtype) for p, a in zip(parts, arrays, strict=True)]

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        lost = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
        try:
            yield
        except (*lost, tf.errors.InternalError) as error:
            if not self.is_cluster:
                raise
            raise FewShotError(
                "another worker has stopped: see its output, then start all again with --resume"
            ) from error

    def _copy_from_chief(self, variables: list[keras.Variable]) -> None:
        for variable, value in zip(variables, self.from_chief(variables), strict=True):
            variable.assign(value)

    def _spread(self, of_replica: Callable[[int], Any]) -> Any:
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: of_replica(context.replica_id_in_sync_group)
        )


def _averaged_step(learner: Learner, batch: Batch) -> Logs:
    logs = learner.train_step(batch)
    statistics: list[keras.Variable] = [
        variable for variable in learner.weights if variable.name.startswith("moving_")
    ]
    logs, means = tf.distribute.get_replica_context().all_reduce(
        "mean", (logs, [tf.identity(statistic) for statistic in statistics])
    )
    for statistic, mean in zip(statistics, means, strict=True):
        statistic.assign(mean)
    return logs
