import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from networks import assert_close, pictures, plain_cnn, unsettle

from fewshot_tf import FewShotError
from fewshot_tf.backbones import build_backbone
from fewshot_tf.backbones.folding import folded_forward
from fewshot_tf.layers import BatchNorm


class Doubling(layers.Conv2D):
    def convolution_op(self, inputs, kernel):
        return super().convolution_op(inputs, 2 * kernel)


def tangle():
    """Everything that must not be folded, beside what may be."""
    images = keras.Input((8, 8, 3))
    shared = keras.Sequential([keras.Input((8, 8, 4)), layers.Conv2D(4, 1), BatchNorm()])
    forked = layers.Conv2D(4, 3, padding="same")(images)
    x = layers.BatchNormalization(scale=False)(forked) + 2 * forked
    x = shared(ops.relu(shared(x)))
    x = layers.BatchNormalization()(layers.Conv2D(4, 1, activation="tanh")(x))
    x = layers.BatchNormalization(axis=1)(layers.Conv2D(8, 1)(x))
    x = layers.BatchNormalization()(Doubling(4, 1)(x))
    x = layers.BatchNormalization()(layers.Conv2D(4, 1, groups=2)(x))
    x = layers.DepthwiseConv2D(3, 2, depth_multiplier=2)(layers.ZeroPadding2D(((0, 1), (2, 1)))(x))
    x = layers.BatchNormalization(center=False)(x)
    left, right = ops.split(layers.Dropout(0.5)(x), 2, axis=-1)
    vector = layers.BatchNormalization()(layers.Dense(5)(ops.mean(left - right, axis=(1, 2))))
    return unsettle(keras.Model(images, {"vector": vector, "early": forked}))


@pytest.mark.parametrize("output", ["vector", "early"])
def test_a_tangled_model_gives_its_own_outputs(output):
    model, images = tangle(), pictures(2, 8)
    assert_close(folded_forward(model, output)(images), model(images)[output], 1e-5)


def test_resnet_is_folded_and_follows_its_weights():
    model, images = build_backbone("resnet10"), pictures(2, 33)
    forward = tf.function(
        folded_forward(model, "pooled"), input_signature=[tf.TensorSpec((None, None, None, 3))]
    )
    kinds = [op.type for op in forward.get_concrete_function().graph.get_operations()]
    assert kinds.count("Mean") == 1 and not any("BatchNorm" in kind for kind in kinds)
    forward(images)
    unsettle(model)
    assert_close(forward(images), model(images)["pooled"], 1e-5)


def test_mixed_precision_is_kept():
    stack = [
        layers.Conv2D(4, 3, dtype="mixed_bfloat16"),
        layers.BatchNormalization(dtype="mixed_bfloat16"),
    ]
    model, images = unsettle(keras.Sequential([keras.Input((6, 6, 3)), *stack])), pictures(2, 6)
    found = folded_forward(model)(images)
    assert found.dtype == model(images).dtype
    assert_close(np.float32(found), np.float32(model(images)), 0.03)


def test_what_cannot_be_flattened_is_explained():
    with pytest.raises(FewShotError, match=r"several outputs.*early"):
        folded_forward(tangle())
    with pytest.raises(FewShotError, match="unknown output 'map'"):
        folded_forward(plain_cnn(), "map")
    with pytest.raises(FewShotError, match=r"keras\.Input"):
        folded_forward(keras.Sequential([layers.Dense(2)]))
