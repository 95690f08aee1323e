"""Adversarial task augmentation (Wang and Deng, IJCAI 2021): each episode is first made harder."""

from functools import partial
from typing import Any

import keras
import tensorflow as tf

from ..heads import Head
from ..layers import serializable
from .batches import Batch
from .episodic import Episodic
from .learner import Logs

KERNEL_SIZES = (1, 3, 5, 7, 11, 15)


def random_convolution(images: tf.Tensor, seed: tf.Tensor, untouched: float) -> tf.Tensor:
    """Images [B, H, W, 3] through one fresh kernel, except with probability `untouched`."""
    seeds = tf.random.split(seed, 3)

    def convolved(size: int) -> tf.Tensor:
        kernel = tf.random.stateless_normal((size, size, 3, 3), seeds[0], 0, (3 * size**2) ** -0.5)
        return tf.nn.conv2d(images, kernel, 1, "SAME")

    choice = tf.random.stateless_uniform((), seeds[1], 0, len(KERNEL_SIZES), tf.int32)
    choice = tf.where(tf.random.stateless_uniform((), seeds[2]) < untouched, -1, choice)
    return tf.switch_case(choice, [partial(convolved, n) for n in KERNEL_SIZES], lambda: images)


@serializable
class ATA(Episodic):
    """The pixels climb the episode's loss for `ascents` steps of `ascent_rate`."""

    def __init__(
        self,
        backbone: keras.Model,
        head: Head,
        classes: int,
        ascents: int = 5,
        ascent_rate: float = 80.0,
        untouched: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, head, classes, **kwargs)
        self.ascents, self.ascent_rate, self.untouched = ascents, ascent_rate, untouched

    def hardened(self, batch: Batch) -> tf.Tensor:
        shape = batch["images"].shape

        def ascend(images: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(images)
                loss = self.episode_logs({**batch, "images": images}, training=False)["loss"]
            return [images + self.ascent_rate * tf.ensure_shape(tape.gradient(loss, images), shape)]

        flat = tf.reshape(batch["images"], (-1, *shape[2:]))
        start = tf.reshape(random_convolution(flat, batch["seed"], self.untouched), shape)
        return tf.while_loop(lambda _: True, ascend, [start], maximum_iterations=self.ascents)[0]

    def gradients(self, batch: Batch) -> tuple[Logs, list[tf.Tensor]]:
        return super().gradients({**batch, "images": self.hardened(batch)})
