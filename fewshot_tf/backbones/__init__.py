"""Backbones: functional Keras models from normalised images to a dict of named features.

"pooled" is one vector for each image, and "map" the last [height, width, channels] map.
"""

from collections.abc import Callable

import keras

from ..errors import require_known
from .resnet import resnet10

BACKBONES: dict[str, Callable[[], keras.Model]] = {
    "resnet10": resnet10,
}


def build_backbone(name: str) -> keras.Model:
    """The architecture, with random weights."""
    require_known("backbone", name, BACKBONES)
    return BACKBONES[name]()


def feature_shape(backbone: keras.Model, feature: str, size: int) -> tuple[int, ...]:
    """The shape of one image's feature at this input size."""
    return tuple(backbone.compute_output_shape((1, size, size, 3))[feature][1:])
