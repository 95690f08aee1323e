"""The "depths" feature: summaries of an image from several depths of a network, end to end."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor, layers

from ..layers import serializable

TEXTURE_CHANNELS = 64  # more cost quadratically and added little
TEXTURE_RIM = 9  # a ninth of each side is left out: zero padding would put a frame on heatmaps
TEXTURE_EPSILON = 1e-4


@serializable
class Depths(layers.Concatenate):
    """A concatenation that remembers which kind of summary each input is."""

    def __init__(self, kinds: Sequence[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kinds = tuple(kinds)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "kinds": self.kinds}


@serializable
class Texture(layers.Layer):
    """The correlation over positions of each pair among a map's first channels."""

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        channels = min(input_shape[-1], TEXTURE_CHANNELS)
        return input_shape[0], channels * (channels - 1) // 2

    def call(self, maps: tf.Tensor) -> tf.Tensor:
        return self.correlations(maps)

    def correlations(self, maps: tf.Tensor, *, fixed_scale: bool = False) -> tf.Tensor:
        """With `fixed_scale`, gradients treat the channels' deviations as constants."""
        channels = min(maps.shape[-1], TEXTURE_CHANNELS)
        images, rows, columns, _ = tf.unstack(tf.shape(maps))
        top, left = rows // TEXTURE_RIM, columns // TEXTURE_RIM
        inner = maps[:, top : rows - top, left : columns - left, :channels]
        x = tf.reshape(inner, (images, (rows - 2 * top) * (columns - 2 * left), channels))
        x -= tf.reduce_mean(x, 1, keepdims=True)
        covariance = tf.matmul(x, x, transpose_a=True) / tf.cast(tf.shape(x)[1], x.dtype)
        scale = tf.math.rsqrt(tf.linalg.diag_part(covariance) + TEXTURE_EPSILON)
        scale = tf.stop_gradient(scale) if fixed_scale else scale
        correlation = tf.reshape(covariance * scale[:, None] * scale[..., None], (-1, channels**2))
        return tf.gather(correlation, np.flatnonzero(~np.tri(channels, dtype=bool)), axis=1)


def textures(stages: list[KerasTensor]) -> dict[str, KerasTensor]:
    """The summaries of a convolutional network's first two stages."""
    return {
        kind: Texture(name=kind, dtype="float32")(stage)
        for kind, stage in zip(("fine_texture", "coarse_texture"), stages, strict=False)
    }


def join_depths(summaries: dict[str, KerasTensor]) -> KerasTensor:
    return Depths(list(summaries), name="depths", dtype="float32")(list(summaries.values()))


def depth_widths(backbone: keras.Model) -> dict[str, int]:
    """The kinds of summary in the backbone's "depths", in order, and their lengths."""
    layer = backbone.get_layer("depths")
    return {kind: x.shape[-1] for kind, x in zip(layer.kinds, layer.input, strict=True)}
