"""How Chen et al. and Guo et al. train a new layer on a support set."""

from collections.abc import Sequence

import tensorflow as tf

EPOCHS, BATCH = 100, 4
RATE, MOMENTUM, DECAY = 0.01, 0.9, 1e-3


def initial_layer(ways: tf.Tensor, width: int) -> list[tf.Tensor]:
    """Weights [N, D] and bias [N], as PyTorch draws them but the same each time."""
    drawn = tf.random.stateless_uniform((ways, width + 1), (0, 0), -(width**-0.5), width**-0.5)
    return [drawn[:, 1:], drawn[:, 0]]


def shuffled(epoch: tf.Tensor, count: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
    """[E, places]: the first `count` [E] places in this epoch's order, then the others."""
    keys = tf.random.stateless_uniform([places], tf.stack([epoch, 1]))
    return tf.argsort(tf.where(tf.range(places) < count[:, None], keys, 2.0), stable=True)


def damped_step(
    values: Sequence[tf.Tensor],
    velocities: Sequence[tf.Tensor],
    gradients: Sequence[tf.Tensor],
    step: tf.Tensor,
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """New values and velocities: PyTorch's SGD with dampening, which spares the first step."""
    kept = tf.where(step == 0, 0.0, MOMENTUM)
    velocities = [
        kept * velocity + (1 - kept) * (gradient + DECAY * value)
        for value, velocity, gradient in zip(values, velocities, gradients, strict=True)
    ]
    return [x - RATE * v for x, v in zip(values, velocities, strict=True)], velocities
