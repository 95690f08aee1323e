"""Backbones: functional Keras models from normalised images to a dict of named features.

"pooled" is one vector for each image, "map" the last [height, width, channels] map, and
"depths" a vector of summaries from several depths.
"""

from collections.abc import Callable

import keras

from ..errors import FewShotError, require_known
from .conv4 import conv4, conv4_relation
from .resnet import resnet10, resnet18, resnet50
from .resnet12 import resnet12
from .universal import universal
from .vit import PATCH, dinov2_small, has_patches

BACKBONES: dict[str, Callable[[], keras.Model]] = {
    "conv4": conv4,
    "conv4-relation": conv4_relation,
    "resnet10": resnet10,
    "resnet12": resnet12,
    "resnet18": resnet18,
    "resnet50": resnet50,
    "dinov2-small": dinov2_small,
    "universal": universal,
}


def build_backbone(name: str) -> keras.Model:
    """The architecture, with random weights."""
    require_known("backbone", name, BACKBONES)
    return BACKBONES[name]()


def feature_shape(backbone: keras.Model, feature: str, size: int) -> tuple[int, ...]:
    """The shape of one image's feature at this input size."""
    if size % PATCH and has_patches(backbone):
        raise FewShotError(
            f"{backbone.name} cuts images into patches of {PATCH} px, and {size} px leaves a "
            f"remainder: use a multiple, such as {PATCH * max(1, round(size / PATCH))}"
        )
    try:
        return tuple(backbone.compute_output_shape((1, size, size, 3))[feature][1:])
    except ValueError as error:
        raise FewShotError(
            f"{backbone.name} leaves nothing of an image of {size} px: use a larger --image-size"
        ) from error
