import keras
import numpy as np
import pytest
import tensorflow as tf
from oracles import auto_head
from scipy.special import softmax
from sklearn.calibration import calibration_curve

from fewshot_tf.backbones import build_backbone
from fewshot_tf.evaluation.calibration import expected_calibration_error
from fewshot_tf.heads import build_head
from fewshot_tf.heads.auto import Auto
from fewshot_tf.heads.depth_weights import PRIORS

WIDTHS = {"class_token": 24, "patch_mean": 16, "coarse_texture": 40}
D = sum(WIDTHS.values())
HEAD = Auto(list(WIDTHS.items()))


@tf.function(input_signature=[tf.TensorSpec((None, None, n)) for n in (D, None, D)])
def _traced(support, labels, queries):
    state = HEAD.adapt(support, labels)
    scores = HEAD.score(state, queries)
    first = queries[:, :2]
    query, shares = HEAD.relevance(state, first, tf.argmax(scores[:, :2], 2, tf.int32))
    return {
        "scores": scores,
        "probabilities": HEAD.probabilities(scores),
        "held_out": HEAD.leave_one_out(support, labels),
        "unfamiliarity": HEAD.unfamiliarity(state, queries),
        "query_relevance": query,
        "support_relevance": shares,
        "sharpness": state["sharpness"],
    }


def run(support, labels, queries, classes=None):
    """Through one trace with every size unknown. Label -1 is padding."""
    one_hot = tf.one_hot(np.broadcast_to(labels, support.shape[:2]), classes or max(labels) + 1)
    return {k: v.numpy() for k, v in _traced(support, one_hot, queries).items()}


def episodes(shots, count=1, signal=0.6, queries=4, seed=0):
    """Gaussian classes, in which a few strong directions are nuisance."""
    random = np.random.default_rng(seed)
    means = 1 + signal * random.normal(size=(count, len(shots), D))
    nuisance = 0.4 * random.normal(size=(count, 3, D))
    labels = random.permutation(np.arange(len(shots)).repeat(shots))
    truth = np.arange(len(shots)).repeat(queries)

    def draw(which):
        noise = random.normal(size=(count, len(which), D + 3))
        return (means[:, which] + noise[..., 3:] + noise[..., :3] @ nuisance).astype(np.float32)

    return draw(labels), labels, draw(truth), truth


@pytest.mark.parametrize("shots", [(1, 1, 1), (5, 5), (1, 2, 7, 4), (40, 50, 30)])
def test_answers_and_leave_one_out_equal_explicit_refits(shots):
    support, labels, queries, _ = episodes(shots)
    ours = run(support, labels, queries)
    priors = [PRIORS[kind] for kind in WIDTHS]
    expected = auto_head.closeness(support[0], labels, queries[0], list(WIDTHS.values()), priors)
    for name, closeness in zip(("probabilities", "held_out"), expected, strict=True):
        probabilities = softmax(ours["sharpness"].item() * closeness, 1)
        np.testing.assert_allclose(ours[name][0], probabilities, atol=1e-3)


def test_padding_absent_classes_other_episodes_and_other_queries_change_nothing():
    support, labels, queries, _ = episodes((1, 3, 5), count=2)
    plain = run(support[:1], labels, queries[:1, :3])
    padded = np.concatenate([support, 50 * queries[:, :4]], 1)
    wide = run(padded, [*labels, -1, -1, -1, -1], queries, classes=5)
    for name, value in plain.items():
        corner = tuple(slice(size) for size in value.shape)
        np.testing.assert_allclose(wide[name][corner], value, atol=1e-3, err_msg=name)
    assert not wide["probabilities"][..., 3:].any() and not wide["held_out"][:, :9, 3:].any()
    assert not wide["support_relevance"][:, :, 9:].any()


@pytest.mark.parametrize("case", ["zeros", "identical", "copies", "one image"])
def test_degenerate_support_sets_give_finite_answers(case):
    support, labels, queries, _ = episodes((3, 3))
    support, labels = {
        "zeros": (0 * support, labels),
        "identical": (support[:, [0] * 6], labels),
        "copies": (support[:, labels], labels),
        "one image": (support[:, :1], [0]),
    }[case]
    ours = run(support, labels, np.concatenate([0 * queries, queries], 1))
    assert all(np.isfinite(value).all() for value in ours.values())
    if case in ("zeros", "identical"):
        np.testing.assert_allclose(ours["probabilities"], 0.5, atol=0.05)


