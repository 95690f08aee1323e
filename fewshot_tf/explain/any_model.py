"""Heatmaps for any Keras classifier, in one call."""

from typing import Any
from weakref import WeakKeyDictionary

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ..backbones.graph import flatten
from ..errors import FewShotError
from .composites import DEFAULT_COMPOSITE, Composite
from .layer_rules import REGISTERED
from .lrp import Bounds, walk
from .plan import make_plan

BATCH = 8  # images in one pass, which holds every layer's output
PREDICTED = -1

_explainers: "WeakKeyDictionary[keras.Model, dict[Any, _Explainer]]" = WeakKeyDictionary()


def lrp(
    model: keras.Model,
    images: ArrayLike,
    target: ArrayLike | None = None,
    composite: str | Composite = DEFAULT_COMPOSITE,
    *,
    output: str | None = None,
    bounds: Bounds | None = None,
) -> np.ndarray:
    """How much each value of `images` speaks for class `target`: an array of the same shape.

    `images` is one input of the model, or a batch. `target` is a class's index, one for each
    image, or None for the predicted class. What is shared out is that class's logit; a single
    sigmoid unit counts as the two classes 0 and 1. `output` picks among several outputs, and
    `bounds` is the (lowest, highest) possible input, for the z-box rule.
    """
    # Whatever changes the graph makes a new key. Weights are read at each call.
    structure = [(id(layer), getattr(layer, "activation", None)) for layer in model.layers]
    key = (composite, output, *structure, *REGISTERED.items())
    explainers = _explainers.setdefault(model, {})
    if key not in explainers:
        explainers[key] = _Explainer(model, composite, output)
    return explainers[key](np.asarray(images, np.float32), target, bounds)


class _Explainer:
    def __init__(self, model: keras.Model, composite: str | Composite, output: str | None) -> None:
        graph = flatten(model, output)
        self.input_shape = tuple(model.inputs[0].shape[1:])
        if any(size != 1 for size in graph.shape[1:-1]) or len(graph.shape) < 2:
            raise FewShotError(
                f"model {model.name!r} returns the shape {graph.shape}, not a score for each "
                "class: add a classifier, or use fewshot_tf.explain.lrp.propagate"
            )
        self.plan = make_plan(graph, composite, to_logits=True)
        self.binary = self.plan.left_off == "sigmoid" and graph.shape[-1] == 1
        self.classes: Any = 2 if self.binary else graph.shape[-1]
        self.compiled = tf.function(self._explain, autograph=False, reduce_retracing=True)

    def __call__(self, images: np.ndarray, target: Any, bounds: Bounds | None) -> np.ndarray:
        batch = self._batch(images)
        targets = self._targets(target, len(batch))
        limits = None if bounds is None else tuple(np.asarray(b, np.float32) for b in bounds)
        parts = [
            self.compiled(batch[first : first + BATCH], targets[first : first + BATCH], limits)
            for first in range(0, len(batch), BATCH)
        ]
        return np.concatenate(parts).reshape(images.shape)

    def _explain(self, images: tf.Tensor, targets: tf.Tensor, bounds: Bounds | None) -> tf.Tensor:
        def start(output: tf.Tensor) -> tf.Tensor:
            logits = tf.reshape(output, (tf.shape(output)[0], -1))
            logits = tf.concat([-logits, logits], 1) if self.binary else logits
            best = tf.argmax(logits, 1, tf.int32)
            chosen = logits * tf.one_hot(
                tf.where(targets == PREDICTED, best, targets), self.classes
            )
            return tf.reshape(tf.reduce_sum(chosen, 1) if self.binary else chosen, tf.shape(output))

        return walk(self.plan, images, start, bounds)

    def _batch(self, images: np.ndarray) -> np.ndarray:
        batch = images[None] if images.ndim == len(self.input_shape) else images
        fits = batch.ndim == len(self.input_shape) + 1 and all(
            size in (None, given)
            for size, given in zip(self.input_shape, batch.shape[1:], strict=True)
        )
        if not fits or not batch.size:
            raise FewShotError(
                f"images have the shape {images.shape}: pass one of {self.input_shape}, or a batch"
            )
        if not np.isfinite(batch).all():
            raise FewShotError("images hold NaN or infinity: check how they were scaled")
        return batch

    def _targets(self, target: Any, count: int) -> np.ndarray:
        if target is None:
            return np.full(count, PREDICTED, np.int32)
        targets = np.asarray(target)
        if targets.shape not in ((), (count,)) or not np.isin(targets, range(self.classes)).all():
            raise FewShotError(
                f"target is {targets.tolist()!r}: pass a class from 0 to {self.classes - 1}, "
                f"or one for each of the {count} images"
            )
        return np.broadcast_to(targets, count).astype(np.int32)
