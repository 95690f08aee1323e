"""What several backbones respond to in the same images, as LDP-net's paper compares them."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

from ..backbones.folding import merge_affine
from ..backbones.graph import flatten
from ..data.decoding import decode_file
from ..data.images import ImageFile
from ..explain.cam import activation_map
from ..explain.lettering import label
from ..explain.overlay import MAX_SIDE
from ..models import Model


def own_activation(model: Model, picture: np.ndarray) -> np.ndarray:
    """CAM in [0, 1] on the model's input. With no class, the image's own feature is the weights."""
    pixels = model.preprocessing.normalise(model.preprocessing.resize(picture)[None])
    graph = merge_affine(flatten(model.backbone, "pooled"))
    found = activation_map(graph, pixels, lambda x: tf.stop_gradient(x) * x)[0].numpy()
    return (found - found.min()) / (np.ptp(found) or 1)


def draw_activations(models: Sequence[Model], files: Sequence[ImageFile]) -> Figure:
    """A column for each image; a row for the images, then one for each model."""
    figure = Figure((0.5 + 2 * len(files), 0.3 + 2 * (1 + len(models))), layout="constrained")
    grid = figure.subplots(1 + len(models), len(files), squeeze=False)
    for panels, file in zip(grid.T, files, strict=True):
        picture = decode_file(file, size=MAX_SIDE // 2)
        whole = (0, picture.shape[1], picture.shape[0], 0)
        label(panels[0].set_title, file.name.rpartition("/")[2][-28:], 8)
        for axes, model in zip(panels, (None, *models), strict=True):
            axes.imshow(picture, extent=whole)
            axes.set(xticks=[], yticks=[])
            if model:
                axes.imshow(own_activation(model, picture), "jet", alpha=0.5, extent=whole)
    for axes, model in zip(grid[1:, 0], models, strict=True):
        label(axes.set_ylabel, model.name[-28:], 9)
    return figure
