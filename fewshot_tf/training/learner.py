"""What every learner is: a Keras model whose `train_step` minimises one objective."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import keras
import tensorflow as tf

from ..heads import Head
from ..models import Model
from ..options import options_of
from ..settings import Settings
from .batches import Batch, TrainingData

Logs = dict[str, tf.Tensor]
Steps = Iterator[dict[str, float]]  # each item takes a step, and is the epoch's means so far


class Learner(keras.Model):
    """Trains a backbone and a head; a subclass writes `objective`.

    Constructor arguments with defaults are a recipe's `learner` options, and must be kept as
    attributes of the same names. `classes` counts the source classes.
    """

    episodic: ClassVar[bool] = True
    suits_xla: ClassVar[bool] = False  # on a GPU; on a CPU it is slower
    logged: ClassVar[tuple[str, ...]] = ("loss", "accuracy")

    def __init__(
        self,
        backbone: keras.Model,
        head: Head,
        classes: int,
        weight_decay: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        self.backbone, self.head = backbone, head
        self.classes, self.weight_decay = classes, weight_decay
        self.means = [keras.metrics.Mean(name=name) for name in self.logged]
        self.built = True

    @classmethod
    def check(cls, settings: Settings, domains: int) -> None:
        """Refuse, before any slow work, settings that this learner cannot train with."""

    def batches(self, data: TrainingData, first_step: int = 0) -> tf.data.Dataset:
        return data.episodes(first_step) if self.episodic else data.labelled(first_step)

    def objective(self, batch: Batch) -> Logs:
        """A scalar for each name in `logged`; "loss" is minimised."""
        raise NotImplementedError

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        """The head's features for images with any leading axes, in float32."""
        return features_of(self.backbone, self.head.feature, images, training)

    def gradients(self, batch: Batch) -> tuple[Logs, list[tf.Tensor]]:
        """The objective, and its gradient for each of `trainable_variables`."""
        with tf.GradientTape() as tape:
            logs = self.objective(batch)
        return logs, tape.gradient(logs["loss"], self.trainable_variables)

    def train_step(self, batch: Batch) -> Logs:
        logs, gradients = self.gradients(batch)
        self.descend(gradients)
        return self.track(logs)

    def descend(self, gradients: list[tf.Tensor]) -> None:
        """One step of the optimizer."""
        decay = self.weight_decay
        self.optimizer.apply_gradients(
            (share(gradient + decay * variable if decay else gradient), variable)
            for gradient, variable in zip(gradients, self.trainable_variables, strict=True)
            if gradient is not None
        )

    def copy_into(self, model: Model) -> None:
        """Give a model the weights that prediction needs; they are matched by name."""
        own = replace(model, backbone=self.backbone, trained_head=self.head).variables()
        for name, variable in model.variables().items():
            variable.assign(own[name])

    def training_state(self) -> list[keras.Variable]:
        """All that the next step depends on. Checkpoints rely on this order."""
        optimizers = [self.optimizer, *self.other_optimizers()]
        return [*self.weights, *(v for optimizer in optimizers for v in optimizer.variables)]

    def other_optimizers(self) -> list[keras.Optimizer]:
        return []

    def track(self, logs: Logs) -> Logs:
        """Add a step's values to the epoch's means, and return those."""
        for mean in self.means:
            mean.update_state(logs[mean.name])
        return {mean.name: mean.result() for mean in self.means}

    @property
    def metrics(self) -> list[keras.Metric]:
        return self.means

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "backbone": keras.saving.serialize_keras_object(self.backbone),
            "head": keras.saving.serialize_keras_object(self.head),
            "classes": self.classes,
            **options_of(self),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Learner":
        parts = {
            key: keras.saving.deserialize_keras_object(config[key]) for key in ("backbone", "head")
        }
        if not parts["head"].built:  # Keras would wait, but constructors read `feature_shape`
            parts["head"].build_from_config(config["head"]["build_config"])
        return cls(**{**config, **parts})


def share(gradient: tf.Tensor) -> tf.Tensor:
    """This replica's part of the mean gradient: optimizers add up those of all replicas."""
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    return gradient / replicas if replicas > 1 else gradient


def features_of(
    backbone: keras.Model, feature: str, images: tf.Tensor, training: bool
) -> tf.Tensor:
    """Run the backbone once over images [..., H, W, 3], keeping their leading axes."""
    flat = backbone(tf.reshape(images, (-1, *images.shape[-3:])), training=training)[feature]
    shape = tf.concat([tf.shape(images)[:-3], tf.shape(flat)[1:]], 0)
    return tf.cast(tf.reshape(flat, shape), tf.float32)


def accuracy(scores: tf.Tensor, truth: tf.Tensor) -> tf.Tensor:
    """In percent, against one-hot `truth`."""
    return 100 * tf.reduce_mean(tf.cast(tf.argmax(scores, -1) == tf.argmax(truth, -1), tf.float32))
