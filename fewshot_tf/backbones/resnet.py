"""ResNets (He et al., CVPR 2016). ResNet-10 has one basic block in each of four stages."""

import keras
from keras import KerasTensor, layers

from .blocks import conv_norm, relu, with_features


def _stem(images: KerasTensor) -> KerasTensor:
    x = conv_norm(images, "stem", 64, 7, 2)
    # Pooling before the ReLU gives the same values and leaves it a quarter of the work.
    x = layers.ZeroPadding2D(1, name="stem_pool_pad")(x)
    return relu(layers.MaxPooling2D(3, 2, name="stem_pool")(x), "stem")


def _basic_block(x: KerasTensor, name: str, width: int, stride: int) -> KerasTensor:
    branch = relu(conv_norm(x, f"{name}_a", width, 3, stride), f"{name}_a")
    branch = conv_norm(branch, f"{name}_b", width, 3)
    if stride > 1 or x.shape[-1] != width:
        x = conv_norm(x, f"{name}_shortcut", width, 1, stride)
    return relu(layers.Add(name=f"{name}_add")([branch, x]), name)


def resnet10() -> keras.Model:
    images = keras.Input((None, None, 3), name="images")
    stages = [_stem(images)]
    for stage, (width, stride) in enumerate(((64, 1), (128, 2), (256, 2), (512, 2)), 1):
        stages.append(_basic_block(stages[-1], f"stage{stage}_block1", width, stride))
    return with_features("resnet10", images, stages[1:])
