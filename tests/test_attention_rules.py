import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from oracles import attention_lrp

from fewshot_tf.backbones import build_backbone, vit
from fewshot_tf.backbones.summaries import Texture
from fewshot_tf.backbones.transformer import PatchStatistics
from fewshot_tf.explain.attention_rules import GAMMA
from fewshot_tf.explain.lrp import propagate


def tiny(name):
    """The real architecture with two narrow blocks, and no weight at a special value."""
    with pytest.MonkeyPatch.context() as patch:
        sizes = {"WIDTH": 12, "HEADS": 2, "BLOCKS": 2, "MIDDLE_BLOCK": 1, "GRID": 3}
        for constant, value in sizes.items():
            patch.setattr(vit, constant, value)
        keras.utils.set_random_seed(0)
        model = build_backbone(name)
    random = np.random.default_rng(0)
    for variable in model.weights:
        if variable.path.startswith(("block", "final_norm")):
            variable.assign(variable + random.normal(0, 0.3, variable.shape))
    return model


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def alone(layer, shape):
    x = keras.Input(shape)
    return keras.Model(x, keras.layers.Concatenate()(keras.tree.flatten(layer(x))))


@pytest.mark.parametrize("output", ["pooled", "map"])
def test_each_patch_gets_the_relevance_that_pytorch_gives_it(output):
    model, images = tiny("dinov2-small"), noise(2, 28, 42, 3)
    ours = propagate(model, images, lambda y: y * noise(12), output=output).numpy()
    per_patch = ours.reshape(2, 2, 14, 3, 14, 3).sum((2, 4, 5)).reshape(2, 6)

    def weights(name):
        return {v.name: torch.tensor(v.numpy()).double() for v in model.get_layer(name).weights}

    tokens = model.get_layer("tokens")(model.get_layer("patches")(images)).numpy()
    for x, found in zip(torch.tensor(tokens).double(), per_patch, strict=True):
        x, first = attention_lrp.block(x, weights("block1"), 2, GAMMA)
        x, second = attention_lrp.block(x, weights("block2"), 2, GAMMA)
        x, last = attention_lrp.layer_norm(x, **weights("final_norm"))
        read = (torch.arange(7) == 0) == (output == "pooled")
        expected = first(second(last(x * torch.tensor(noise(12)) * read[:, None])))[1:].sum(1)
        np.testing.assert_allclose(found, expected, atol=1e-3 * expected.abs().max().item())


def test_a_texture_conserves_relevance_and_gives_none_to_silent_units_or_the_rim():
    maps, start = noise(2, 9, 18, 5).clip(0), noise(2, 10)
    relevance = propagate(alone(Texture(), (9, 18, 5)), maps, start).numpy()
    np.testing.assert_allclose(relevance.sum((1, 2, 3)), start.sum(1), rtol=1e-3)
    assert not relevance[maps == 0].any()
    assert not relevance[:, [0, -1]].any() and not relevance[:, :, [0, 1, -2, -1]].any()


def test_patch_statistics_conserve_relevance_and_give_none_to_the_class_token():
    start = noise(2, 12)
    relevance = propagate(alone(PatchStatistics(), (8, 6)), noise(2, 8, 6), start).numpy()
    np.testing.assert_allclose(relevance.sum((1, 2)), start.sum(1), rtol=1e-3)
    assert not relevance[:, 0].any()


def test_universal_explains_inside_a_saved_model(tmp_path):
    model = tiny("universal")
    images = np.stack([noise(28, 28, 3), np.zeros((28, 28, 3), np.float32)])

    def heatmap(images):
        return propagate(model, images, lambda depths: depths, output="depths")

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("heatmap", heatmap, [tf.TensorSpec((None, 28, 28, 3))])
    archive.write_out(str(tmp_path), verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    saved, direct = loaded.heatmap(images).numpy(), heatmap(images).numpy()
    assert np.isfinite(saved).all() and direct[0].any()
    np.testing.assert_allclose(saved[0], direct[0], atol=1e-2 * np.abs(direct[0]).max())
