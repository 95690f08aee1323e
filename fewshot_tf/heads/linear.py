"""What the heads that are linear in the (transformed) features share."""

import tensorflow as tf

from .base import Head, Relevance, State, share_among_support, without_absent_classes
from .refinement import refine_per_class


class LinearHead(Head):
    """Its state holds "weights" [E, N, D], "bias" [E, N], "support" and "labels"."""

    def transform(self, features: tf.Tensor) -> tf.Tensor:
        """An element-wise change of the features, which passes relevance unchanged."""
        return features

    def score(self, state: State, queries: tf.Tensor, training: bool = False) -> tf.Tensor:
        products = tf.matmul(self.transform(queries), state["weights"], transpose_b=True)
        return without_absent_classes(products + state["bias"][:, None], state["labels"])

    def class_weights(self, state: State, target: tf.Tensor) -> tf.Tensor:
        """What tells each target class from the average class, [E, Q, D]."""
        present = tf.reduce_max(state["labels"], 1)[:, :, None]
        average = tf.reduce_sum(state["weights"] * present, 1) / tf.reduce_sum(present, 1)
        return tf.gather(state["weights"], target, batch_dims=1) - average[:, None]

    def relevance(self, state: State, queries: tf.Tensor, target: tf.Tensor) -> Relevance:
        # Starting from the score itself keeps every sign: dividing by a score without its
        # bias, which can be negative for the winning class, would turn evidence for into against.
        relevance = self.class_weights(state, target) * self.transform(queries)
        return Relevance(
            relevance, share_among_support(relevance, state["support"], state["labels"], target)
        )

    def transductive_scores(
        self, support: tf.Tensor, labels: tf.Tensor, queries: tf.Tensor
    ) -> tf.Tensor:
        return refine_per_class(self, support, labels, queries)
