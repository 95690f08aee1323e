import warnings
from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from markers import SIZE, marked, marker_classifier, marker_model, reddened, save_sideways
from matplotlib.figure import Figure
from networks import unsettle
from scipy.stats import spearmanr
from shapes import stripes

from fewshot_tf import Classifier, FewShotError
from fewshot_tf.backbones import BACKBONES, build_backbone
from fewshot_tf.backbones.graph import flatten
from fewshot_tf.data.preprocessing import Preprocessing
from fewshot_tf.evaluation import faithfulness
from fewshot_tf.explain import lettering
from fewshot_tf.explain.cam import activation_map, class_activation
from fewshot_tf.explain.figure import draw
from fewshot_tf.explain.heatmaps import heatmaps
from fewshot_tf.explain.overlay import overlay, scaled
from fewshot_tf.heads import build_head
from fewshot_tf.models import Model


@pytest.fixture(scope="module")
def marks():
    return marker_classifier()


def striped_classifier(head, classes=3, shots=3, name="conv4", **options):
    keras.utils.set_random_seed(0)
    backbone = unsettle(build_backbone(name))
    trained = build_head(head, backbone, 64, **options)
    model = Model("m", name, backbone, Preprocessing(64), head, trained)
    pictures = [stripes(kind, seed) for kind in range(classes) for seed in range(shots)]
    return Classifier.fit(pictures, np.repeat(range(classes), shots), model=model, cache=False)


def pixels_of(classifier, *pictures):
    return np.stack([classifier.embedder.resize(np.asarray(picture)) for picture in pictures])


def test_one_outlier_does_not_wash_a_map_out():
    relevance = np.random.default_rng(0).normal(size=(32, 32)).astype("float32")
    spiked = relevance.copy()
    spiked[3, 3] = 1e9
    change = np.abs(scaled(spiked) - scaled(relevance))
    assert np.sort(change.ravel())[-2] < 0.03
    np.testing.assert_allclose(scaled(relevance * 1e-20), scaled(relevance), atol=1e-6)


@pytest.mark.parametrize("level", [0, 255])
def test_only_relevance_has_colour_over_any_picture(level):
    picture = np.full((8, 8, 3), (level, 0, level), np.uint8)
    for nothing in (0.0, np.nan):
        assert np.ptp(overlay(picture, tf.fill((4, 4), nothing)), axis=-1).max() == 0
    signed = overlay(np.full_like(picture, level), tf.constant([[1.0, -1.0]])).numpy().astype(int)
    red_over_blue = signed[..., 0] - signed[..., 2]
    assert red_over_blue[:, 0].min() > 150 and red_over_blue[:, -1].max() < -150


@pytest.mark.parametrize(
    ("shape", "expected"), [((2000, 1000), (512, 256)), ((1, 3000), (1, 512)), ((4, 8), (8, 16))]
)
def test_overlays_keep_proportions_within_bounds(shape, expected):
    assert overlay(np.zeros((*shape, 3), np.uint8), tf.ones((16, 16))).shape == (*expected, 3)


@pytest.mark.parametrize("method", ["lrp", "cam"])
def test_the_overlay_finds_a_corner_mark_in_a_turned_photograph(marks, tmp_path, method):
    save_sideways(marked("green", (240, 120), (180, 0, 240, 30)), tmp_path / "photo.jpg")
    explanation = marks.explain(tmp_path / "photo.jpg", method=method)
    assert explanation.prediction == marks.predict(tmp_path / "photo.jpg")[0]
    assert explanation.prediction.label == "green"
    drawn = explanation.classes[0].heatmap.overlay()
    assert drawn.shape[1] == 2 * drawn.shape[0]
    np.testing.assert_allclose(reddened(drawn), [0, 0.75, 0.25, 1], atol=0.05)
    example = explanation.classes[0].examples[0].heatmap.overlay()
    np.testing.assert_allclose(reddened(example)[:3], np.array([20, 20, 32]) / 48, atol=0.05)
    assert explanation.classes[1].heatmap.relevance.sum() < 0  # the mark speaks against the others


def test_one_graph_explains_any_batch_as_the_explainer_does(marks):
    pictures = [marked("red"), marked("blue"), marked("blue")]
    specs = [tf.TensorSpec((None, SIZE, SIZE, 3), tf.uint8), tf.TensorSpec((None,), tf.int32)]
    graph = tf.function(lambda *given: heatmaps(marks, *given), specs)
    result = graph(pixels_of(marks, *pictures), [-1, -1, 1])
    assert result["target"].numpy().tolist() == [2, 0, 1]
    for picture, name, found in zip(
        pictures, [None, None, "green"], result["relevance"], strict=True
    ):
        np.testing.assert_allclose(marks.explain(picture, name).relevance, found, atol=1e-5)
    prototypes = marks.features.reshape(3, 3, 3).mean(1)
    query = marks.embedder.features(pixels_of(marks, pictures[0]))[0]
    evidence = 2 * (prototypes[2] - prototypes.mean(0)) @ query.numpy()
    assert result["relevance"][0].numpy().sum() == pytest.approx(evidence, rel=1e-3)


