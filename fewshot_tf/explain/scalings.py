"""The ways in which Keras models expect their pixels. Nothing here loads TensorFlow."""

from typing import NamedTuple

import numpy as np


class Scaling(NamedTuple):
    mean: float | tuple[float, ...]  # of values in 0–255
    std: float | tuple[float, ...]
    blue_first: bool = False

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        ordered = pixels[..., ::-1] if self.blue_first else pixels
        return ((ordered - np.array(self.mean)) / self.std).astype(np.float32)


# The last three are the modes of `keras.applications.imagenet_utils.preprocess_input`.
SCALINGS = {
    "0-255": Scaling(0, 1),
    "0-1": Scaling(0, 255),
    "tf": Scaling(127.5, 127.5),
    "torch": Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": Scaling((103.939, 116.779, 123.68), 1, blue_first=True),
}
CHOICES = (
    "0-255, 0-1, tf (-1 to 1: MobileNetV2, Inception), torch (ImageNet mean and deviation: "
    "DenseNet) or caffe (BGR less the mean: VGG, ResNet50)"
)
