"""Fine-tuning (Guo et al., ECCV 2020): the whole network learns from each support set."""

from typing import Any

import keras
import tensorflow as tf

from ..layers import serializable
from . import sgd
from .tuning import Tuned, TuningHead, untuned


@serializable
class FineTune(TuningHead):
    """A new layer by damped SGD, and the backbone by plain SGD."""

    def __init__(self, epochs: int = sgd.EPOCHS, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epochs = epochs

    def tune(self, backbone: keras.Model, images: tf.Tensor, labels: tf.Tensor) -> Tuned:
        count, ways = labels.shape
        batches = -(-count // sgd.BATCH)

        def descend(step: tf.Tensor, tuned: Tuned, velocities: list) -> tuple:
            first = step % batches * sgd.BATCH
            order = sgd.shuffled(step // batches, tf.constant([count]), count)[0]
            batch, truth = (
                tf.gather(x, order[first : first + sgd.BATCH]) for x in (images, labels)
            )
            with tf.GradientTape() as tape:
                tape.watch([tuned.trainable, tuned.layer])
                logits, statistics = self.logits(backbone, tuned, batch, True)
                loss = self.loss(logits, truth)
            of_backbone, of_layer = tape.gradient(
                loss, [tuned.trainable, tuned.layer], unconnected_gradients="zero"
            )
            layer, velocities = sgd.damped_step(tuned.layer, velocities, of_layer, step)
            moved = [x - sgd.RATE * g for x, g in zip(tuned.trainable, of_backbone, strict=True)]
            return step + 1, Tuned(moved, statistics, layer), velocities

        start = untuned(backbone, sgd.initial_layer(ways, self.feature_shape[-1]))
        return tf.while_loop(
            lambda step, *_: step < self.epochs * batches,
            descend,
            (0, start, [tf.zeros_like(x) for x in start.layer]),
        )[1]
