"""A network that sees only coloured marks on grey, so that the right heatmap is known."""

import keras
import numpy as np
from keras import layers
from PIL import Image

from fewshot_tf import Classifier
from fewshot_tf.data.preprocessing import Preprocessing
from fewshot_tf.models import Model

COLOURS = {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}
SIZE = 24


def marker_backbone():
    """Its three channels measure how far red, green and blue stand above the other two."""
    images = keras.Input((None, None, 3))
    kernel = keras.initializers.Constant((3 * np.eye(3) - 1)[None, None] * 8)
    found = layers.Conv2D(3, 1, activation="relu", kernel_initializer=kernel, name="marks")(images)
    maps = layers.AveragePooling2D(2)(found)
    return keras.Model(images, {"map": maps, "pooled": layers.GlobalAveragePooling2D()(maps)})


def marker_model(head="proto"):
    preprocessing = Preprocessing(SIZE, (0.5,) * 3, (0.5,) * 3)
    return Model("markers", "markers", marker_backbone(), preprocessing, head)


def marked(colour, size=(48, 48), box=(0, 0, 12, 12)):
    picture = Image.new("RGB", size, (128, 128, 128))
    picture.paste(COLOURS[colour], box)
    return picture


def marker_classifier(names=tuple(COLOURS), head="proto"):
    pictures = [marked(c, box=(20, 20, 20 + side, 32)) for c in COLOURS for side in (10, 12, 14)]
    labels = [name for name in names for _ in range(3)]
    return Classifier.fit(pictures, labels, model=marker_model(head), cache=False)


def save_sideways(picture, path):
    """As a phone does: stored turned, with EXIF that turns it back, and a private remark."""
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010E: "private remark"})
    picture.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)


def reddened(pixels):
    """Where an overlay is clearly red: (top, left, bottom, right) as parts of its sides."""
    pixels = np.asarray(pixels, int)
    rows, columns = np.nonzero(pixels[..., 0] - pixels[..., 2] > 90)
    corners = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
    return corners / np.tile(pixels.shape[:2], 2)
