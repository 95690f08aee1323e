"""Learned feature-wise transformation (Tseng et al., ICLR 2020).

θ learns which noise makes a step on one domain help on another: its gradient is that of the
pseudo-unseen loss after a trial step on the noisy pseudo-seen episode, and so of second order.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..errors import FewShotError
from ..heads import Head
from ..heads.trained import dense
from ..layers import serializable
from ..settings import Settings
from .batches import Batch, TrainingData
from .feature_wise import FeatureWise
from .learner import Logs, share
from .optimizers import Adam

AUXILIARY_WIDTH = 512
AUXILIARY_DECAY, AUXILIARY_DECAYS = 0.9, 20  # a factor, and how often a run applies it
THETA_DECAY = 1e-8
SEEN, UNSEEN, AUXILIARY, DOMAINS = range(4)  # random streams


def domain_pair(seed: int, epoch: int, domains: int) -> np.ndarray:
    """An epoch's pseudo-seen and pseudo-unseen domain, which differ if there are several."""
    return np.random.default_rng([seed, epoch, DOMAINS]).choice(domains, 2, replace=domains == 1)


@serializable
class LFT(FeatureWise):
    """An auxiliary classifier on the first domain steadies the backbone early on.

    `theta_rate` is the learning rate of θ's own Adam. `one_domain` allows both episodes to come
    from a single source, as in the demo; θ then has no change of domain to learn from.
    """

    logged = ("loss", "accuracy", "unseen_loss", "auxiliary_loss")

    def __init__(
        self,
        backbone: keras.Model,
        head: Head,
        classes: int,
        theta_rate: float = 1e-3,
        one_domain: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, head, classes, **kwargs)
        self.theta_rate, self.one_domain = theta_rate, one_domain
        widths = (head.feature_shape[-1], AUXILIARY_WIDTH, AUXILIARY_WIDTH, classes)
        self.auxiliary = [dense(f"auxiliary{i}", *widths[i : i + 2]) for i in range(3)]
        self.theta_optimizer = Adam(float(theta_rate), epsilon=1e-8, name="theta_adam")
        self.theta_optimizer.build([self.theta])

    @classmethod
    def check(cls, settings: Settings, domains: int) -> None:
        if domains < 2 and not settings.learner.get("one_domain"):
            raise FewShotError(
                "LFT learns its noise from the change between source domains: pass --data at "
                "least twice, or train the ft recipe, whose noise is fixed"
            )
        if settings.engine != "native":
            raise FewShotError(
                f"LFT differentiates through training steps, which {settings.engine} cannot: "
                "use --engine native"
            )

    def other_optimizers(self) -> list[keras.Optimizer]:
        return [self.theta_optimizer]

    def batches(self, data: TrainingData, first_step: int = 0) -> tf.data.Dataset:
        """Pseudo-seen episodes, with "unseen" ones, "auxiliary" images and "auxiliary_weight"."""
        s = data.settings
        steps = data.steps_per_epoch(True)

        def episodes(side: int) -> tf.data.Dataset:
            def domain_at(step: int) -> int:
                return int(domain_pair(s.seed, step // steps, len(data.domains))[side])

            return data.episodes(first_step, side, domain_at)

        def joined(seen: Batch, unseen: Batch, auxiliary: Batch, step: tf.Tensor) -> Batch:
            decays = tf.cast(AUXILIARY_DECAYS * (step // steps) // max(1, s.epochs), tf.float32)
            extra = {"unseen": unseen, "auxiliary": auxiliary}
            return {**seen, **extra, "auxiliary_weight": AUXILIARY_DECAY**decays}

        first = data.first_domain()
        streams = (episodes(SEEN), episodes(UNSEEN), first.labelled(first_step, AUXILIARY))
        return tf.data.Dataset.zip(*streams, tf.data.Dataset.counter(first_step)).map(joined)

    def auxiliary_loss(self, batch: Batch) -> tf.Tensor:
        x = self(batch["images"], training=False)
        x = tf.reduce_mean(x, (1, 2)) if len(self.head.feature_shape) > 1 else x
        for layer in self.auxiliary[:-1]:
            x = tf.nn.relu(layer(x))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
            batch["classes"], self.auxiliary[-1](x)
        )
        return tf.reduce_mean(losses)

    def all_gradients(self, batch: Batch) -> tuple[Logs, list[tf.Tensor], tf.Tensor]:
        """The logs, the gradients of `trainable_variables`, and that of θ."""
        variables = self.trainable_variables
        with tf.GradientTape() as tape:
            auxiliary = self.auxiliary_loss(batch["auxiliary"])
        extras = tape.gradient(auxiliary, variables, batch["auxiliary_weight"])
        with tf.GradientTape(watch_accessed_variables=False) as outer:
            outer.watch(self.theta.value)
            logs, gradients = self.gradients(batch)
            trial = [
                (variable, variable - self.optimizer.learning_rate * gradient)
                for variable, gradient in zip(variables, gradients, strict=True)
                if gradient is not None
            ]
            with keras.StatelessScope(trial):
                unseen = self.episode_logs(batch["unseen"], training=False)["loss"]
        sums = [
            extra if gradient is None else gradient if extra is None else gradient + extra
            for gradient, extra in zip(gradients, extras, strict=True)
        ]
        logs = {**logs, "unseen_loss": unseen, "auxiliary_loss": auxiliary}
        return logs, sums, outer.gradient(unseen, self.theta.value)

    @tf.autograph.experimental.do_not_convert
    def train_step(self, batch: Batch) -> Logs:
        logs, gradients, of_theta = self.all_gradients(batch)
        self.descend(gradients)
        self.theta_optimizer.apply([share(of_theta + THETA_DECAY * self.theta)], [self.theta])
        return self.track(logs)
