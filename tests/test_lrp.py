import gc
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from networks import assert_close, pictures, plain_cnn, unsettle

import fewshot_tf
from fewshot_tf import FewShotError
from fewshot_tf.backbones import build_backbone
from fewshot_tf.backbones.graph import flatten
from fewshot_tf.explain import any_model, layer_rules
from fewshot_tf.explain.composites import COMPOSITES, Epsilon
from fewshot_tf.explain.lrp import propagate
from fewshot_tf.explain.plan import make_plan


def itself(output):
    return output


def gradient_times_input(model, images):
    images = tf.constant(images)
    with tf.GradientTape() as tape:
        tape.watch(images)
        output = model(images)
    return images * tape.gradient(output, images)


@pytest.fixture(scope="module")
def resnet():
    keras.utils.set_random_seed(0)
    return build_backbone("resnet10")


def test_epsilon_is_gradient_times_input_through_a_nested_relu_network():
    keras.utils.set_random_seed(0)
    images = keras.Input((8, 8, 3))
    block = keras.Sequential([keras.Input((8, 8, 4)), layers.Conv2D(4, 1), layers.ReLU()])
    x = layers.Conv2D(4, 3, padding="same", activation="relu")(images)
    x = layers.Add()([block(block(x)), x, x])
    x = layers.Concatenate()([x, ops.relu(layers.BatchNormalization()(x)), x])
    x = layers.BatchNormalization()(layers.DepthwiseConv2D(3, 2, depth_multiplier=2)(x))
    left, right, _ = ops.split(ops.transpose(x, (0, 2, 1, 3)), 3, axis=-1)
    x = 2 * (left - right) + ops.mean(left, axis=(1, 2), keepdims=True)
    model = unsettle(keras.Model(images, layers.Dense(3)(layers.GlobalMaxPooling2D()(x))))
    batch = pictures(2, 8)
    found = propagate(model, batch, itself, composite="epsilon")
    assert_close(found, gradient_times_input(model, batch), 1e-3)


@pytest.mark.parametrize("composite", [name for name in COMPOSITES if "paper" not in name])
def test_relevance_is_conserved_without_biases(resnet, composite):
    images = pictures(2, 32)
    found = propagate(resnet, images, itself, output="pooled", composite=composite)
    assert_close(np.sum(found, (1, 2, 3)), np.sum(resnet(images)["pooled"], 1), 5e-3)


def test_the_can_preset_leaves_batch_normalisation_the_share_of_its_shift():
    model = keras.Sequential([keras.Input((2,)), layers.BatchNormalization(epsilon=1.0)])
    model.set_weights(np.float32([[4, 2], [1, 0], [0, 3], [3, 3]]))  # 2x + 1 and x - 3
    found = propagate(model, tf.constant([[-2.0, 1.0]]), tf.ones((1, 2)), composite="paper-can")
    assert_close(found, [[4 / 5, 1 / 4]])


def test_a_gate_takes_no_relevance():
    x = keras.Input((3,))
    model = keras.Model(x, layers.Multiply()([layers.Dense(3, "sigmoid")(x), x]))
    start = tf.constant([[1.0, -2.0, 3.0]])
    assert_close(propagate(model, tf.ones((1, 3)), start), start)


@pytest.mark.parametrize("composite", COMPOSITES)
def test_finite_on_flat_images_and_where_branches_cancel(composite):
    images = keras.Input((6, 6, 3))
    x = layers.Conv2D(2, 3)(images)
    minus = layers.Conv2D(
        2, 1, kernel_initializer=keras.initializers.Constant(-np.eye(2)[None, None])
    )
    model = keras.Model(images, layers.GlobalAveragePooling2D()(layers.Add()([x, minus(x)])))
    batch = np.stack([np.zeros((6, 6, 3)), np.full((6, 6, 3), 0.5), pictures(1, 6)[0]])
    assert not np.any(model(batch))
    assert np.isfinite(propagate(model, batch, tf.ones((3, 2)), composite=composite)).all()


def test_bounds_follow_the_models_own_rescaling():
    inner = plain_cnn()
    outer = keras.Sequential([keras.Input((12, 12, 3)), layers.Rescaling(2 / 255, -1), inner])
    pixels = np.random.default_rng(0).uniform(50, 200, (1, 12, 12, 3))
    expected = fewshot_tf.lrp(inner, pixels * 2 / 255 - 1, 0, "epsilon-gamma-box", bounds=(-1, 1))
    assert_close(fewshot_tf.lrp(outer, pixels, 0, "epsilon-gamma-box", bounds=(0, 255)), expected)


def test_upper_layers_are_whole_blocks_of_resnet10(resnet):
    plan = make_plan(flatten(resnet, "pooled"), "upper-epsilon-plus-flat")
    upper = {
        step.operation.name for step, rule in plan.rules.items() if rule == Epsilon(conserving=True)
    }
    assert upper == {
        f"stage4_block1_{part}" for part in ("a_conv", "b_conv", "shortcut_conv", "add")
    }


def test_exports_with_an_unknown_batch_size(tmp_path):
    model, images = plain_cnn(), pictures(3, 12)
    archive = keras.export.ExportArchive()
    archive.track(model)
    signature = [tf.TensorSpec((None, 12, 12, 3))]
    archive.add_endpoint("explain", lambda x: propagate(model, x, itself), signature)
    archive.write_out(str(tmp_path), verbose=False)
    loaded = tf.saved_model.load(str(tmp_path))
    assert_close(loaded.explain(images), propagate(model, images, itself))


