"""The rules of layer-wise relevance propagation, as differentiable functions of tensors.

Each takes a linear layer's input `x`, its `kernel` and the `relevance` of its output, and returns
the relevance of `x`. `linear` says how the kernel acts: `DENSE`, or a `Convolution`.
A bias, where one is given, keeps its share. See Montavon et al., "Layer-wise relevance
propagation: an overview" (2019).
"""

from collections.abc import Sequence

import tensorflow as tf

from .linear_maps import DENSE, Convolution, Depthwise, LinearMap  # noqa: F401

EPSILON = 0.01  # the papers'


def stabilise(z: tf.Tensor, epsilon: float = EPSILON) -> tf.Tensor:
    """Move `z` away from zero by `epsilon`; zero counts as positive."""
    return z + (tf.cast(z >= 0, z.dtype) * (2 * epsilon) - epsilon)


def divide(relevance: tf.Tensor, z: tf.Tensor, epsilon: float = 0.0) -> tf.Tensor:
    """Relevance for each unit of `z`. Without `epsilon`, there is none where `z` is zero."""
    return relevance / stabilise(z, epsilon) if epsilon else tf.math.divide_no_nan(relevance, z)


def epsilon_rule(
    x: tf.Tensor,
    kernel: tf.Tensor,
    relevance: tf.Tensor,
    linear: LinearMap = DENSE,
    *,
    epsilon: float = EPSILON,
    bias: tf.Tensor | None = None,
    z: tf.Tensor | None = None,
) -> tf.Tensor:
    """In proportion to the contributions. Pass the layer's output as `z` to save computing it."""
    z = linear.apply(x, kernel, bias) if z is None else z
    return x * linear.transpose(divide(relevance, z, epsilon), kernel, x)


def alpha_beta_rule(
    x: tf.Tensor,
    kernel: tf.Tensor,
    relevance: tf.Tensor,
    linear: LinearMap = DENSE,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    non_negative: bool = False,
) -> tf.Tensor:
    """`alpha` times the positive contributions' shares, less `beta` times the negative ones'.

    `non_negative` promises that `x` is, which halves the work.
    """
    plus, minus = tf.nn.relu(kernel), tf.minimum(kernel, 0.0)
    parts = [x] if non_negative else [tf.nn.relu(x), tf.minimum(x, 0.0)]

    def shares(factor: float, kernels: list[tf.Tensor]) -> tf.Tensor:
        result = _share(parts, kernels[: len(parts)], relevance, linear)
        return result if factor == 1 else factor * result

    activating = shares(alpha, [plus, minus])
    return activating - shares(beta, [minus, plus]) if beta else activating


def z_plus_rule(
    x: tf.Tensor,
    kernel: tf.Tensor,
    relevance: tf.Tensor,
    linear: LinearMap = DENSE,
    *,
    non_negative: bool = False,
) -> tf.Tensor:
    """To the positive contributions alone."""
    return alpha_beta_rule(x, kernel, relevance, linear, non_negative=non_negative)


def gamma_rule(
    x: tf.Tensor,
    kernel: tf.Tensor,
    relevance: tf.Tensor,
    linear: LinearMap = DENSE,
    *,
    gamma: float = 0.25,
    bias: tf.Tensor | None = None,
) -> tf.Tensor:
    """Contributions with their output's sign count `1 + gamma` times.

    Favouring the positive ones of a negative output, as a residual branch has, would move its
    total towards zero and blow up the shares.
    """
    z, size = linear.apply(x, kernel, bias), tf.abs(kernel)
    # A contribution c becomes c + γ(c + sign(z)|c|)/2, for which two products suffice.
    extra = gamma / (2 + gamma) * tf.sign(z)
    sizes = linear.apply(tf.abs(x), size, None if bias is None else tf.abs(bias))
    ratio = divide(relevance, z + extra * sizes)
    plain = x * linear.transpose(ratio, kernel, x)
    return plain + tf.abs(x) * linear.transpose(extra * ratio, size, x)


