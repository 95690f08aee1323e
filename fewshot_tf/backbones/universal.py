"""DINOv2-S for what a picture shows, beside the first half of ResNet-18 for its texture."""

import keras

from .resnet import resnet_stages
from .summaries import textures
from .vit import with_transformer


def universal() -> keras.Model:
    images = keras.Input((None, None, 3), name="images")
    return with_transformer("universal", images, textures(resnet_stages(images, (2, 2))))
