"""Supervised pre-training: a linear classifier over all source classes."""

from typing import Any

import keras
import tensorflow as tf

from ..heads import Head
from ..layers import plain_uniform, serializable
from .batches import Batch
from .learner import Learner, Logs, accuracy


@serializable
class Supervised(Learner):
    """The head only says which feature to classify; it is used in validation, not trained."""

    episodic = False

    def __init__(self, backbone: keras.Model, head: Head, classes: int, **kwargs: Any) -> None:
        super().__init__(backbone, head, classes, **kwargs)
        width = head.feature_shape[-1]
        self.classifier = keras.layers.Dense(
            classes, kernel_initializer=plain_uniform(width), dtype="float32", name="classifier"
        )
        self.classifier.build((None, width))

    def objective(self, batch: Batch) -> Logs:
        logits = self.classifier(self(batch["images"], training=True))
        truth = tf.one_hot(batch["classes"], self.classes)
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(truth, logits))
        return {"loss": loss, "accuracy": accuracy(logits, truth)}
