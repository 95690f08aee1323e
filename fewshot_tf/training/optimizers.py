"""Adam and Nesterov SGD with PyTorch's arithmetic, each update one fused kernel."""

import keras
import tensorflow as tf

from ..layers import serializable
from ..settings import Optimizer

schedules = keras.optimizers.schedules
WARM_UP = 0.15  # of a one-cycle run


@serializable
class Adam(keras.optimizers.Adam):
    """Adds epsilon after the bias correction, where Keras adds it before."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor) -> None:
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].handle,
            v=self._velocities[index].handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon * tf.sqrt(1 - self.beta_2**step),
            grad=gradient,
        )


@serializable
class SGD(keras.optimizers.SGD):
    """Keeps the learning rate out of the momentum, which matters once the rate changes."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, rate: tf.Tensor) -> None:
        tf.raw_ops.ResourceApplyMomentum(
            var=variable.handle,
            accum=self.momentums[self._get_variable_index(variable)].handle,
            lr=rate,
            grad=gradient,
            momentum=self.momentum,
            use_nesterov=self.nesterov,
        )


def build_optimizer(settings: Optimizer, total_steps: int) -> keras.Optimizer:
    """Weight decay is the learner's job, because the papers add it to the gradient."""
    rate = peak = settings.learning_rate
    if settings.schedule == "one-cycle":
        warm_up = round(WARM_UP * total_steps)
        rate = schedules.CosineDecay(
            peak / 25, max(1, total_steps - warm_up), warmup_target=peak, warmup_steps=warm_up
        )
    elif settings.schedule == "steps" and settings.steps:
        shares, factors = zip(*sorted(settings.steps), strict=True)
        rate = schedules.PiecewiseConstantDecay(
            [round(share * total_steps) - 1 for share in shares],
            [peak * factor for factor in (1, *factors)],
        )
    if settings.name == "adam":
        return Adam(rate, epsilon=1e-8)
    return SGD(rate, momentum=0.9, nesterov=True)
