"""Small networks with weights that hide nothing: no zero bias, no unit variance."""

import keras
import numpy as np
from keras import layers

from fewshot_tf.layers import BatchNorm


def unsettle(model, seed=0):
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(rng.uniform(0.5, 1.5, weight.shape))
        elif weight.name in ("bias", "beta", "moving_mean"):
            weight.assign(rng.normal(0, 0.1, weight.shape))
    return model


def pictures(count, size, seed=0):
    return np.random.default_rng(seed).normal(size=(count, size, size, 3)).astype("float32")


def plain_cnn(activation=None):
    keras.utils.set_random_seed(0)
    stack = [
        keras.Input((12, 12, 3)),
        layers.Conv2D(6, 3, padding="same", activation="relu"),
        layers.MaxPooling2D(),
        layers.Conv2D(8, 3),
        BatchNorm(),
        layers.ReLU(),
        layers.AveragePooling2D(2),
        layers.Flatten(),
        layers.Dropout(0.5),
        layers.Dense(10, activation="relu"),
        layers.Dense(4, activation=activation),
    ]
    return unsettle(keras.Sequential(stack))


def assert_close(found, expected, share=1e-4):
    """Within a share of the largest expected value."""
    largest = np.abs(expected).max()
    assert largest > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * largest)
