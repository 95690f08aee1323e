"""Tests of what heatmaps are worth. Each gives a figure for every image.

Deletion follows Samek et al. (IEEE TNNLS 2017), and randomisation Adebayo et al. (NeurIPS 2018).
Pixels are uint8 [B, s, s, 3] at the classifier's input size, targets [B] and maps [B, s, s].
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf
from scipy.stats import rankdata

from ..backbones import build_backbone
from ..classifier import Classifier
from ..errors import require_known
from ..explain.cam import class_activation, lead
from ..explain.composites import DEFAULT_COMPOSITE, Composite
from ..explain.heatmaps import heatmaps

Method = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from pixels and targets to maps
GRID = 12  # cells along each side
FRACTIONS = (0.1, 0.25, 0.5)
BATCH_PIXELS = 4 * 224 * 224


def method(
    classifier: Classifier, name: str, composite: str | Composite = DEFAULT_COMPOSITE
) -> Method:
    """One of "lrp", "cam", or a baseline: "gradient" (its size at each pixel) or "random"."""
    functions: dict[str, Callable[..., tf.Tensor]] = {
        "lrp": lambda *given: heatmaps(classifier, *given, composite=composite)["relevance"],
        "cam": partial(class_activation, classifier),
        "gradient": partial(_gradient, classifier),
    }
    require_known("method", name, [*functions, "random"])
    if name == "random":
        random = np.random.default_rng(0)
        return lambda pixels, targets: random.normal(size=pixels.shape[:3])
    size = classifier.model.preprocessing.size
    specs = [tf.TensorSpec((None, size, size, 3), tf.uint8), tf.TensorSpec((None,), tf.int32)]
    compiled = tf.function(functions[name], specs, autograph=False)
    return lambda pixels, targets: _batched(compiled, pixels, np.asarray(targets, np.int32))


def probabilities(classifier: Classifier, pixels: np.ndarray) -> np.ndarray:
    """[B, classes]."""
    features = _batched(classifier.embedder.compiled_features, pixels)
    return classifier.compiled_answer(features)["probabilities"].numpy()


def deletion_curves(
    classifier: Classifier,
    pixels: np.ndarray,
    targets: np.ndarray,
    maps: np.ndarray,
    fractions: tuple[float, ...] = FRACTIONS,
) -> np.ndarray:
    """The target's probability as the most relevant cells turn grey, [B, fractions].

    The sooner it falls, the better the map. Pass `-maps` to delete the least relevant first.
    """
    ranks = np.argsort(np.argsort(-_cell_means(maps), kind="stable"))[:, _cells(pixels.shape[1])]
    grey = np.round(np.multiply(classifier.model.preprocessing.mean, 255)).astype(np.uint8)
    deleted = (np.where(ranks[..., None] < round(f * GRID**2), grey, pixels) for f in fractions)
    rows = np.arange(len(pixels))
    return np.stack([probabilities(classifier, some)[rows, targets] for some in deleted], 1)


def similarity(maps: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Spearman's correlation of each pair of maps over the cells; 0 if either is constant."""
    a, b = (rankdata(_cell_means(m), axis=1) - (GRID**2 + 1) / 2 for m in (maps, others))
    norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    return (a * b).sum(1) / np.where(norms > 0, norms, 1)


def similarity_across_classes(
    classifier: Classifier, explain: Method, pixels: np.ndarray
) -> np.ndarray:
    """Of the maps for the two likeliest classes. Near 1, the method ignores the class."""
    order = np.argsort(-probabilities(classifier, pixels), kind="stable")
    return similarity(explain(pixels, order[:, 0]), explain(pixels, order[:, 1]))


def with_random_weights(classifier: Classifier) -> Classifier:
    """The same head and support on an untrained backbone. Keras' global seed sets its weights.

    A method whose maps have a `similarity` near 1 on the two shows the image, not the model.
    """
    model = replace(classifier.model, backbone=build_backbone(classifier.model.backbone_name))
    return Classifier(model, classifier.support, cache=False)


def _gradient(classifier: Classifier, pixels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    images = tf.cast(pixels, tf.float32)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        score = lead(classifier, classifier.embedder.features(images), targets)
    return tf.reduce_sum(tf.abs(tape.gradient(score, images)), -1)


def _cells(size: int) -> np.ndarray:
    """Each pixel's cell, [size, size]."""
    along = np.arange(size) * GRID // size
    return along[:, None] * GRID + along


def _cell_means(maps: np.ndarray) -> np.ndarray:
    cells = _cells(maps.shape[1]).ravel()
    return np.stack([np.bincount(cells, m.ravel()) for m in maps]) / np.bincount(cells)


def _batched(
    function: Callable[..., tf.Tensor], pixels: np.ndarray, *more: np.ndarray
) -> np.ndarray:
    step = max(1, BATCH_PIXELS // pixels.shape[1] ** 2)
    batches = (slice(first, first + step) for first in range(0, len(pixels), step))
    return np.concatenate([function(*(x[batch] for x in (pixels, *more))) for batch in batches])
