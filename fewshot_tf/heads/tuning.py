"""What the heads that change the backbone for each support set share. No feature is cached."""

from typing import NamedTuple

import keras
import tensorflow as tf

from .linear import LinearHead


class Tuned(NamedTuple):
    trainable: list[tf.Tensor]  # in the order of the backbone's variables
    statistics: list[tf.Tensor]
    layer: list[tf.Tensor]  # weights [N, D] and bias [N]


class TuningHead(LinearHead):
    """In place of `adapt` it has `tune`, for one episode without padding."""

    def tune(self, backbone: keras.Model, images: tf.Tensor, labels: tf.Tensor) -> Tuned:
        """From normalised images [S, H, W, 3] and one-hot labels [S, N]. `backbone` is kept."""
        raise NotImplementedError

    def logits(
        self, backbone: keras.Model, tuned: Tuned, images: tf.Tensor, batch_statistics: bool
    ) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """[B, N], and the running statistics after this pass."""
        outputs, statistics = backbone.stateless_call(
            tuned.trainable, tuned.statistics, images, training=batch_statistics
        )
        weights, bias = tuned.layer
        features = tf.cast(outputs[self.feature], tf.float32)
        return tf.matmul(features, weights, transpose_b=True) + bias, statistics


def untuned(backbone: keras.Model, layer: list[tf.Tensor]) -> Tuned:
    groups = (backbone.trainable_variables, backbone.non_trainable_variables)
    trainable, statistics = ([tf.identity(v.value) for v in group] for group in groups)
    return Tuned(trainable, statistics, layer)