def box_rule(
    x: tf.Tensor,
    kernel: tf.Tensor,
    relevance: tf.Tensor,
    linear: LinearMap = DENSE,
    *,
    low: tf.Tensor | float,
    high: tf.Tensor | float,
) -> tf.Tensor:
    """The z-box rule, for inputs between `low` and `high`, such as pixels."""
    kernels = [tf.nn.relu(kernel), tf.minimum(kernel, 0.0)]
    return _share([x - low, x - high], kernels, relevance, linear)


def w_square_rule(
    x: tf.Tensor, kernel: tf.Tensor, relevance: tf.Tensor, linear: LinearMap = DENSE
) -> tf.Tensor:
    """In proportion to the squared weights, whatever the input."""
    squares = tf.square(kernel)
    totals = linear.apply(tf.ones_like(x[:1]), squares)
    return linear.transpose(divide(relevance, totals), squares, x)


def flat_rule(
    x: tf.Tensor, kernel: tf.Tensor, relevance: tf.Tensor, linear: LinearMap = DENSE
) -> tf.Tensor:
    """Evenly over each unit's inputs."""
    if not isinstance(linear, Depthwise):  # all output channels then share alike
        kernel, relevance = kernel[..., :1], tf.reduce_sum(relevance, -1, keepdims=True)
    return w_square_rule(x, tf.ones_like(kernel), relevance, linear)


def smoothed(relevance: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Each position's relevance, shared over its 3 × 3 neighbours by nearness and `weights`."""

    def tent(maps: tf.Tensor) -> tf.Tensor:
        padded = tf.pad(maps, [[0, 0], [1, 1], [1, 1], [0, 0]])
        return tf.nn.avg_pool2d(tf.nn.avg_pool2d(padded, 2, 1, "VALID"), 2, 1, "VALID")

    return weights * tent(divide(relevance, tent(weights)))


def sum_rule(
    terms: Sequence[tf.Tensor], relevance: tf.Tensor, epsilon: float = EPSILON
) -> list[tf.Tensor]:
    """The ε-rule for a sum of tensors. Terms that cancel exactly get equal shares."""
    total = sum(terms[1:], terms[0])
    even = relevance * tf.cast(tf.equal(total, 0), total.dtype)
    ratio = divide(relevance - even, total, epsilon)
    return [term * ratio + even / len(terms) for term in terms]


def alpha_beta_sum_rule(
    terms: Sequence[tf.Tensor], relevance: tf.Tensor, alpha: float = 1.0, beta: float = 0.0
) -> list[tf.Tensor]:
    """The αβ-rule for a sum of tensors."""

    def shares(factor: float, parts: list[tf.Tensor]) -> list[tf.Tensor]:
        ratio = divide(relevance if factor == 1 else factor * relevance, sum(parts[1:], parts[0]))
        return [part * ratio for part in parts]

    activating = shares(alpha, [tf.nn.relu(term) for term in terms])
    if not beta:
        return activating
    inhibiting = shares(beta, [tf.minimum(term, 0.0) for term in terms])
    return [plus - minus for plus, minus in zip(activating, inhibiting, strict=True)]


def gamma_sum_rule(
    terms: Sequence[tf.Tensor], relevance: tf.Tensor, gamma: float = 0.25
) -> list[tf.Tensor]:
    """The γ-rule for a sum of tensors."""
    sign = tf.sign(sum(terms[1:], terms[0]))
    return sum_rule([x + gamma * sign * tf.nn.relu(sign * x) for x in terms], relevance, 0.0)


def _share(
    parts: list[tf.Tensor], kernels: list[tf.Tensor], relevance: tf.Tensor, linear: LinearMap
) -> tf.Tensor:
    """Share relevance among the contributions of each part of an input through its own kernel."""
    pairs = list(zip(parts, kernels, strict=True))
    ratio = divide(relevance, tf.add_n([linear.apply(part, kernel) for part, kernel in pairs]))
    return tf.add_n([part * linear.transpose(ratio, kernel, part) for part, kernel in pairs])
