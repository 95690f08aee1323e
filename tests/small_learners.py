"""A backbone of a few hundred weights, its PyTorch twin, and learners and batches to suit."""

import keras
import numpy as np
import tensorflow as tf
import torch
import torch.nn.functional as F

from fewshot_tf.backbones.blocks import conv_norm, relu
from fewshot_tf.data.episodes import one_hot_labels
from fewshot_tf.heads import HEADS

WAYS, CLASSES, WIDTH = 3, 7, 8
NOISY = ("branch_bn", "shortcut_bn")


def small_backbone():
    images = keras.Input((None, None, 3))
    x = relu(keras.layers.MaxPooling2D()(conv_norm(images, "stem", WIDTH, 3)), "stem")
    terms = [conv_norm(x, "branch", WIDTH, 3), conv_norm(x, "shortcut", WIDTH, 1)]
    x = relu(keras.layers.Add()(terms), "sum")
    pooled = keras.layers.GlobalAveragePooling2D(name="small_mean1")(x)
    return keras.Model(images, {"map": x, "pooled": pooled}, name="small")


def torch_features(net, images, noise=None):
    """`noise` [2, channels] is applied after the normalisations, as the FT paper has it."""

    def unit(name, x):
        x = net.norm(f"{name}_bn", F.conv2d(x, net.kernel(f"{name}_conv"), padding="same"))
        if noise is None or f"{name}_bn" not in NOISY:
            return x
        scale, shift = noise.chunk(2, 1)[NOISY.index(f"{name}_bn")][:, :, None, None]
        return (1 + scale) * x + shift

    x = F.max_pool2d(F.relu(unit("stem", images.permute(0, 3, 1, 2))), 2)
    return F.relu(unit("branch", x) + unit("shortcut", x))


def small_head(name, side=4, **options):
    """With uneven normalisation weights and statistics, which fresh ones are not."""
    keras.utils.set_random_seed(1)
    head = HEADS[name](**({"ways": WAYS} if name == "gnn" else {}), **options)
    head.build((side, side, WIDTH) if head.feature == "map" else (WIDTH,))
    random = np.random.default_rng(0)
    for variable in head.weights:
        if "_bn" in variable.path:
            variable.assign_add(random.uniform(-0.3, 0.3, variable.shape))
    return head


def small_learner(kind, name, side=4, head=None, **options):
    seeded = small_head(name, side, **head or {})
    return kind(small_backbone(), seeded, CLASSES, **options)


def small_batch(side=4, shots=2, queries=2, seed=0):
    random = np.random.default_rng(seed)
    shape = (1, WAYS * (shots + queries), 2 * side, 2 * side, 3)
    batch = {
        "images": random.normal(size=shape).astype(np.float32),
        "support_labels": one_hot_labels(1, WAYS, shots),
        "query_labels": one_hot_labels(1, WAYS, queries),
        "query_classes": random.permutation(CLASSES)[None, :WAYS].repeat(queries, 1).astype("i"),
        "seed": np.int32([seed, 5]),
    }
    return tf.nest.map_structure(tf.constant, batch)


def short_name(variable):
    return "/".join(variable.path.split("/")[-2:])


def to_torch(tensors):
    def converted(tensor):
        result = torch.tensor(np.array(tensor))
        return result.double() if result.is_floating_point() else result

    return tf.nest.map_structure(converted, tensors)


def torch_weights(layer):
    return {short_name(v): to_torch(v.numpy()).requires_grad_(v.trainable) for v in layer.weights}


def assert_close(ours, theirs, tolerance=1e-3, floor=1e-6):
    """Within a share of the largest value."""
    theirs = theirs.detach().numpy() if isinstance(theirs, torch.Tensor) else np.asarray(theirs)
    np.testing.assert_allclose(ours, theirs, 0, tolerance * np.abs(theirs).max() + floor)


def assert_gradients(variables, gradients, loss, weights):
    expected = torch.autograd.grad(
        loss, [weights[short_name(v)] for v in variables], materialize_grads=True
    )
    largest = max(float(each.abs().max()) for each in expected)
    assert largest > 1e-3
    for gradient, wanted in zip(gradients, expected, strict=True):
        assert_close(gradient, wanted, floor=1e-5 * largest)
