"""RelationNet's feature relevance in guided training, computed by iNNvestigate."""

import keras
import tensorflow as tf
from keras import layers

from ...errors import FewShotError
from ...heads.base import Trace
from ...heads.relationnet import RelationNet
from ...heads.trained import training_start
from .engine import propagate


def require_relationnet(name: str) -> None:
    if name != "relationnet":
        raise FewShotError(
            f"iNNvestigate has no rules for the operations of the {name} head: "
            "use --engine native, or train relationnet"
        )


@tf.autograph.experimental.do_not_convert
def feature_relevance(head: RelationNet, trace: Trace) -> tf.Tensor:
    """As `head.feature_relevance`, for a pass that used its batch's statistics."""
    pairs = head.pairs(trace)
    statistics = {
        norm.name: tf.nn.moments(trace[f"convolved{block}"], (0, 1, 2))
        for block, norm in enumerate(head.norms, 1)
    }
    start = tf.reshape(training_start(trace["scores"]), (-1, 1))
    module = _relation_module(head, tuple(pairs.shape[1:]))
    return propagate(module, pairs, start, composite="paper", statistics=statistics)


def _relation_module(head: RelationNet, shape: tuple[int, ...]) -> keras.Model:
    """The head's own layers, in the paper's order."""
    x = pairs = keras.Input(shape)
    for convolution, norm in zip(head.convolutions, head.norms, strict=True):
        x = layers.ReLU()(norm(convolution(x)))
        x = layers.MaxPooling2D()(x) if x.shape[1] > 1 else x
    return keras.Model(pairs, head.last(layers.ReLU()(head.hidden(layers.Flatten()(x)))))
