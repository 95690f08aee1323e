"""From a decoded picture to a backbone's input. Prediction and exports run this same code."""

from dataclasses import dataclass

import tensorflow as tf

BENCHMARK_MARGIN = 1.15


@dataclass(frozen=True)
class Preprocessing:
    """The input that a backbone's weights expect."""

    size: int
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    interpolation: str = "bilinear"
    margin: float = BENCHMARK_MARGIN  # the benchmark protocol resizes to margin × size, then crops

    @property
    def bounds(self) -> tuple[list[float], list[float]]:
        """Black and white, normalised."""
        channels = list(zip(self.mean, self.std, strict=True))
        return [-m / s for m, s in channels], [(1 - m) / s for m, s in channels]

    def resize(self, picture: tf.Tensor, *, crop: bool = False) -> tf.Tensor:
        """uint8 [H, W, 3] to uint8 [size, size, 3]: all of it, or the benchmarks' centre crop."""
        side = int(self.margin * self.size) if crop else self.size
        resized = tf.image.resize(picture, (side, side), self.interpolation, antialias=True)
        start = round((side - self.size) / 2)
        window = slice(start, start + self.size)
        return tf.saturate_cast(resized[window, window] + 0.5, tf.uint8)

    def normalise(self, pixels: tf.Tensor) -> tf.Tensor:
        """[..., H, W, 3] in 0–255 to what the backbone takes."""
        # Whole rows broadcast several times faster than triples of channels.
        row = [tf.shape(pixels)[-2], 1]
        scale = tf.tile([[1 / (255 * std) for std in self.std]], row)
        shift = tf.tile([[-mean / std for mean, std in zip(self.mean, self.std, strict=True)]], row)
        return tf.ensure_shape(tf.cast(pixels, tf.float32) * scale + shift, pixels.shape)
