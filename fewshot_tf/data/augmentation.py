"""Random views of images, in two halves.

`draw_views` makes every random choice and cuts the crops from the originals, whose sizes
differ. `render_views` does the rest on the whole batch, inside `tf.data`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from ..settings import Augmentation
from . import colour
from .preprocessing import Preprocessing

ERASE_FILL = (0.4914, 0.4822, 0.4465)
Views = dict[str, Any]


def _first_fitting_boxes(
    random: np.random.Generator, extents: np.ndarray, sides: np.ndarray, fallback: np.ndarray
) -> np.ndarray:
    """Place each image's first candidate of `sides` [images, tries, 2] that fits; else centre."""
    fits = np.all((sides > 0) & (sides <= extents[:, None]), axis=-1)
    found = fits.any(1, keepdims=True)
    side = np.where(found, sides[np.arange(len(sides)), fits.argmax(1)], fallback).astype(int)
    corner = np.where(found, random.integers(0, extents - side + 1), (extents - side) // 2)
    return np.concatenate([corner, corner + side], 1)


def _sides(area: np.ndarray, aspect: np.ndarray) -> np.ndarray:
    return np.rint(np.sqrt(np.stack([area * aspect, area / aspect], -1)))


def crop_boxes(
    random: np.random.Generator, extents: np.ndarray, area: tuple[float, float]
) -> np.ndarray:
    """Random resized crops (left, top, right, bottom) for images of (width, height)."""
    tries = (len(extents), 10)
    areas = extents.prod(1, keepdims=True) * random.uniform(min(area), max(area), tries)
    aspects = np.exp(random.uniform(math.log(3 / 4), math.log(4 / 3), tries))
    widest = np.minimum(extents, np.rint(extents[:, ::-1] * 4 / 3))
    return _first_fitting_boxes(random, extents, _sides(areas, aspects), widest)


def _erase_boxes(random: np.random.Generator, count: int, size: int) -> np.ndarray:
    areas = size**2 * random.uniform(0.02, 0.4, (count, 100))
    sides = _sides(areas, 1 / random.uniform(0.3, 1 / 0.3, (count, 100)))
    return _first_fitting_boxes(random, np.full((count, 2), size), sides, np.zeros(2))


def draw_views(
    random: np.random.Generator,
    pictures: Sequence[Image.Image],
    size: int,
    interpolation: str,
    settings: Augmentation,
) -> Views:
    count = len(pictures)

    def chance(probability: float) -> np.ndarray:
        return random.random(count) < probability

    extents = np.array([picture.size for picture in pictures])
    boxes = crop_boxes(random, extents, settings.crop_area) if settings.crop_area else None
    shifts = random.integers(-settings.shift, settings.shift + 1, (count, 2)).tolist()
    flips = chance(settings.flip)
    resample = Image.Resampling[interpolation.upper()]
    pixels = np.empty((count, 3, size, size), np.uint8)
    for index, picture in enumerate(pictures):
        view = picture if boxes is None else picture.crop(boxes[index].tolist())
        view = view.resize((size, size), resample)
        if settings.shift:
            left, top = shifts[index]
            view = view.crop((left, top, left + size, top + size))
        pixels[index] = np.asarray(view)[:, :: -1 if flips[index] else 1].transpose(2, 0, 1)

    jittered = chance(settings.jitter)
    changes = np.tile(np.arange(4 if settings.hue else 3), (count, 1))
    if settings.hue:
        changes = random.permuted(changes, axis=1)
    strengths = random.uniform(-settings.jitter_strength, settings.jitter_strength, changes.shape)
    sigmas = settings.blur_sigma
    views = {
        "factors": 1 + strengths * (jittered[:, None] & (changes != colour.HUE)),
        "hue": random.uniform(-settings.hue, settings.hue, count) * jittered,
        "saturation": ~chance(settings.grey),
        "sigma": random.uniform(min(sigmas), max(sigmas), count) * chance(settings.blur),
        "erased": _erase_boxes(random, count, size) * chance(settings.erase)[:, None],
    }
    floats = {name: values.astype(np.float32) for name, values in views.items()}
    return {"pixels": pixels, "changes": changes.astype(np.int32), **floats}


def render_views(views: Views, preprocessing: Preprocessing, settings: Augmentation) -> tf.Tensor:
    """Normalised images, [batch, size, size, 3]."""
    images = tf.cast(views["pixels"], tf.float32)
    if settings.jitter:
        for change, factor in zip(
            tf.unstack(views["changes"], axis=1), tf.unstack(views["factors"], axis=1), strict=True
        ):
            images = colour.blend(images, change, factor)
            if settings.hue:
                images = colour.shift_hue(images, tf.where(change == colour.HUE, views["hue"], 0))
    if settings.grey:
        saturation = views["saturation"]
        images = colour.blend(images, tf.fill(tf.shape(saturation), colour.SATURATION), saturation)
    if settings.blur:
        images = tf.ensure_shape(images, views["pixels"].shape)
        images = colour.gaussian_blur(images, views["sigma"], max(settings.blur_sigma))
    images = tf.ensure_shape(images, views["pixels"].shape)
    images = preprocessing.normalise(tf.transpose(images, (0, 2, 3, 1)))
    if settings.erase:
        position = tf.range(images.shape[1], dtype=tf.float32)
        start, stop = views["erased"][:, :2, None], views["erased"][:, 2:, None]
        columns, rows = tf.unstack((position >= start) & (position < stop), axis=1)
        images = tf.where(rows[:, :, None, None] & columns[:, None, :, None], ERASE_FILL, images)
    return images
