"""Pieces that the convolutional backbones share."""

import keras
from keras import KerasTensor, layers

from ..layers import BatchNorm, Conv2D, he_out
from .summaries import join_depths, textures


def conv_norm(
    x: KerasTensor,
    name: str,
    width: int,
    kernel: int,
    stride: int = 1,
    *,
    bias: bool = False,
    padded: bool = True,
) -> KerasTensor:
    """A convolution with symmetric padding, then batch normalisation."""
    if padded and stride > 1 and kernel > 1:  # "same" pads a strided convolution on one side only
        x = layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad")(x)
    x = Conv2D(
        width,
        kernel,
        stride,
        "same" if padded and stride == 1 else "valid",
        use_bias=bias,
        kernel_initializer=he_out(),
        name=f"{name}_conv",
    )(x)
    return BatchNorm(name=f"{name}_bn")(x)


def relu(x: KerasTensor, name: str) -> KerasTensor:
    return layers.Activation("relu", name=f"{name}_relu")(x)


def stage_maps(backbone: keras.Model) -> list[KerasTensor]:
    """The `stages` that `with_features` was given."""
    prefix = f"{backbone.name}_mean"
    means = [layer for layer in backbone.layers if layer.name.startswith(prefix)]
    return [layer.input for layer in sorted(means, key=lambda layer: layer.name)]


def with_features(
    name: str, images: KerasTensor, stages: list[KerasTensor], pooled: KerasTensor | None = None
) -> keras.Model:
    """The backbone whose stages end in these maps. `pooled` replaces the last one's mean."""
    means = [
        layers.GlobalAveragePooling2D(name=f"{name}_mean{depth}")(stage)
        for depth, stage in enumerate(stages, 1)
    ]
    last_two = dict(zip(("last_mean", "middle_mean"), reversed(means), strict=False))
    depths = join_depths(last_two | textures(stages))
    pooled = means[-1] if pooled is None else pooled
    return keras.Model(images, {"map": stages[-1], "pooled": pooled, "depths": depths}, name=name)
