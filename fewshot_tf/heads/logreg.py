"""Logistic regression on square-rooted features, as LDP-net (Zhou et al., CVPR 2023) is tested."""

from typing import Any

import tensorflow as tf

from ..layers import serializable
from .base import State, class_means
from .linear import LinearHead
from .logistic_solver import solve_logistic
from .refinement import refine_per_class


def _signed_power(x: tf.Tensor, exponent: float) -> tf.Tensor:
    """The paper's power on ReLU features, extended to the signed features of a transformer."""
    return tf.sign(x) * (tf.sqrt(tf.abs(x)) if exponent == 0.5 else tf.abs(x) ** exponent)


@serializable
class LogReg(LinearHead):
    """Features [D]. One-vs-rest with a penalised intercept, as liblinear; or multinomial."""

    def __init__(
        self, c: float = 1.0, power: float = 0.5, multinomial: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.c, self.power, self.multinomial = c, power, multinomial

    def transform(self, features: tf.Tensor) -> tf.Tensor:
        return _signed_power(features, self.power)

    def adapt(self, support: tf.Tensor, labels: tf.Tensor, training: bool = False) -> State:
        support = self.transform(support)
        weights, bias = solve_logistic(support, labels, self.c, self.multinomial)
        return {"weights": weights, "bias": bias, "support": support, "labels": labels}

    def probabilities(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(scores if self.multinomial else tf.math.log_sigmoid(scores))

    def transductive_scores(
        self, support: tf.Tensor, labels: tf.Tensor, queries: tf.Tensor
    ) -> tf.Tensor:
        def mean_of_roots(features: tf.Tensor, members: tf.Tensor) -> tf.Tensor:
            return _signed_power(class_means(self.transform(features), members), 1 / self.power)

        return refine_per_class(self, support, labels, queries, mean_of_roots)
