"""Backbones: functional Keras models from normalised images to a dict of named features.

"pooled" is one vector for each image, "map" the last [height, width, channels] map, and
"depths" a vector of summaries from several depths.
"""

from collections.abc import Callable

import keras

from ..errors import FewShotError, require_known
from .resnet import resnet10, resnet18, resnet50
from .universal import universal
from .vit import PATCH, PATCH_LAYER, dinov2_small

BACKBONES: dict[str, Callable[[], keras.Model]] = {
    "resnet10": resnet10,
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
    if size % PATCH and any(layer.name == PATCH_LAYER for layer in backbone.layers):
        raise FewShotError(
            f"{backbone.name} cuts images into patches of {PATCH} px, and {size} px leaves a "
            f"remainder: use a multiple, such as {PATCH * max(1, round(size / PATCH))}"
        )
    return tuple(backbone.compute_output_shape((1, size, size, 3))[feature][1:])
