"""Adversarial feature augmentation (Hu and Ma, ECCV 2022).

A clean and a noisy stream share the backbone. The head learns from the noisy one, and a
discriminator, through a reversed gradient, pushes the two together.
"""

from typing import Any

import keras
import tensorflow as tf

from ..backbones.blocks import stage_maps
from ..heads import Head
from ..heads.axes import as_batch, with_axes
from ..heads.trained import built, dense
from ..layers import BatchNorm, serializable
from .batches import Batch
from .feature_wise import FeatureWise
from .learner import Logs, share
from .optimizers import Adam

DISCRIMINATOR_WIDTH = 100
THETA_LEARNS, THETA_OPPOSES = 150 / 400, 250 / 400  # from these shares of the run on


def gram_gap(noisy: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
    """Between two batches of maps [B, H, W, C]."""
    _, height, width, channels = clean.shape
    first, second = (tf.einsum("bhwc,bhwd->bcd", maps, maps) for maps in (noisy, clean))
    return tf.norm(first - second) / (4.0 * (height * width * channels) ** 2)


@serializable
class AFA(FeatureWise):
    logged = ("loss", "accuracy", "domain_loss", "gram_loss")

    def __init__(self, backbone: keras.Model, head: Head, classes: int, **kwargs: Any) -> None:
        super().__init__(backbone, head, classes, **kwargs)
        self.hidden = dense("domain_hidden", backbone.output["map"].shape[-1], DISCRIMINATOR_WIDTH)
        self.norm = built(BatchNorm(dtype="float32", name="domain_bn"), DISCRIMINATOR_WIDTH)
        self.last = dense("domain_last", DISCRIMINATOR_WIDTH, 2)
        self.theta_optimizer = Adam(1e-3, epsilon=1e-8, name="theta_adam")
        self.theta_optimizer.build([self.theta])

    def other_optimizers(self) -> list[keras.Optimizer]:
        return [self.theta_optimizer]

    def objective(self, batch: Batch) -> Logs:
        outputs = [self.backbone.output[self.head.feature], *stage_maps(self.backbone)]
        network, images = keras.Model(self.backbone.input, outputs), as_batch(batch["images"], 3)

        def stream() -> list[tf.Tensor]:
            return [tf.cast(each, tf.float32) for each in network(images, training=True)]

        _, *clean = stream()
        with self.noisy(batch["seed"]):
            features, *noisy = stream()
        features = with_axes(features, batch["images"].shape[:2])
        logs = self.head_logs(*self.adapted_to(features, batch, True), batch, True)

        strength = 2 * tf.sigmoid(batch["progress"]) - 1
        pooled = tf.reduce_mean(tf.concat([clean[-1], noisy[-1]], 0), (1, 2))
        turned = (1 + strength) * tf.stop_gradient(pooled) - strength * pooled
        logits = self.last(tf.nn.relu(self.norm(self.hidden(turned), training=True)))
        # The authors' code takes the cross-entropy of probabilities: a second softmax.
        domain = tf.nn.sparse_softmax_cross_entropy_with_logits(
            tf.repeat([0, 1], images.shape[0]), tf.nn.softmax(logits)
        )
        extra = {
            "domain_loss": tf.reduce_mean(domain),
            "gram_loss": tf.reduce_mean(list(map(gram_gap, noisy, clean))),
        }
        loss = logs["loss"] + extra["domain_loss"] + strength * extra["gram_loss"]
        return {**logs, **extra, "loss": loss}

    def all_gradients(self, batch: Batch) -> tuple[Logs, list[tf.Tensor], tf.Tensor]:
        """The logs, the gradients of `trainable_variables`, and that of θ."""
        with tf.GradientTape() as tape:
            tape.watch(self.theta.value)
            logs = self.objective(batch)
        *gradients, of_theta = tape.gradient(logs["loss"], [*self.trainable_variables, self.theta])
        return logs, gradients, of_theta

    def train_step(self, batch: Batch) -> Logs:
        logs, gradients, of_theta = self.all_gradients(batch)
        self.descend(gradients)
        # Until θ learns, its optimizer stays as new. Replicas cannot meet inside a `tf.cond`.
        learns, steps = batch["progress"] >= THETA_LEARNS, self.theta_optimizer.iterations
        sign = tf.where(batch["progress"] < THETA_OPPOSES, 1.0, -1.0)
        self.theta_optimizer.apply([share(tf.where(learns, sign * of_theta, 0.0))], [self.theta])
        steps.assign(tf.where(learns, steps, tf.zeros_like(steps)))
        return self.track(logs)
