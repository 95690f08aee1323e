"""Layers with the conventions of the papers' PyTorch code, where Keras' defaults differ."""

from typing import Any

import keras
import tensorflow as tf

from .convolution import convolve

BATCH_NORM_MOMENTUM = 0.9

serializable = keras.saving.register_keras_serializable("fewshot_tf")


def he_out() -> keras.Initializer:
    return keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal")


def plain_uniform(fan_in: int) -> keras.Initializer:
    """PyTorch's default for kernels and biases alike."""
    return keras.initializers.RandomUniform(-(fan_in**-0.5), fan_in**-0.5)


@serializable
class BatchNorm(keras.layers.BatchNormalization):
    """Channels-last batch normalisation as PyTorch does it, in one fused kernel.

    The running variance is unbiased. Frozen, the layer still uses the batch's statistics when
    called with `training=True` (LDP's teacher needs that), and only stops recording them.
    So does a call with `record=False`.
    """

    def __init__(
        self, momentum: float = BATCH_NORM_MOMENTUM, epsilon: float = 1e-5, **kwargs: Any
    ) -> None:
        super().__init__(momentum=momentum, epsilon=epsilon, **kwargs)

    def call(
        self, inputs: tf.Tensor, training: bool | None = None, record: bool = True
    ) -> tf.Tensor:
        maps = (
            inputs if len(inputs.shape) == 4 else tf.reshape(inputs, (-1, 1, 1, inputs.shape[-1]))
        )
        running = () if training else (self.moving_mean.value, self.moving_variance.value)
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            maps,
            self.gamma.value,
            self.beta.value,
            *running,
            epsilon=self.epsilon,
            is_training=bool(training),
        )
        if training and record and self.trainable:
            self.record(mean, variance)
        return outputs if maps is inputs else tf.reshape(outputs, tf.shape(inputs))

    def record(self, mean: tf.Tensor, variance: tf.Tensor) -> None:
        for statistic, value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            statistic.assign(self.momentum * statistic + (1 - self.momentum) * value)


@serializable
class Conv2D(keras.layers.Conv2D):
    """Keras' layer through `convolve`."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # Not `bias_add`: oneDNN fuses its gradient into a cycle in second-order graphs.
        outputs = self.convolution_op(inputs, self.kernel)
        return self.activation(tf.add(outputs, self.bias) if self.use_bias else outputs)

    def convolution_op(self, inputs: tf.Tensor, kernel: Any) -> tf.Tensor:
        kernel = tf.convert_to_tensor(keras.ops.convert_to_tensor(kernel, self.compute_dtype))
        return convolve(inputs, kernel, self.strides[0], self.padding.upper())
