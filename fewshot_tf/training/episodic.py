"""Episodic training: the head's own loss on each episode's queries."""

import tensorflow as tf

from ..heads.base import State
from ..layers import serializable
from .batches import Batch
from .learner import Learner, Logs, accuracy


@serializable
class Episodic(Learner):
    def adapted(self, batch: Batch) -> tuple[State, tf.Tensor]:
        """The head's state and the queries' features, from one pass of the backbone."""
        labels = batch["support_labels"]
        features = self(batch["images"], training=True)
        support, queries = tf.split(features, [labels.shape[1], -1], 1)
        return self.head.adapt(support, labels, training=True), queries

    def objective(self, batch: Batch) -> Logs:
        scores = self.head.score(*self.adapted(batch), training=True)
        truth = batch["query_labels"]
        return {"loss": self.head.loss(scores, truth), "accuracy": accuracy(scores, truth)}