def test_cam_is_the_last_map_weighted_by_the_centred_prototype():
    classifier = striped_classifier("proto", name="resnet10")
    pixels = pixels_of(classifier, stripes(1, 9))
    maps = classifier.model.backbone(classifier.model.preprocessing.normalise(pixels))["map"]
    prototypes = classifier.features.reshape(3, 3, -1).mean(1)
    expected = maps.numpy() @ (2 * (prototypes[1] - prototypes.mean(0)))[:, None]
    expected = tf.image.resize(expected, (64, 64))[..., 0]
    found = class_activation(classifier, pixels, tf.constant([1]))
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_cam_refuses_tokens():
    layers = keras.layers
    stack = [layers.Conv2D(4, 2, 2), layers.Reshape((4, 4)), layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.Input((4, 4, 3)), *stack])
    with pytest.raises(FewShotError, match="use --method lrp"):
        activation_map(flatten(model), tf.ones((1, 4, 4, 3)), tf.reduce_sum)


def test_shares_are_what_refitting_without_each_example_loses():
    classifier = striped_classifier("proto", shots=4)
    query = classifier.embedder.features(pixels_of(classifier, stripes(1, 2)))[0].numpy()
    groups = list(classifier.features.reshape(3, 4, -1).astype(float))

    def lead(members):
        scores = [-np.square(g.mean(0) - query).sum() for g in (groups[0], members, groups[2])]
        return scores[1] - np.mean(scores)

    falls = np.array([lead(groups[1]) - lead(np.delete(groups[1], i, 0)) for i in range(4)]).clip(0)
    examples = classifier.explain(stripes(1, 2), method="cam").classes[0].examples
    assert examples[0].name == "image 6"  # the query itself
    expected = np.sort(falls / falls.sum())[::-1][:3]
    np.testing.assert_allclose([example.share for example in examples], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("head", "options"), [("relationnet", {}), ("gnn", {"ways": 6}), ("can", {})]
)
def test_trained_heads_have_maps_of_the_query_and_the_support(head, options):
    classifier = striped_classifier(head, options.get("ways", 2), 2, **options)
    for method in ("lrp", "cam"):
        first, second = classifier.explain(stripes(0, 9), method=method).classes[:2]
        for heatmap in (first.heatmap, second.heatmap, first.examples[0].heatmap):
            assert np.isfinite(heatmap.relevance).all() and heatmap.relevance.any()
        assert not np.allclose(first.heatmap.relevance, second.heatmap.relevance, atol=0)
        assert len(first.attention) == (2 if head == "can" else 0)
    if head == "can":
        attention = classifier.explain(stripes(0, 9), method="attention").relevance
        np.testing.assert_array_equal(attention, first.attention[0].relevance)
        assert attention.mean() == pytest.approx(1 / 16, rel=1e-3)  # a softmax over 4 × 4
    else:
        with pytest.raises(FewShotError, match="no attention maps"):
            classifier.explain(stripes(0, 9), method="attention")


def test_any_class_name_is_drawn_as_text_without_warnings(marks, caplog):
    explanation = marks.explain(marked("red"))
    long = "w" * 150
    names = ["$\\frac{a$", "<b>猫</b>", "<b>犬</b>", "\U000f0001", "\U000f0002", "a\nb", "قطة"]

    def title(name, others):
        labels = dict.fromkeys(sorted([name, *others]), 0.5)
        prediction = replace(explanation.prediction, label=name, probabilities=labels)
        classes = (replace(explanation.classes[0], label=name, examples=()),)
        return draw(replace(explanation, prediction=prediction, classes=classes)).tobytes()

    names += [f"{long}1{long}", f"{long}2{long}"]
    with warnings.catch_warnings(action="error"):
        assert len({title(name, names) for name in names}) == len(names)
    assert not caplog.records


def test_long_text_is_cut_to_its_room():
    figure = Figure()
    lettering.write(figure, (0, 20), "a" + "m" * 5000 + "z", 200, size=14, colour="black")
    (text,) = figure.texts
    assert 150 < text.get_window_extent().width <= 200
    assert text.get_text().startswith("am") and text.get_text().endswith("mz")


def test_deletion_tells_a_right_map_from_a_wrong_one(marks):
    pixels = pixels_of(marks, marked("red"), marked("blue", box=(36, 0, 48, 12)))
    targets = np.array([2, 0])
    for name in ("lrp", "cam", "gradient"):
        maps = faithfulness.method(marks, name)(pixels, targets)
        most = faithfulness.deletion_curves(marks, pixels, targets, maps, (0, 0.15))
        least = faithfulness.deletion_curves(marks, pixels, targets, -maps, (0, 0.15))
        np.testing.assert_allclose(most, [[least[0, 0], 1 / 3]] * 2, atol=0.02)
        assert least.min() > 0.9
    lrp = faithfulness.method(marks, "lrp")
    assert (faithfulness.similarity_across_classes(marks, lrp, pixels) < -0.9).all()


def test_similarity_is_spearmans_correlation():
    a, b = np.random.default_rng(0).normal(size=(2, 1, 12, 12))
    found = faithfulness.similarity(*(m.repeat(2, 1).repeat(2, 2) for m in (a, a + b)))
    assert found[0] == pytest.approx(spearmanr(a.ravel(), (a + b).ravel())[0])
    assert faithfulness.similarity(a, 0 * a)[0] == 0


def test_randomising_leaves_the_classifier_as_it_was(marks, monkeypatch):
    def untrained():
        backbone = marker_model().backbone
        backbone.weights[0].assign(np.random.default_rng(0).normal(size=(1, 1, 3, 3)))
        return backbone

    monkeypatch.setitem(BACKBONES, "markers", untrained)
    digest = marks.model.backbone_digest()
    other = faithfulness.with_random_weights(marks)
    assert marks.model.backbone_digest() == digest != other.model.backbone_digest()
    assert other.classes == marks.classes and not np.allclose(other.features, marks.features)
