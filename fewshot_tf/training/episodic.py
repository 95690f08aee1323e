"""Episodic training: the head's own loss on each episode's queries."""

from typing import Any

import keras
import tensorflow as tf

from ..heads.base import Head, State, Trace
from ..heads.trained import dense
from ..layers import serializable
from .batches import Batch
from .learner import Learner, Logs, accuracy


@serializable
class Episodic(Learner):
    """`backbone_rate` multiplies the backbone's learning rate.

    Below 1, a new head can learn quickly without undoing the pre-training.
    """

    def __init__(
        self,
        backbone: keras.Model,
        head: Head,
        classes: int,
        backbone_rate: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, head, classes, **kwargs)
        self.backbone_rate = backbone_rate
        if head.classifies_positions:  # only training needs it, so it is not the head's
            self.source_classifier = dense("source_classifier", head.feature_shape[-1], classes)

    def adapted(self, batch: Batch, training: bool = True) -> tuple[State, tf.Tensor]:
        """The head's state and the queries' features, from one pass of the backbone."""
        return self.adapted_to(self(batch["images"], training=training), batch, training)

    def adapted_to(
        self, features: tf.Tensor, batch: Batch, training: bool
    ) -> tuple[State, tf.Tensor]:
        labels = batch["support_labels"]
        support, queries = tf.split(features, [labels.shape[1], -1], 1)
        return self.head.adapt(support, labels, training=training), queries

    def objective(self, batch: Batch) -> Logs:
        return self.episode_logs(batch, training=True)

    @tf.autograph.experimental.do_not_convert
    def episode_logs(self, batch: Batch, training: bool) -> Logs:
        return self.head_logs(*self.adapted(batch, training), batch, training)

    def head_logs(self, state: State, queries: tf.Tensor, batch: Batch, training: bool) -> Logs:
        trace = self.head.trace(state, queries, training=training)
        truth, loss = batch["query_labels"], self.head_loss(trace, batch, training)
        if self.head.classifies_positions:
            logits = self.source_classifier(self.head.attended_positions(trace, truth))
            classes = tf.one_hot(batch["query_classes"], self.classes)[:, :, None]
            loss -= tf.reduce_mean(tf.reduce_sum(classes * tf.nn.log_softmax(logits), -1))
        return {"loss": loss, "accuracy": accuracy(trace["scores"], truth)}

    def head_loss(self, trace: Trace, batch: Batch, training: bool) -> tf.Tensor:
        return self.head.loss(trace["logits"], batch["query_labels"])

    def descend(self, gradients: list[tf.Tensor]) -> None:
        # Adam undoes any scaling of a gradient, so the step itself is shortened.
        slowed = self.backbone.trainable_variables if self.backbone_rate != 1 else []
        starts = [tf.identity(variable) for variable in slowed]
        super().descend(gradients)
        for variable, start in zip(slowed, starts, strict=True):
            variable.assign(start + self.backbone_rate * (variable - start))
