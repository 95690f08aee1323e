"""Feature-wise transformation (Tseng et al., ICLR 2020): training under random affine noise.

After some batch normalisations, each channel becomes (1 + s(θ_γ)·e₁)·x + s(θ_β)·e₂, where s is a
sharp softplus and e is standard normal and shared by the batch. That equals a change of the
layer's own γ and β, so the backbone needs no further layers and the noise no pass over the maps.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..errors import FewShotError
from ..heads.base import Head, State
from ..layers import BatchNorm, serializable
from .batches import Batch
from .guided import Guided

INITIAL_THETA = (0.3, 0.5)  # for γ and for β
SHARPNESS = 100.0


def noisy_norms(backbone: keras.Model) -> list[BatchNorm]:
    """The normalisations that feed a residual sum; in a network without such sums, all."""
    norms = [layer for layer in backbone.layers if isinstance(layer, BatchNorm)]
    sums = [layer for layer in backbone.layers if isinstance(layer, keras.layers.Add)]
    summed = {id(term) for layer in sums for term in layer.input}
    if not norms:
        raise FewShotError(
            f"feature-wise transformation follows batch normalisation, which {backbone.name} "
            "lacks: choose a convolutional backbone"
        )
    return [norm for norm in norms if id(norm.output) in summed] or norms


@serializable
class FeatureWise(Guided):
    """With θ fixed. `theta` is [2, channels]: θ_γ and θ_β, one noisy layer after another.

    `noisy_momentum` is that of those layers' running statistics.
    """

    def __init__(
        self,
        backbone: keras.Model,
        head: Head,
        classes: int,
        lrp: bool = False,
        noisy_momentum: float = 0.9,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, head, classes, lrp=lrp, **kwargs)
        self.noisy_momentum = noisy_momentum
        for norm in noisy_norms(backbone):
            norm.momentum = noisy_momentum
        channels = sum(norm.gamma.shape[0] for norm in noisy_norms(backbone))
        initial = np.repeat(np.array(INITIAL_THETA, np.float32)[:, None], channels, 1)
        self.theta = self.add_weight(
            initial.shape, lambda shape, dtype: initial, trainable=False, name="theta"
        )

    def noise(self, seed: tf.Tensor) -> tf.Tensor:
        spread = tf.nn.softplus(SHARPNESS * self.theta) / SHARPNESS
        return spread * tf.random.stateless_normal(self.theta.shape, seed)

    @contextmanager
    def noisy(self, seed: tf.Tensor) -> Iterator[None]:
        """Within this, the backbone runs with one draw of noise."""
        norms, values = noisy_norms(self.backbone), []
        parts = tf.split(self.noise(seed), [norm.gamma.shape[0] for norm in norms], 1)
        for norm, part in zip(norms, parts, strict=True):
            scale, shift = 1 + part[0], part[1]
            values += [(norm.gamma, scale * norm.gamma), (norm.beta, scale * norm.beta + shift)]
        with keras.StatelessScope(values) as scope:
            yield
        for statistic in self.backbone.non_trainable_weights:  # the scope held their updates back
            if (value := scope.get_current_value(statistic)) is not None:
                statistic.assign(value)

    def adapted(self, batch: Batch, training: bool = True) -> tuple[State, tf.Tensor]:
        if not training:
            return super().adapted(batch, training)
        with self.noisy(batch["seed"]):
            features = self(batch["images"], training=True)
        return self.adapted_to(features, batch, training)
