"""ResNets (He et al., CVPR 2016). ResNet-10 has one basic block in each of four stages."""

from collections.abc import Callable, Sequence

import keras
from keras import KerasTensor, layers

from .blocks import conv_norm, relu, with_features


def _stem(images: KerasTensor) -> KerasTensor:
    x = conv_norm(images, "stem", 64, 7, 2)
    # Pooling before the ReLU gives the same values and leaves it a quarter of the work.
    x = layers.ZeroPadding2D(1, name="stem_pool_pad")(x)
    return relu(layers.MaxPooling2D(3, 2, name="stem_pool")(x), "stem")


def _residual(x: KerasTensor, branch: KerasTensor, name: str, stride: int) -> KerasTensor:
    if stride > 1 or x.shape[-1] != branch.shape[-1]:
        x = conv_norm(x, f"{name}_shortcut", branch.shape[-1], 1, stride)
    return relu(layers.Add(name=f"{name}_add")([branch, x]), name)


def _basic_block(x: KerasTensor, name: str, width: int, stride: int) -> KerasTensor:
    branch = relu(conv_norm(x, f"{name}_a", width, 3, stride), f"{name}_a")
    return _residual(x, conv_norm(branch, f"{name}_b", width, 3), name, stride)


def _bottleneck(x: KerasTensor, name: str, width: int, stride: int) -> KerasTensor:
    """It strides in the 3×3 convolution, as torchvision and timm do."""
    branch = relu(conv_norm(x, f"{name}_a", width, 1), f"{name}_a")
    branch = relu(conv_norm(branch, f"{name}_b", width, 3, stride), f"{name}_b")
    return _residual(x, conv_norm(branch, f"{name}_c", 4 * width, 1), name, stride)


def resnet_stages(
    images: KerasTensor, counts: Sequence[int], block: Callable[..., KerasTensor] = _basic_block
) -> list[KerasTensor]:
    """The map at the end of each stage, given each stage's number of blocks."""
    x, stages = _stem(images), []
    for stage, count in enumerate(counts, 1):
        for index in range(1, count + 1):
            stride = 2 if stage > 1 and index == 1 else 1
            x = block(x, f"stage{stage}_block{index}", 32 * 2**stage, stride)
        stages.append(x)
    return stages


def _resnet(
    name: str, counts: Sequence[int], block: Callable[..., KerasTensor] = _basic_block
) -> keras.Model:
    images = keras.Input((None, None, 3), name="images")
    return with_features(name, images, resnet_stages(images, counts, block))


def resnet10() -> keras.Model:
    return _resnet("resnet10", (1, 1, 1, 1))


def resnet18() -> keras.Model:
    return _resnet("resnet18", (2, 2, 2, 2))


def resnet50() -> keras.Model:
    return _resnet("resnet50", (3, 4, 6, 3), _bottleneck)
