"""Running a head that changes the backbone: on episodes, and for a classifier."""

from collections.abc import Iterable
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from . import progress
from .data.episodes import one_hot_labels, split_episodes
from .data.images import ImageSet
from .embedding import Embedder
from .errors import FewShotError
from .heads.base import State
from .heads.tuning import TuningHead
from .models import Model


def _inputs(embedder: Embedder, images: ImageSet, indices: Iterable[int]) -> tf.Tensor:
    return embedder.preprocessing.normalise(embedder.pixels(images, indices))


def tuned_probabilities(
    head: TuningHead, embedder: Embedder, images: ImageSet, episodes: np.ndarray, shots: int
) -> np.ndarray:
    """[episodes, queries, ways]. Every episode starts from the model's own weights."""
    backbone, labels = embedder.model.backbone, one_hot_labels(1, episodes.shape[1], shots)[0]

    @tf.function(autograph=False)
    def probabilities(support: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
        tuned = head.tune(backbone, support, tf.constant(labels))
        return head.probabilities(head.logits(backbone, tuned, queries, head.uses_other_queries)[0])

    results = []
    with progress.task(f"{shots}-shot episodes", len(episodes)) as advance:
        for parts in zip(*split_episodes(episodes, shots), strict=True):
            results.append(probabilities(*(_inputs(embedder, images, p) for p in parts)).numpy())
            advance(1)
    if not np.isfinite(results).all():
        raise FewShotError(
            f"{embedder.model.name} diverged on {images.name}: choose another --head"
        )
    return np.stack(results)


def tuned_model(head: TuningHead, model: Model, support: ImageSet) -> tuple[Model, State]:
    """A copy of the model, tuned to the support set, and the head's "weights" and "bias"."""
    images = _inputs(Embedder(model, head.feature), support, range(len(support)))
    labels = tf.one_hot(support.labels, len(support.classes))
    tuned = tf.function(lambda: head.tune(model.backbone, images, labels), autograph=False)()
    if not all(np.isfinite(values).all() for values in tf.nest.flatten(tuned)):
        raise FewShotError(f"{model.name} diverged on {support.name}: choose another --head")
    backbone = keras.models.clone_model(model.backbone)
    variables = [*backbone.trainable_variables, *backbone.non_trainable_variables]
    for variable, value in zip(variables, [*tuned.trainable, *tuned.statistics], strict=True):
        variable.assign(value)
    weights, bias = tuned.layer
    return replace(model, backbone=backbone), {"weights": weights[None], "bias": bias[None]}
