"""The loss around a model's weights (Li et al., NeurIPS 2018), as LDP-net's paper draws it."""

from collections.abc import Sequence
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

from .. import progress
from ..data.episodes import draw_episodes, one_hot_labels, split_episodes
from ..data.images import ImageSet
from ..embedding import Embedder
from ..explain.lettering import label
from ..models import Model

WAYS, SHOTS, QUERIES = 5, 5, 15
LEVELS = 14


def directions(backbone: keras.Model, seed: int) -> list[np.ndarray]:
    """Two for each kernel, [2, ...]: Gaussian, with each filter as long as the model's."""
    random, found = np.random.default_rng(seed), []
    for kernel in map(np.asarray, _kernels(backbone)):
        drawn = random.standard_normal((2, *kernel.shape), np.float32)
        own, theirs = (
            np.linalg.norm(x.reshape(len(x), -1, x.shape[-1]), axis=1)
            for x in (kernel[None], drawn)
        )
        found.append(drawn * (own / theirs).reshape(2, *[1] * (kernel.ndim - 1), -1))
    return found


def _kernels(backbone: keras.Model) -> list[keras.Variable]:
    return [weight for weight in backbone.weights if weight.name.endswith("kernel")]


def loss_landscape(
    model: Model, images: ImageSet, steps: np.ndarray, episodes: int = 1, seed: int = 0
) -> np.ndarray:
    """ProtoNet's loss, [len(steps), len(steps)], after steps along the two directions.

    A seed gives every model the same episodes and random draws.
    """
    drawn = draw_episodes(images, WAYS, SHOTS, QUERIES, episodes, seed)
    moved = replace(model, backbone=keras.models.clone_model(model.backbone))
    moved.backbone.set_weights(model.backbone.get_weights())
    embedder, head = Embedder(moved, "pooled", crop=True), model.head("proto")
    batches = [embedder.pixels(images, row) for row in np.hstack(split_episodes(drawn, SHOTS))]
    labels, truth = (one_hot_labels(1, WAYS, count) for count in (SHOTS, QUERIES))
    paths = list(map(tf.constant, directions(model.backbone, seed)))

    @tf.function(autograph=False)
    def move(point: tf.Tensor) -> None:
        kernels = zip(_kernels(moved.backbone), _kernels(model.backbone), paths, strict=True)
        for kernel, start, path in kernels:
            kernel.assign(start + tf.tensordot(point, path, 1))

    def loss(pixels: tf.Tensor) -> tf.Tensor:
        support, queries = tf.split(embedder.compiled_features(pixels)[None], [WAYS * SHOTS, -1], 1)
        return head.loss(head.score(head.adapt(support, labels), queries), truth)

    losses = np.empty((len(steps), len(steps)))
    with progress.task(f"Landscape of {model.name}", losses.size) as advance:
        for place in np.ndindex(losses.shape):
            move(tf.constant(steps[list(place)], tf.float32))
            losses[place] = np.mean([loss(pixels) for pixels in batches])
            advance(1)
    return losses


def draw_landscapes(names: Sequence[str], losses: np.ndarray, steps: np.ndarray) -> Figure:
    """Side by side, with the same contour levels."""
    figure = Figure((4.2 * len(names) + 1, 4.2), layout="constrained")
    finite = np.maximum(losses[np.isfinite(losses)], 1e-3)
    levels = np.geomspace(finite.min(), np.percentile(finite, 90) * 1.01, LEVELS)
    panels = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for axes, name, grid in zip(panels, names, losses, strict=True):
        shown = np.ma.masked_invalid(grid.T)
        filled = axes.contourf(steps, steps, shown, levels, norm="log", extend="both")
        axes.plot(0, 0, "w+")
        axes.locator_params(nbins=4)
        axes.set(aspect="equal", xlabel="First direction")
        label(axes.set_title, name, 11)
    panels[0].set_ylabel("Second direction")
    figure.colorbar(filled, ax=panels, label="ProtoNet loss", format="%.3g", ticks=levels[::2])
    return figure