def test_copies_do_not_pass_for_evidence():
    support, labels, queries, _ = episodes((1, 1, 1), count=50)
    once, copied = (run(support.repeat(n, 1), labels.repeat(n), queries) for n in (1, 4))
    top = [each["probabilities"].max(2).mean() for each in (once, copied)]
    assert top[1] == pytest.approx(top[0], abs=0.02)
    assert (copied["unfamiliarity"] > 0.5).mean() < 0.1


def test_a_summary_counts_more_where_it_separates_the_classes():
    support, labels, _, _ = episodes((5,) * 5, signal=1)
    shuffled = support[:, np.random.default_rng(0).permutation(25)]
    first = np.arange(D) < WIDTHS["class_token"]
    useful, useless = (
        HEAD.adapt(np.where(which, support, shuffled), tf.one_hot([labels], 5))["scale"][0, 0]
        for which in (first, ~first)
    )
    assert useful[0] > 2 * useless[0] and useless[-1] > 2 * useful[-1]


def test_a_class_with_few_images_is_not_crowded_out():
    support, labels, queries, _ = episodes((1, 15), count=200, signal=0.4)
    assert 0.35 < (run(support, labels, queries)["scores"].argmax(2) == 0).mean() < 0.65


@pytest.mark.parametrize("signal", [0.25, 0.4, 0.8])
def test_probabilities_are_calibrated_and_few_members_are_unfamiliar(signal):
    support, labels, queries, truth = episodes((5,) * 8, count=100, signal=signal)
    ours = run(support, labels, queries)
    assert expected_calibration_error(ours["probabilities"], truth) < 0.06
    assert (ours["unfamiliarity"] > 0.5).mean() < 0.1
    assert (run(support, labels, -queries)["unfamiliarity"] > 0.5).mean() > 0.95


def test_relevance_adds_up_to_the_lead_and_credits_the_own_class():
    support, labels, queries, _ = episodes((4, 4, 4), signal=1.5)
    queries[..., 5] = 0
    ours = run(support, labels, queries)

    def lead(scores):
        return scores[..., 0] - scores.mean(-1)

    expected = lead(ours["scores"][0, :2]) - lead(run(support, labels, support)["scores"]).mean()
    by_image = ours["support_relevance"][0].sum(2)
    np.testing.assert_allclose(ours["query_relevance"][0].sum(1), expected, rtol=1e-3)
    np.testing.assert_allclose(by_image.sum(1), expected, rtol=1e-3)
    assert (expected > 0).all() and (labels[by_image.argmax(1)] == 0).all()
    assert not ours["query_relevance"][..., 5].any()


def test_a_hundred_classes_of_twenty():
    support, labels, queries, truth = episodes((20,) * 100, signal=1, queries=1)
    ours = run(support, labels, queries)
    assert (ours["scores"].argmax(2) == truth).mean() > 0.98
    assert (ours["held_out"].argmax(2) == labels).mean() > 0.98


def test_it_reads_resnet10_and_survives_serialisation():
    backbone = build_backbone("resnet10")
    head = build_head("auto", backbone, 32)
    images = np.random.default_rng(0).normal(size=(3, 32, 32, 3)).astype(np.float32)
    images[0] = 0
    features = backbone(images)["depths"][None]
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(head))
    scores = copy.score(copy.adapt(features, tf.eye(3)[None]), features)
    assert scores.numpy().argmax(2).tolist() == [[0, 1, 2]]


def test_calibration_error_agrees_with_scikit_learns_curve():
    random = np.random.default_rng(0)
    probabilities, truth = random.dirichlet([0.5] * 4, 500), random.integers(4, size=500)
    top = probabilities.max(1)
    accuracy, confidence = calibration_curve(probabilities.argmax(1) == truth, top, n_bins=15)
    counts = np.histogram(top, 15, (0, 1))[0]
    expected = np.average(np.abs(accuracy - confidence), weights=counts[counts > 0])
    assert expected_calibration_error(probabilities, truth) == pytest.approx(expected)
