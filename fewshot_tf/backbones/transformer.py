"""A vision transformer's layers. Tokens are [images, 1 + patches, width], class token first."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras import layers

from ..layers import serializable
from ..processor import dense_on_rows

NORM_EPSILON = 1e-6
CUBIC = -0.75  # PyTorch's bicubic kernel; TensorFlow's has -0.5


def small_normal() -> keras.Initializer:
    return keras.initializers.RandomNormal(stddev=0.02)


def standardise(x: tf.Tensor, *, fixed_scale: bool = False) -> tf.Tensor:
    """Over the last axis, in float32. With `fixed_scale`, gradients see a constant divisor."""
    exact = tf.cast(x, tf.float32)
    centred = exact - tf.reduce_mean(exact, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    scale = tf.math.rsqrt(variance + NORM_EPSILON)
    return tf.cast(centred * (tf.stop_gradient(scale) if fixed_scale else scale), x.dtype)


def _bicubic_matrix(source: int, target: tf.Tensor) -> tf.Tensor:
    """[target, source]: resampling along one axis, pixel centres aligned and edges repeated."""
    count = tf.cast(target, tf.float32)
    at = (tf.range(count)[:, None] + 0.5) * (source / count) - 0.5
    taps = tf.floor(at) + tf.range(-1.0, 3.0)
    gap = tf.abs(at - taps)
    near = ((CUBIC + 2) * gap - (CUBIC + 3)) * gap**2 + 1
    far = CUBIC * (((gap - 5) * gap + 8) * gap - 4)
    picks = tf.one_hot(tf.cast(tf.clip_by_value(taps, 0, source - 1), tf.int32), source)
    return tf.reduce_sum(tf.where(gap <= 1, near, far)[..., None] * picks, 1)


@serializable
class Tokens(layers.Layer):
    """From a map of patches to tokens with positions, learnt on a `grid` × `grid` map."""

    def __init__(self, grid: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid = grid

    def build(self, input_shape: tuple) -> None:
        width = input_shape[-1]
        self.class_token = self.add_weight((width,), small_normal(), name="class_token")
        shape = (1 + self.grid**2, width)
        self.positions = self.add_weight(shape, small_normal(), name="positions")

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        images, rows, columns, width = input_shape
        return images, rows and columns and 1 + rows * columns, width

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        images, rows, columns, _ = tf.unstack(tf.shape(patches))
        width = patches.shape[-1]
        down, across = (
            tf.cast(_bicubic_matrix(self.grid, n), patches.dtype) for n in (rows, columns)
        )
        by_row = down @ tf.reshape(self.positions[1:], (self.grid, -1))
        positions = across @ tf.reshape(by_row, (rows, self.grid, width))
        first = tf.broadcast_to(self.class_token + self.positions[0], (images, 1, width))
        rest = tf.reshape(patches + positions, (images, rows * columns, width))
        tokens = tf.concat([first, rest], 1)
        return tf.ensure_shape(tokens, self.compute_output_shape(tuple(patches.shape)))


@serializable
class PatchMap(layers.Layer):
    """[tokens, patches] to the patches' tokens, arranged as `patches` are."""

    def compute_output_shape(self, input_shape: list[tuple]) -> tuple:
        return input_shape[1]

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        tokens, patches = inputs
        return tf.ensure_shape(tf.reshape(tokens[:, 1:], tf.shape(patches)), patches.shape)


@serializable
class TokenNorm(layers.Layer):
    """Layer normalisation."""

    def build(self, input_shape: tuple) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", name="gamma")
        self.beta = self.add_weight(input_shape[-1:], "zeros", name="beta")

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return standardise(tokens) * self.gamma + self.beta


@serializable
class PatchStatistics(layers.Layer):
    """Each channel's mean and standard deviation over the standardised patch tokens."""

    def compute_output_shape(self, input_shape: tuple) -> list[tuple]:
        return [(input_shape[0], input_shape[-1])] * 2

    def call(self, tokens: tf.Tensor) -> list[tf.Tensor]:
        return self.statistics(tokens)

    def statistics(self, tokens: tf.Tensor, *, fixed_scale: bool = False) -> list[tf.Tensor]:
        mean, variance = tf.nn.moments(standardise(tokens[:, 1:], fixed_scale=fixed_scale), [1])
        return [mean, tf.sqrt(variance + NORM_EPSILON)]


