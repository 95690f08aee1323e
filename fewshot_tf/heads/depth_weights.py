"""How much each summary in a "depths" feature counts, judged from the support set alone."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from .base import class_means


class Prior(NamedTuple):
    """A summary's weight, times up to e^`bonus` as the support's spread approaches `full_spread`.

    A network that knows a domain puts its images far apart, which shows even with one shot.
    """

    weight: float
    bonus: float = 0.0
    full_spread: float = 1.0


# docs/auto-head.md says on which domains these were chosen.
PRIORS = {
    "class_token": Prior(1, 11, 0.9),
    "patch_mean": Prior(4, 4, 0.3),
    "patch_deviation": Prior(45),
    "fine_texture": Prior(12),
    "coarse_texture": Prior(45),
    "middle_mean": Prior(15),
    "last_mean": Prior(330),
}
SEPARATION_POWER = 4.0
SMALLEST_SPREAD = 1e-5  # identical images would otherwise have their rounding errors magnified
TINY = 1e-6


class Summaries:
    """Arithmetic on each summary's stretch of the last axis. `widths` gives kinds and lengths."""

    def __init__(self, widths: Mapping[str, int]) -> None:
        self.widths = dict(widths)
        self.members = np.eye(len(widths), dtype=np.float32).repeat(list(widths.values()), 0)
        self.priors = np.array([PRIORS[kind] for kind in widths], np.float32).T

    def totals(self, values: tf.Tensor) -> tf.Tensor:
        """[..., D] to [..., summaries]."""
        return tf.matmul(values, self.members)

    def repeated(self, values: tf.Tensor) -> tf.Tensor:
        """[..., summaries] to [..., D]."""
        return tf.matmul(values, self.members.T)

    def unit(self, features: tf.Tensor) -> tf.Tensor:
        """Every summary at length 1."""
        squares = tf.maximum(self.totals(tf.square(features)), TINY**2)
        return features * self.repeated(tf.math.rsqrt(squares))

    def scales(self, centred: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """[E, 1, D]: factors that make each summary's variance its weight; weights sum to 1."""
        counts = tf.reduce_sum(labels, 1, keepdims=True)
        total = self.totals(tf.reduce_sum(tf.square(centred), 1, keepdims=True)) + TINY
        between = self.totals(counts @ tf.square(class_means(centred, labels)))
        spread = total / tf.maximum(tf.reduce_sum(counts, 2, keepdims=True) - 1, 1)
        weight, bonus, full_spread = self.priors
        weights = tf.nn.softmax(
            np.log(weight)
            + tf.square(tf.minimum(spread / full_spread, 1)) * bonus
            + SEPARATION_POWER * tf.math.log(between / total + TINY)
        )
        return self.repeated(tf.sqrt(weights / tf.maximum(spread, SMALLEST_SPREAD)))
