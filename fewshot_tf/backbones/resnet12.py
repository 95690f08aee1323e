"""The ResNet-12 of the cross attention network (Hou et al., NeurIPS 2019).

It is not MetaOptNet's wider network of the same name. 84 px give a map of 6 × 6 × 512.
"""

import keras
from keras import KerasTensor, layers

from .blocks import conv_norm, relu, with_features


def _block(x: KerasTensor, name: str, width: int) -> KerasTensor:
    branch = relu(conv_norm(x, f"{name}_a", width, 3), f"{name}_a")
    branch = relu(conv_norm(branch, f"{name}_b", width, 3, 2), f"{name}_b")
    branch = conv_norm(branch, f"{name}_c", width, 3)
    shortcut = conv_norm(x, f"{name}_shortcut", width, 1, 2)
    return relu(layers.Add(name=f"{name}_add")([branch, shortcut]), name)


def resnet12() -> keras.Model:
    images = keras.Input((None, None, 3), name="images")
    stages = [relu(conv_norm(images, "stem", 64, 3), "stem")]
    for stage, width in enumerate((64, 128, 256, 512), 1):
        stages.append(_block(stages[-1], f"stage{stage}_block1", width))
    return with_features("resnet12", images, stages[1:])