class Mirror(layers.Layer):
    def call(self, x):
        return x[:, :, ::-1]


class Squaring(layers.Dense):
    def call(self, x):
        return super().call(x) ** 2


def test_unknown_layers_are_named_until_they_have_a_rule(monkeypatch):
    inner, images = plain_cnn(), pictures(1, 12)
    model = keras.Sequential([keras.Input((12, 12, 3)), Mirror(name="looking_glass"), inner])
    with pytest.raises(FewShotError, match=r"Mirror 'looking_glass'.*register_rule"):
        fewshot_tf.lrp(model, images)
    monkeypatch.setitem(layer_rules.REGISTERED, Mirror, None)  # so that it is removed afterwards
    fewshot_tf.register_rule(Mirror, lambda layer, x, y, relevance: relevance[:, :, ::-1])
    expected = fewshot_tf.lrp(inner, images[:, :, ::-1])[:, :, ::-1]
    assert_close(fewshot_tf.lrp(model, images), expected)


@pytest.mark.parametrize("layer", [Squaring(3), layers.Softmax(), layers.Lambda(ops.square)])
def test_a_lookalike_gets_no_rule(layer):
    model = keras.Sequential([keras.Input((3,)), layer, layers.Dense(2)])
    with pytest.raises(FewShotError, match=type(layer).__name__):
        fewshot_tf.lrp(model, np.ones(3))


def test_one_call_starts_from_the_logit_of_each_target():
    logits, model, images = plain_cnn(), plain_cnn("softmax"), pictures(any_model.BATCH + 1, 12)
    best = np.argmax(model(images), 1)
    expected = propagate(logits, images, lambda y: y * tf.one_hot(best, 4))
    assert_close(fewshot_tf.lrp(model, images), expected)
    assert_close(fewshot_tf.lrp(model, images, best), expected)
    assert_close(fewshot_tf.lrp(model, images[3], best[3]), expected[3])
    assert not np.allclose(fewshot_tf.lrp(model, images[3], (best[3] + 1) % 4), expected[3])


def test_a_sigmoid_unit_is_two_classes():
    model = keras.Sequential([keras.Input((2,)), layers.Dense(1, "sigmoid", use_bias=False)])
    model.set_weights([np.float32([[1], [-3]])])
    assert_close(fewshot_tf.lrp(model, np.ones(2), 1), [1, -3])
    assert_close(fewshot_tf.lrp(model, np.ones(2)), [-1, 3])


def test_a_second_call_is_warm_sees_new_weights_and_keeps_no_model_alive():
    model, images = plain_cnn("softmax"), pictures(2, 12)
    before = fewshot_tf.lrp(model, images, 0)
    after = fewshot_tf.lrp(unsettle(model, 1), images, 0)
    (explainer,) = any_model._explainers[model].values()
    assert explainer.compiled.experimental_get_tracing_count() == 1
    assert not np.allclose(before, after)
    reference = weakref.ref(model)
    del model, explainer
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": 4}, "class from 0 to 3"),
        ({"target": -1}, "class from 0 to 3"),
        ({"target": "cat"}, "class from 0 to 3"),
        ({"target": [0, 1, 2]}, "each of the 2 images"),
        ({"images": pictures(1, 13)}, r"\(12, 12, 3\)"),
        ({"images": np.full((12, 12, 3), np.nan)}, "NaN"),
        ({"composite": "papr"}, "did you mean 'paper'"),
    ],
)
def test_bad_input_is_explained(options, message):
    with pytest.raises(FewShotError, match=message):
        fewshot_tf.lrp(plain_cnn(), **{"images": pictures(2, 12), **options})


@pytest.mark.parametrize(
    "name", ["VGG16", "ResNet50", "DenseNet121", "MobileNetV2", "EfficientNetB0"]
)
def test_keras_applications(name):
    keras.utils.set_random_seed(0)
    options = {"weights": None, "input_shape": (32, 32, 3), "classes": 5}
    model = getattr(keras.applications, name)(**options)
    images = np.stack([128 + 50 * pictures(1, 32)[0], np.full((32, 32, 3), 128.0)])
    found = fewshot_tf.lrp(model, images)
    assert found.shape == images.shape and np.isfinite(found).all() and np.any(found[0])


def test_the_default_composite_loses_nothing_to_biases_and_leaves_no_lattice():
    keras.utils.set_random_seed(0)
    backbone = unsettle(build_backbone("resnet10"))
    backbone.get_layer("stage4_block1_b_bn").beta.assign(np.full(512, 50.0))
    images = np.ones((1, 160, 160, 3), "float32")
    maps = propagate(backbone, images, lambda y: y, output="pooled").numpy()[0].sum(-1)
    assert maps.sum() == pytest.approx(np.sum(backbone(images)["pooled"]), rel=1e-3)
    middle = maps[48:112, 48:112]
    phases = middle.reshape(32, 2, 32, 2).sum((0, 2))
    assert np.ptp(phases) < 0.02 * phases.mean()  # unsmoothed, they are as 9, 12 and 16
