"""LDP-net (Zhou et al., "Revisiting Prototypical Network for Cross Domain Few-Shot Learning").

Where the paper and its code differ, the defaults follow the code, which produced the results:
the global prediction weights the log of the local ones, and keeps its gradient.
"""

from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from ..errors import FewShotError
from ..heads import Head
from ..layers import serializable
from ..settings import Settings
from .batches import Batch
from .episodic import Episodic
from .learner import Logs, accuracy, features_of


def update_ema(
    averages: Iterable[keras.Variable], values: Iterable[keras.Variable], momentum: float
) -> None:
    for average, value in zip(averages, values, strict=True):
        average.assign_add((1 - momentum) * (value - average))


def draw_slots(seed: tf.Tensor, episodes: int, per_class: int, every_query: bool) -> tf.Tensor:
    """Pairs of query positions within a class, [2, E, pairs]: the global and the local side."""
    if not every_query:
        return tf.random.stateless_uniform((2, episodes, 1), seed, 0, per_class, tf.int32)
    own = tf.tile(tf.range(per_class)[None], (episodes, 1))
    ahead = tf.random.stateless_uniform(tf.shape(own), seed, 1, max(2, per_class), tf.int32)
    return tf.stack([own, (own + ahead) % per_class])


@serializable
class LDP(Episodic):
    """The ablation rows: `self_weight=0`, `cross_weight=0`, and `momentum=0` for no EMA.

    `every_query` gives each query a partner of its own, as the paper's text does.
    `teacher_as_target` is the usual distillation, −Σ q·log p with q fixed: another method.
    """

    logged = ("loss", "accuracy", "classification", "self_image", "cross_image")
    suits_xla = True

    def __init__(
        self,
        backbone: keras.Model,
        head: Head,
        classes: int,
        self_weight: float = 1.0,
        cross_weight: float = 0.15,
        momentum: float = 0.998,
        every_query: bool = False,
        teacher_as_target: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, head, classes, **kwargs)
        self.self_weight, self.cross_weight, self.momentum = self_weight, cross_weight, momentum
        self.every_query, self.teacher_as_target = every_query, teacher_as_target
        self.teacher = keras.models.clone_model(backbone)
        self.teacher.set_weights(backbone.get_weights())
        self.teacher.trainable = False

    @classmethod
    def check(cls, settings: Settings, domains: int) -> None:
        if settings.local_crops is None:
            raise FewShotError("the ldp learner needs local_crops: extend the ldpnet recipe")
        if settings.head["name"] != "proto" or settings.backbone.startswith("conv4"):
            raise FewShotError(
                "LDP-net compares crops with whole images, which needs the proto head and a "
                "backbone that pools its last map: choose another recipe or --backbone resnet10"
            )
        if not 0 <= settings.learner.get("momentum", 0) <= 1:
            raise FewShotError("learner.momentum must be between 0 and 1")

    def objective(self, batch: Batch) -> Logs:
        truth = batch["query_labels"]
        episodes, queries, ways = truth.shape
        # Training mode, because the statistics of crops differ from those of whole images.
        crops = tf.stop_gradient(features_of(self.teacher, "pooled", batch["crops"], True))
        with tf.control_dependencies([crops]):  # the teacher's memory is free again by then
            images = tf.identity(batch["images"])
        state, features = self.adapted({**batch, "images": images})
        scores = self.head.score(state, features, training=True)
        local_scores = self.head.score(state, tf.reshape(crops, (episodes, -1, crops.shape[-1])))

        by_class = (episodes, ways, queries // ways, -1, ways)
        whole = tf.nn.log_softmax(tf.reshape(scores, by_class))
        local = tf.nn.log_softmax(tf.reshape(local_scores, by_class))
        own, partner = tf.unstack(
            draw_slots(batch["seed"], episodes, queries // ways, self.every_query)
        )
        logs = {
            "classification": self.head.loss(scores, truth),
            "self_image": self._distillation(whole, local),
            "cross_image": self._distillation(
                tf.gather(whole, own, axis=2, batch_dims=1),
                tf.gather(local, partner, axis=2, batch_dims=1),
            ),
        }
        loss = (
            logs["classification"]
            + self.self_weight * logs["self_image"]
            + self.cross_weight * logs["cross_image"]
        )
        return {**logs, "loss": loss, "accuracy": accuracy(scores, truth)}

    def _distillation(self, whole: tf.Tensor, local: tf.Tensor) -> tf.Tensor:
        target, guess = (
            (tf.stop_gradient(local), whole) if self.teacher_as_target else (whole, local)
        )
        return -tf.reduce_mean(tf.reduce_sum(tf.exp(target) * guess, -1))

    def train_step(self, batch: Batch) -> Logs:
        logs = super().train_step(batch)
        pairs = [
            (average, value)
            for teacher, student in zip(self.teacher.layers, self.backbone.layers, strict=True)
            for average, value in zip(teacher.weights, student.weights, strict=True)
            if value.trainable
        ]
        averages, values = zip(*pairs, strict=True)
        update_ema(averages, values, self.momentum)
        return logs
