"""Attention-aware LRP (Achtibat et al., ICML 2024) for the transformer, and the summaries' rules.

Normalisations count their divisor as a constant, GELU passes relevance unchanged, a product of
two inputs gives each half, and softmax follows its Taylor expansion. Biases keep their share.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..backbones.summaries import Texture
from ..backbones.transformer import Block, PatchMap, PatchStatistics, TokenNorm, Tokens, standardise
from ..rules import divide, gamma_rule
from .layer_rules import register_rule

GAMMA = 0.02  # on every dense layer; 0 left more noise, and 0.25 lost most of the relevance


def _linearised(
    function: Callable[[tf.Tensor], Any], x: tf.Tensor, outputs: Any, relevance: Any
) -> tf.Tensor:
    """The ε-rule with a vanishing ε: input times gradient, for each unit of output."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x)
        results = function(x)
    return x * tape.gradient(results, x, tf.nest.map_structure(divide, relevance, outputs))


def _norm_rule(
    x: tf.Tensor, gamma: tf.Tensor, outputs: tf.Tensor, relevance: tf.Tensor
) -> tf.Tensor:
    return _linearised(lambda x: standardise(x, fixed_scale=True) * gamma, x, outputs, relevance)


def _dense_rule(block: Block, part: str, x: tf.Tensor, relevance: tf.Tensor) -> tf.Tensor:
    kernel, bias = block.linear(part, tf.float32)
    return gamma_rule(x, kernel, relevance, gamma=GAMMA, bias=bias)


def _block_rule(block: Block, tokens: tf.Tensor, _: tf.Tensor, relevance: tf.Tensor) -> tf.Tensor:
    seen = block.activations(tokens)

    ratio = divide(tf.reshape(relevance, tf.shape(seen.middle)), seen.middle + seen.mlp_output)
    of_hidden = _dense_rule(block, "mlp", seen.hidden, seen.mlp_output * ratio)
    of_input = _dense_rule(block, "hidden", seen.mlp_input, of_hidden)
    gamma = block.weight("mlp_gamma", tf.float32)
    of_middle = seen.middle * ratio + _norm_rule(seen.middle, gamma, seen.mlp_input, of_input)

    ratio = divide(of_middle, seen.middle)
    of_mixed = _dense_rule(block, "attention", seen.mixed, seen.attention_output * ratio)
    half = block.to_heads(divide(of_mixed, seen.mixed) / 2, tokens)
    of_attention = seen.attention * tf.matmul(half, seen.value, transpose_b=True)
    # Softmax gives each logit itself times this, and the product q·k divides by it again.
    per_product = (
        of_attention - seen.attention * tf.reduce_sum(of_attention, -1, keepdims=True)
    ) / 2
    projections = {
        "query": seen.query * (per_product @ seen.key),
        "key": seen.key * tf.matmul(per_product, seen.query, transpose_a=True),
        "value": seen.value * tf.matmul(seen.attention, half, transpose_a=True),
    }
    of_input = tf.add_n(
        [
            _dense_rule(block, part, seen.attention_input, block.to_rows(share))
            for part, share in projections.items()
        ]
    )
    gamma = block.weight("attention_gamma", tf.float32)
    result = seen.before * ratio + _norm_rule(seen.before, gamma, seen.attention_input, of_input)
    return tf.ensure_shape(tf.reshape(result, tf.shape(tokens)), tokens.shape)


def _final_norm_rule(layer: TokenNorm, *site: tf.Tensor) -> tf.Tensor:
    tokens, outputs, relevance = site
    return _norm_rule(tokens, layer.gamma.value, outputs, relevance)


def _tokens_rule(_: Tokens, patches: tf.Tensor, __: tf.Tensor, relevance: tf.Tensor) -> tf.Tensor:
    """A patch gets all of its token's relevance, its position's included."""
    return tf.ensure_shape(tf.reshape(relevance[:, 1:], tf.shape(patches)), patches.shape)


def _map_rule(_: PatchMap, inputs: list[tf.Tensor], __: tf.Tensor, relevance: tf.Tensor) -> list:
    rows = tf.reshape(relevance, tf.shape(inputs[0][:, 1:]))
    return [tf.ensure_shape(tf.pad(rows, ((0, 0), (1, 0), (0, 0))), inputs[0].shape), None]


def _statistics_rule(layer: PatchStatistics, *site: Any) -> tf.Tensor:
    return _linearised(lambda x: layer.statistics(x, fixed_scale=True), *site)


def _texture_rule(layer: Texture, *site: tf.Tensor) -> tf.Tensor:
    """A correlation is a sum of products, whose two factors share equally."""
    return _linearised(lambda x: layer.correlations(x, fixed_scale=True), *site) / 2


register_rule(Block, _block_rule)
register_rule(TokenNorm, _final_norm_rule)
register_rule(Tokens, _tokens_rule)
register_rule(PatchMap, _map_rule)
register_rule(PatchStatistics, _statistics_rule)
register_rule(Texture, _texture_rule)
