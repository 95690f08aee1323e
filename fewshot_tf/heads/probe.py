"""The linear probe (Guo et al., ECCV 2020): a new layer, trained by SGD on frozen features."""

from typing import Any

import tensorflow as tf

from ..layers import serializable
from . import sgd
from .base import State, support_first, without_absent_classes
from .linear import LinearHead


@serializable
class Probe(LinearHead):
    """Features [D]. All episodes train side by side."""

    def __init__(self, epochs: int = sgd.EPOCHS, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epochs = epochs

    def initial(self, ways: tf.Tensor, width: int) -> list[tf.Tensor]:
        """The parameters that are trained, [N, D] and [N]."""
        return sgd.initial_layer(ways, width)

    def layer(self, *parameters: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The weights and the bias that those stand for."""
        return parameters

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        support = self.transform(support)
        weights, bias = self.layer(*self._trained(support, labels))
        return {"weights": weights, "bias": bias, "support": support, "labels": labels}

    @tf.function(autograph=False, reduce_retracing=True)
    def _trained(self, support: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
        features, truths, count = support_first(support, labels)
        episodes, places, ways = tf.unstack(tf.shape(labels))
        batches = -(-places // sgd.BATCH)

        def descend(step: tf.Tensor, values: list, velocities: list) -> tuple:
            first = step % batches * sgd.BATCH
            chosen = sgd.shuffled(step // batches, count, places)[:, first : first + sgd.BATCH]
            batch, truth = (tf.gather(x, chosen, batch_dims=1) for x in (features, truths))
            with tf.GradientTape() as tape:
                tape.watch(values)
                weights, bias = self.layer(*values)
                logits = tf.matmul(batch, weights, transpose_b=True) + bias[:, None]
                logs = tf.nn.log_softmax(without_absent_classes(logits, labels))
                size = tf.maximum(tf.reduce_sum(truth, (1, 2), keepdims=True), 1)
                loss = -tf.reduce_sum(truth * logs / size)
            moved = sgd.damped_step(values, velocities, tape.gradient(loss, values), step)

            def unless_padding(new: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
                real = tf.reshape(first < count, (-1, *[1] * (old.shape.rank - 1)))
                return tf.ensure_shape(tf.where(real, new, old), old.shape)

            return step + 1, *tf.nest.map_structure(unless_padding, moved, (values, velocities))

        start = [tf.repeat(x[None], episodes, 0) for x in self.initial(ways, support.shape[-1])]
        return tf.while_loop(
            lambda step, *_: step < self.epochs * batches,
            descend,
            (0, start, [tf.zeros_like(x) for x in start]),
        )[1]