class Activations(NamedTuple):
    """What a block computes on the way. Tokens are rows, [images × tokens, width]."""

    before: tf.Tensor
    attention_input: tf.Tensor
    query: tf.Tensor  # these three are [images, heads, tokens, width / heads]
    key: tf.Tensor
    value: tf.Tensor
    attention: tf.Tensor  # [images, heads, tokens, tokens]
    mixed: tf.Tensor
    attention_output: tf.Tensor
    middle: tf.Tensor
    mlp_input: tf.Tensor
    hidden: tf.Tensor
    mlp_output: tf.Tensor


@serializable
class Block(layers.Layer):
    """Pre-norm attention and MLP, each scaled by channel (LayerScale) and added to its input.

    One layer for all that keeps the model quick to build and gives relevance one rule.
    """

    def __init__(self, heads: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads = heads

    def build(self, input_shape: tuple) -> None:
        width = input_shape[-1]
        shapes = dict.fromkeys(("query", "key", "value", "attention"), (width, width))
        shapes |= {"hidden": (width, 4 * width), "mlp": (4 * width, width)}
        layout: dict[str, tuple] = {}
        for part, shape in shapes.items():
            layout |= {
                f"{part}_kernel": (shape, small_normal()),
                f"{part}_bias": (shape[1:], "zeros"),
            }
        for half in ("attention", "mlp"):
            for role, start in (("gamma", "ones"), ("beta", "zeros"), ("scale", "ones")):
                layout[f"{half}_{role}"] = ((width,), start)
        self.parameters = {name: self.add_weight(*how, name=name) for name, how in layout.items()}

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return input_shape

    def call(self, tokens: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        seen = self.activations(tokens, bool(training))
        result = tf.reshape(seen.middle + seen.mlp_output, tf.shape(tokens))
        return tf.ensure_shape(result, tokens.shape)

    def weight(self, name: str, dtype: tf.DType) -> tf.Tensor:
        return tf.cast(self.parameters[name].value, dtype)

    def linear(self, part: str, dtype: tf.DType) -> tuple[tf.Tensor, tf.Tensor]:
        """A kernel and its bias, with the scaling that follows them folded in."""
        kernel, bias = self.weight(f"{part}_kernel", dtype), self.weight(f"{part}_bias", dtype)
        if part == "query":
            scale = (kernel.shape[1] // self.heads) ** -0.5
        elif part in ("attention", "mlp"):
            scale = self.weight(f"{part}_scale", dtype)
        else:
            return kernel, bias
        return kernel * scale, bias * scale

    def to_heads(self, rows: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
        shape = (tf.shape(tokens)[0], tf.shape(tokens)[1], self.heads, rows.shape[1] // self.heads)
        return tf.transpose(tf.reshape(rows, shape), (0, 2, 1, 3))

    def to_rows(self, heads: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.transpose(heads, (0, 2, 1, 3)), (-1, self.heads * heads.shape[-1]))

    def activations(self, tokens: tf.Tensor, training: bool = False) -> Activations:
        def dense(x: tf.Tensor, part: str) -> tf.Tensor:
            kernel, bias = self.linear(part, x.dtype)
            return dense_on_rows(x, kernel, bias, training)

        def norm(x: tf.Tensor, half: str) -> tf.Tensor:
            gamma, beta = (self.weight(f"{half}_{role}", x.dtype) for role in ("gamma", "beta"))
            return standardise(x) * gamma + beta

        before = tf.reshape(tokens, (-1, tokens.shape[-1]))
        first = norm(before, "attention")
        q, k, v = (self.to_heads(dense(first, part), tokens) for part in ("query", "key", "value"))
        attention = tf.nn.softmax(tf.matmul(q, k, transpose_b=True))
        mixed = self.to_rows(attention @ v)
        update = dense(mixed, "attention")
        middle = before + update
        second = norm(middle, "mlp")
        hidden = tf.nn.gelu(dense(second, "hidden"))
        return Activations(
            before,
            first,
            q,
            k,
            v,
            attention,
            mixed,
            update,
            middle,
            second,
            hidden,
            dense(hidden, "mlp"),
        )
