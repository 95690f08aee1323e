"""From encoded images to features: the one path that evaluation, prediction and exports share."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import tensorflow as tf

from . import __version__, progress
from .backbones import feature_shape
from .backbones.folding import folded_forward
from .data.decoding import ImageError, decode_file
from .data.images import ImageFile, ImageSet
from .feature_cache import FeatureCache
from .models import Model

BATCH_PIXELS = 16 * 224 * 224  # larger batches fall out of the processor's cache


class Embedder:
    """One feature of one model. `crop` is the benchmarks' centre crop; else the whole image."""

    def __init__(self, model: Model, feature: str, *, crop: bool = False) -> None:
        self.model, self.feature, self.crop = model, feature, crop
        self.preprocessing = model.preprocessing
        size = self.preprocessing.size
        self.shape = feature_shape(model.backbone, feature, size)
        self.batch_size = min(256, max(1, BATCH_PIXELS // size**2))
        self._forward = folded_forward(model.backbone, feature)
        self.compiled_features = _compile(self.features, (None, size, size, 3))
        self.resize = _compile(lambda p: self.preprocessing.resize(p, crop=crop), (None, None, 3))

    def features(self, pixels: tf.Tensor) -> tf.Tensor:
        """Resized uint8 pixels [B, size, size, 3] to features, in pure TensorFlow."""
        return self._forward(self.preprocessing.normalise(pixels))

    def picture(self, file: ImageFile, white_level: int | None) -> np.ndarray:
        """The upright picture, as finely as this model needs it."""
        return decode_file(file, size=self.preprocessing.size, white_level=white_level)

    def pixels(self, images: ImageSet, indices: Iterable[int]) -> tf.Tensor:
        """Some of a set's images, resized: uint8 [B, size, size, 3]."""
        pictures = (self.picture(images.files[index], images.white_level) for index in indices)
        return tf.stack([self.resize(picture) for picture in pictures])

    def batches(
        self, files: Sequence[ImageFile], white_level: int | None
    ) -> Iterator[tuple[np.ndarray, list[ImageError | None]]]:
        """For each batch, the readable images' features, and an error or None for every image."""

        resize = self.resize.get_concrete_function()  # traced here, or the threads race to

        def pixels(file: ImageFile) -> tf.Tensor:
            return resize(self.picture(file, white_level))

        def submitted(pool: ThreadPoolExecutor) -> Iterator[list[Future]]:
            for start in range(0, len(files), self.batch_size):
                yield [pool.submit(pixels, file) for file in files[start : start + self.batch_size]]
            yield []

        with ThreadPoolExecutor() as pool, progress.task("Embedding", len(files)) as advance:
            for batch, _ in pairwise(submitted(pool)):  # the next batch decodes meanwhile
                errors = [_image_error(future) for future in batch]
                good = [f.result() for f, error in zip(batch, errors, strict=True) if not error]
                none = np.empty((0, *self.shape), np.float32)
                yield self.compiled_features(tf.stack(good)).numpy() if good else none, errors
                advance(len(batch))

    def embed(self, images: ImageSet, *, cache: bool = True) -> np.ndarray:
        """A feature for each image of a checked set. Equal bytes are embedded once."""
        store = FeatureCache(self._identity(images.white_level)) if cache else None
        distinct = {file.digest: file for file in images.files}
        known = store.get(distinct) if store else {}
        missing = [file for digest, file in distinct.items() if digest not in known]
        waiting = iter(missing)
        for features, errors in self.batches(missing, images.white_level) if missing else ():
            for error in filter(None, errors):
                raise error
            fresh = {next(waiting).digest: feature for feature in features}
            known.update(fresh)
            if store:
                store.put(fresh)
        return np.stack([known[file.digest].reshape(self.shape) for file in images.files])

    def _identity(self, white_level: int | None) -> str:
        weights = (__version__, self.model.backbone_digest(), self.model.backbone.compute_dtype)
        inputs = (self.feature, self.preprocessing, self.crop, white_level)
        return hashlib.sha256(repr((weights, inputs)).encode()).hexdigest()[:32]


def _compile(
    function: object, shape: tuple[int | None, ...]
) -> tf.types.experimental.PolymorphicFunction:
    """One trace for every batch or picture size."""
    return tf.function(function, [tf.TensorSpec(shape, tf.uint8)], autograph=False)


def _image_error(future: Future) -> ImageError | None:
    try:
        future.result()
    except ImageError as error:
        return error
    return None
