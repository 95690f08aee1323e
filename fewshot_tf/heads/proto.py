"""Prototypical networks (Snell et al., NeurIPS 2017): the nearest class mean wins."""

import tensorflow as tf

from ..layers import serializable
from .base import State, class_means, without_absent_classes
from .linear import LinearHead


@serializable
class Proto(LinearHead):
    """Features [D]; score = −‖query − prototype‖²."""

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        prototypes = class_means(support, labels)
        return {
            "weights": 2 * prototypes,
            "bias": -tf.reduce_sum(tf.square(prototypes), -1),
            "support": support,
            "labels": labels,
        }

    def score(self, state: State, queries: tf.Tensor, training: bool = False) -> tf.Tensor:
        # The linear form differs by ‖query‖² only, but would cancel digits between large norms.
        gaps = tf.math.squared_difference(queries[:, :, None], state["weights"][:, None] / 2)
        return without_absent_classes(-tf.reduce_sum(gaps, -1), state["labels"])
