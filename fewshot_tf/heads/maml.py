"""MAML (Finn et al., ICML 2017), as Chen et al. run it: a start that a few steps can adapt."""

from typing import Any

import keras
import tensorflow as tf

from ..errors import require_known
from ..layers import BATCH_NORM_MOMENTUM, plain_uniform, serializable
from .trained import built
from .tuning import Tuned, TuningHead, untuned


@serializable
class MAML(TuningHead):
    """Queries are normalised by the support's statistics; with `protocol="paper"`, by their own."""

    needs_training = True

    def __init__(
        self,
        ways: int = 5,
        steps: int = 5,
        rate: float = 0.01,
        first_order: bool = False,
        protocol: str = "inductive",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_known("protocol", protocol, ("inductive", "paper"))
        self.ways, self.steps, self.rate = ways, steps, rate
        self.first_order, self.protocol = first_order, protocol

    @property
    def uses_other_queries(self) -> bool:
        return self.protocol == "paper"

    def build(self, input_shape: tuple[int, ...]) -> None:
        super().build(input_shape)
        start = plain_uniform(input_shape[-1])
        layer = keras.layers.Dense(self.ways, None, True, start, dtype="float32", name="classifier")
        self.classifier = built(layer, *input_shape)

    def stepped(self, backbone: keras.Model, images: tf.Tensor, labels: tf.Tensor) -> Tuned:
        """The inner loop, which training differentiates through."""
        kernel, bias = (tf.identity(weight.value) for weight in self.classifier.weights)
        tuned = untuned(backbone, [tf.transpose(kernel), bias])
        for _ in range(self.steps):
            values = [tuned.trainable, tuned.layer]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(values)
                loss = self.loss(self.logits(backbone, tuned, images, True)[0], labels)
            gradients = tape.gradient(loss, values, unconnected_gradients="zero")
            if self.first_order:
                gradients = tf.nest.map_structure(tf.stop_gradient, gradients)
            moved = tf.nest.map_structure(lambda x, g: x - self.rate * g, values, gradients)
            tuned = Tuned(moved[0], tuned.statistics, moved[1])
        return tuned

    def tune(self, backbone: keras.Model, images: tf.Tensor, labels: tf.Tensor) -> Tuned:
        tuned = self.stepped(backbone, images, labels)
        blank = tuned._replace(statistics=[tf.zeros_like(x) for x in tuned.statistics])
        _, recorded = self.logits(backbone, blank, images, True)
        return tuned._replace(statistics=[x / (1 - BATCH_NORM_MOMENTUM) for x in recorded])
