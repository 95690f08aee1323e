"""Class activation maps (Zhou et al., CVPR 2016), for any head that has a gradient."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import tensorflow as tf

from ..backbones.folding import merge_affine
from ..backbones.graph import INPUT, Graph, Step, flatten
from ..errors import FewShotError
from ..heads.linear import LinearHead

if TYPE_CHECKING:
    from ..classifier import Classifier


def class_activation(classifier: "Classifier", pixels: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Signed maps [B, s, s] of resized uint8 pixels, for the classes `target` [B]."""
    head, model = classifier.head, classifier.model

    def evidence(features: tf.Tensor) -> tf.Tensor:
        if isinstance(head, LinearHead) and head.feature == "pooled":
            weights = head.class_weights(classifier.state, target[None])[0]
            return tf.reduce_sum(weights * features, -1)
        return lead(classifier, features, target)

    graph = merge_affine(flatten(model.backbone, head.feature))
    return activation_map(graph, model.preprocessing.normalise(pixels), evidence)


def lead(classifier: "Classifier", features: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """How far each target's score is above the average class's, [B]."""
    scores = classifier.head.score(classifier.state, features[None])[0]
    return tf.gather(scores, target, batch_dims=1) - tf.reduce_mean(scores, -1)


def activation_map(
    graph: Graph, images: tf.Tensor, evidence: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """The last map times the gradient of `evidence(output)`, summed over channels: [B, H, W].

    After average pooling this is CAM. Unlike Grad-CAM it does not average the gradient, which
    would be wrong for a head that minds positions. Maps of several depths are added.
    """
    values = graph.run(images)
    numbers, top = _split_at_last_maps(graph, values)
    maps = [values[number] for number in numbers]
    # The top runs again under the tape, so that no map is credited with a deeper one's effect.
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(maps)
        for step in top:
            values.update(zip(step.outputs, step([values[i] for i in step.inputs]), strict=True))
        total = evidence(tf.cast(values[graph.output], tf.float32))
    parts = [
        tf.reduce_sum(features * slopes, -1, keepdims=True)
        * tf.cast(tf.size(features[0, ..., 0]), features.dtype)  # the mean, not the sum, counts
        for features, slopes in zip(maps, tape.gradient(total, maps), strict=True)
    ]
    return tf.add_n([tf.image.resize(part, tf.shape(images)[1:3]) for part in parts])[..., 0]


def _split_at_last_maps(graph: Graph, values: dict[int, tf.Tensor]) -> tuple[list[int], list[Step]]:
    """The maps with positions that are nearest to the output, and the steps after them."""

    def is_map(number: int) -> bool:
        shape = values[number].shape
        return len(shape) == 4 and tuple(shape[1:3]) != (1, 1)

    reached, top = {graph.output}, []
    for step in reversed(graph.steps):
        if any(number in reached and not is_map(number) for number in step.outputs):
            reached.update(step.inputs)
            top.append(step)
    if INPUT in reached or any(len(values[number].shape) == 3 for number in reached):
        raise FewShotError(
            "CAM needs a model whose answer comes from convolutional maps alone, and this one "
            "reads tokens or pixels: use --method lrp"
        )
    return sorted(filter(is_map, reached)), top[::-1]
