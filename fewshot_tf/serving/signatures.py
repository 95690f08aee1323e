"""What an export computes. Every tensor is batch-first, and no row depends on another."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..classifier import Classifier
from ..explain.heatmaps import heatmaps
from ..explain.overlay import MAX_SIDE, overlay
from . import decoder
from .episodes import solve_episodes
from .outputs import Tensors, blanked, labelled

DECODED_AT_ONCE = 8
PNG_COMPRESSION = 1  # the quickest


def _traced(function: Callable[..., Any], **inputs: tuple[tuple[Any, ...], tf.DType]) -> Any:
    specs = [tf.TensorSpec(shape, dtype, name) for name, (shape, dtype) in inputs.items()]
    return tf.function(function, specs, autograph=False)


def _each(function: Callable[..., Any], rows: Any, result: Any) -> Any:
    return tf.map_fn(
        function, rows, fn_output_signature=result, parallel_iterations=DECODED_AT_ONCE
    )


class Signatures:
    """Parts that several signatures use are traced, and stored, once."""

    def __init__(self, classifier: Classifier, *, webp: bool) -> None:
        self.classifier = classifier
        self.preprocessing = classifier.model.preprocessing
        size, white_level = self.preprocessing.size, classifier.support.white_level
        self.resized = tf.TensorSpec((size, size, 3), tf.uint8)
        self.decode = _traced(
            lambda data: decoder.decode(data, size=size, white_level=white_level, webp=webp),
            data=((), tf.string),
        )
        self.features = _traced(
            classifier.embedder.features, pixels=((None, size, size, 3), tf.uint8)
        )
        strings, table = ((None,), tf.string), ((None, None), tf.string)
        self.explained = _traced(self.explain_class, image_bytes=strings, class_name=strings)
        self.by_name = {
            "serving_default": _traced(self.predict, image_bytes=strings),
            "pixels": _traced(self.predict_pixels, pixels=((None, None, None, 3), tf.uint8)),
            "embed": _traced(self.embed, image_bytes=strings),
            "explain": _traced(self.explain, image_bytes=strings),
            "explain_class": self.explained,
        }
        if classifier.takes_new_classes:
            self.by_name["episode"] = _traced(
                self.episode, support_bytes=table, support_labels=table, query_bytes=table
            )

    def predict(self, image_bytes: tf.Tensor) -> Tensors:
        pixels, valid = self._pixels(image_bytes)
        return self._named(self.classifier.answer(self.features(pixels)), valid)

    def predict_pixels(self, pixels: tf.Tensor) -> Tensors:
        resized = _each(self.preprocessing.resize, pixels, self.resized)
        valid = tf.ones(tf.shape(pixels)[:1], tf.bool)
        return self._named(self.classifier.answer(self.features(resized)), valid)

    def embed(self, image_bytes: tf.Tensor) -> Tensors:
        pixels, valid = self._pixels(image_bytes)
        return blanked({"features": self.features(pixels)}, valid)

    def explain(self, image_bytes: tf.Tensor) -> Tensors:
        return self.explained(image_bytes, tf.zeros_like(image_bytes))

    def explain_class(self, image_bytes: tf.Tensor, class_name: tf.Tensor) -> Tensors:
        """An empty name means the predicted class, and an unknown one makes its row invalid."""
        classes = tf.constant(self.classifier.classes)
        matches = class_name[:, None] == classes
        known = tf.reduce_any(matches, 1)
        target = tf.where(known, tf.argmax(tf.cast(matches, tf.int32), 1, tf.int32), -1)

        def read(data: tf.Tensor) -> tuple[tf.Tensor, ...]:
            picture, valid = self.decode(data)
            return self.preprocessing.resize(picture), _packed(picture), valid

        def drawn(row: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            picture = tf.ensure_shape(tf.io.parse_tensor(row[0], tf.uint8), (None, None, 3))
            return tf.io.encode_png(overlay(picture, row[1]), PNG_COMPRESSION)

        pixels, pictures, valid = _each(read, image_bytes, (self.resized, tf.string, tf.bool))
        valid &= known | (class_name == "")
        result = heatmaps(self.classifier, pixels, target)
        explanation = {
            "explained_class": tf.gather(classes, result["target"]),
            "relevance": result["relevance"],
            "heatmap_bytes": _each(drawn, (pictures, result["relevance"]), tf.string),
        }
        return self._named(result, valid) | blanked(explanation, valid)

    def episode(
        self, support_bytes: tf.Tensor, support_labels: tf.Tensor, query_bytes: tf.Tensor
    ) -> Tensors:
        images = tf.concat([support_bytes, query_bytes], 1)
        # Padding is not embedded. The first image always is, as some kernels need at least one.
        places = tf.where((images != "") | (tf.range(tf.shape(images)[1]) == 0))
        pixels, readable = self._pixels(tf.gather_nd(images, places))
        shape = tf.shape(images, tf.int64)
        feature_shape = self.classifier.embedder.shape
        features = tf.scatter_nd(
            places, self.features(pixels), tf.concat([shape, feature_shape], 0)
        )
        features = tf.ensure_shape(features, (None, None, *feature_shape))
        valid = tf.scatter_nd(places, tf.cast(readable, tf.int32), shape) > 0
        valid = tf.ensure_shape(valid, (None, None))
        return solve_episodes(self.classifier.head, features, valid, support_bytes, support_labels)

    def _pixels(self, image_bytes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def read(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            picture, valid = self.decode(data)
            return self.preprocessing.resize(picture), valid

        return _each(read, image_bytes, (self.resized, tf.bool))

    def _named(self, answer: Tensors, valid: tf.Tensor) -> Tensors:
        classes = tf.constant(self.classifier.classes)
        label = tf.gather(classes, tf.argmax(answer["probabilities"], 1))
        names = tf.tile(classes[None], (tf.size(valid), 1))
        return labelled(label, answer, valid) | {"classes": names}


def _packed(picture: tf.Tensor) -> tf.Tensor:
    """No larger than its heatmap will be, and as a string, which batches at any size."""

    def shrunk() -> tf.Tensor:
        shape = tf.cast(tf.shape(picture)[:2], tf.float32)
        size = tf.maximum(tf.cast(tf.round(shape * (MAX_SIDE / tf.reduce_max(shape))), tf.int32), 1)
        return tf.saturate_cast(tf.image.resize(picture, size, antialias=True) + 0.5, tf.uint8)

    large = tf.reduce_max(tf.shape(picture)) > MAX_SIDE
    return tf.io.serialize_tensor(tf.cond(large, shrunk, lambda: picture))
