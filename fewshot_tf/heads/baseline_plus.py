"""Baseline++ (Chen et al., ICLR 2019): the linear probe with scaled cosines for logits."""

import tensorflow as tf

from ..layers import serializable
from .probe import Probe

SCALE = 2.0


def unit_features(features: tf.Tensor) -> tf.Tensor:
    return features / (tf.norm(features, axis=-1, keepdims=True) + 1e-5)


def cosine_weights(directions: tf.Tensor, norms: tf.Tensor) -> tf.Tensor:
    """Each class learns its direction [N, D] and its norm [N] apart."""
    return SCALE * norms[..., None] * tf.math.l2_normalize(directions, -1)


@serializable
class BaselinePlus(Probe):
    def transform(self, features: tf.Tensor) -> tf.Tensor:
        return unit_features(features)

    def initial(self, ways: tf.Tensor, width: int) -> list[tf.Tensor]:
        directions, _ = super().initial(ways, width)
        return [directions, tf.norm(directions, axis=-1)]

    def layer(self, *parameters: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return cosine_weights(*parameters), tf.zeros_like(parameters[1])
