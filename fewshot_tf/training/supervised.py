"""Supervised pre-training: a linear classifier over all source classes."""

from typing import Any

import keras
import tensorflow as tf

from ..errors import FewShotError
from ..heads import HEADS, Head
from ..heads.baseline_plus import cosine_weights, unit_features
from ..layers import plain_uniform, serializable
from ..settings import Settings
from .batches import Batch
from .learner import Learner, Logs, accuracy


@serializable
class Supervised(Learner):
    """The head only says which feature to classify; it is used in validation, not trained.

    `cosine` gives Baseline++: each class learns a direction and a norm, and no bias.
    """

    episodic = False
    suits_xla = True

    def __init__(
        self, backbone: keras.Model, head: Head, classes: int, cosine: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(backbone, head, classes, **kwargs)
        self.cosine, width = cosine, head.feature_shape[-1]
        self.classifier = keras.layers.Dense(
            classes, kernel_initializer=plain_uniform(width), dtype="float32", name="classifier"
        )
        self.classifier.build((None, width))
        if cosine:  # the norms take the bias's place
            self.classifier.bias.assign(tf.norm(self.classifier.kernel, axis=0))

    @classmethod
    def check(cls, settings: Settings, domains: int) -> None:
        if HEADS[name := settings.head["name"]].needs_training:
            raise FewShotError(
                f"pre-training would leave the {name} head untrained: train its recipe"
            )

    def logits(self, features: tf.Tensor) -> tf.Tensor:
        if not self.cosine:
            return self.classifier(features)
        weights = cosine_weights(tf.transpose(self.classifier.kernel), self.classifier.bias)
        return tf.matmul(unit_features(features), weights, transpose_b=True)

    def objective(self, batch: Batch) -> Logs:
        logits = self.logits(self(batch["images"], training=True))
        truth = tf.one_hot(batch["classes"], self.classes)
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(truth, logits))
        return {"loss": loss, "accuracy": accuracy(logits, truth)}
