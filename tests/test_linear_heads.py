import numpy as np
import pytest
import tensorflow as tf
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import NearestCentroid

from fewshot_tf.evaluation.episodic import episode_probabilities
from fewshot_tf.evaluation.review import held_out_probabilities
from fewshot_tf.heads.logreg import LogReg
from fewshot_tf.heads.proto import Proto


def task(seed, shots, width=40, scale=1.0, queries=12):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(len(shots), width))
    labels = rng.permutation(np.repeat(np.arange(len(shots)), shots))
    asked = np.repeat(np.arange(len(shots)), queries)
    support, queries = (
        (scale * np.abs(centres[y] + 1.5 * rng.normal(size=(len(y), width)))).astype("float32")
        for y in (labels, asked)
    )
    return support, labels, queries


def probabilities(head, support, labels, queries, ways=None):
    state = head.adapt(
        tf.constant(support[None]), tf.one_hot(labels[None], ways or labels.max() + 1)
    )
    return head.probabilities(head.score(state, tf.constant(queries[None])))[0].numpy()


def liblinear():
    return OneVsRestClassifier(LogisticRegression(solver="liblinear", tol=1e-9, max_iter=1000))


@pytest.mark.parametrize("seed", range(6))
def test_logreg_equals_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    shots = rng.integers(1, 15, rng.integers(3, 9))
    support, labels, queries = task(seed, shots, rng.choice([4, 40, 512]), 10.0 ** (seed - 2))
    for head, reference in (
        (LogReg(), liblinear()),
        (LogReg(multinomial=True), LogisticRegression(solver="newton-cg", tol=1e-10)),
    ):
        reference.fit(np.sqrt(support, dtype=float), labels)
        expected = reference.predict_proba(np.sqrt(queries, dtype=float))
        np.testing.assert_allclose(
            probabilities(head, support, labels, queries), expected, atol=3e-3
        )


def test_logreg_equals_scikit_learn_with_many_classes_and_few_features():
    support, labels, queries = task(0, [5] * 60, width=24, scale=20, queries=1)
    expected = liblinear().fit(np.sqrt(support), labels).predict_proba(np.sqrt(queries))
    found = probabilities(LogReg(), support, labels, queries)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(("images", "folds"), [(120, 50), (1200, 20), (6000, 5)])
def test_larger_support_sets_are_reviewed_in_fewer_folds(images, folds):
    support, labels, _ = task(0, [images // 3] * 3, scale=0.3)
    found, method = held_out_probabilities(Proto(), support, labels, 3)
    split = PredefinedSplit(np.arange(images) % folds)
    assert method == f"{folds}-fold cross-validation"
    assert (
        found.argmax(1) == cross_val_predict(NearestCentroid(), support, labels, cv=split)
    ).all()


def test_a_users_head_may_branch_on_a_tensor_as_it_adapts():
    class Clipped(Proto):
        def adapt(self, support, labels, training=False):
            if tf.reduce_max(support) > 1:
                support = tf.minimum(support, 1)
            return super().adapt(support, labels)

    features, labels, _ = task(0, [4, 4], scale=0.5)
    found = episode_probabilities(Clipped(), features, np.arange(8).reshape(1, 2, 4), 1)
    expected = probabilities(Proto(), features[::4].clip(0, 1), np.arange(2), features[1:4])
    np.testing.assert_allclose(found[0, :3], expected, atol=1e-5)
    held_out, _ = held_out_probabilities(Clipped(), features, labels, 2)
    expected = probabilities(Proto(), features[1:].clip(0, 1), labels[1:], features[:1])
    np.testing.assert_allclose(held_out[:1], expected, atol=1e-5)


def test_proto_is_the_nearest_centroid_by_squared_distance():
    support, labels, queries = task(0, [1, 4, 7], scale=0.3)
    centroids = NearestCentroid().fit(support, labels).centroids_
    weights = np.exp(-((queries[:, None] - centroids) ** 2).sum(-1))
    found = probabilities(Proto(), support, labels, queries)
    np.testing.assert_allclose(found, weights / weights.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("head", [Proto(), LogReg(), LogReg(multinomial=True)])
def test_padding_absent_classes_and_other_episodes_change_nothing(head):
    support, labels, queries = task(1, [2, 5, 3])
    alone = probabilities(head, support, labels, queries)
    other, other_labels, _ = task(2, [3, 3, 3, 3], scale=300)
    padded = np.concatenate([support, other[:2]])
    both = tf.one_hot([[*labels, -1, -1], other_labels], 4)
    state = head.adapt(tf.stack([padded, other]), both)
    together = head.probabilities(head.score(state, tf.stack([queries, queries])))[0]
    np.testing.assert_allclose(together, np.pad(alone, ((0, 0), (0, 1))), atol=1e-5)


@pytest.mark.parametrize("fill", [0.0, 1.0])
def test_identical_features_give_finite_even_odds(fill):
    same = np.full((4, 8), fill, "float32")
    found = probabilities(LogReg(), same, np.array([0, 0, 1, 1]), same)
    np.testing.assert_allclose(found, 0.5, atol=1e-5)


@pytest.mark.parametrize("shots", [1, 5])
def test_transductive_refinement_equals_a_scikit_learn_loop(shots):
    support, labels, queries = task(3, [shots] * 4, queries=15)
    x, q = np.sqrt(support, dtype=float), np.sqrt(queries, dtype=float)
    first = expected = liblinear().fit(x, labels).predict_proba(q)
    for _ in range(7):
        groups = []
        for label in range(4):
            voted = np.flatnonzero(expected.argmax(1) == label)
            best = voted[np.argsort(-expected[voted, label])[:10]]
            group = np.concatenate([x[labels == label], q[best]])
            groups.append(group.mean(0, keepdims=True) if shots == 1 else group)
        y = np.repeat(np.arange(4), [len(group) for group in groups])
        expected = liblinear().fit(np.concatenate(groups), y).predict_proba(q)
    head = LogReg()
    refine = tf.function(head.transductive_scores)
    scores = refine(support[None], tf.one_hot(labels[None], 4), queries[None])
    assert np.abs(expected - first).max() > 0.05
    np.testing.assert_allclose(head.probabilities(scores)[0], expected, atol=1e-3)


def test_relevance_is_the_centred_score_and_the_support_shares_all_of_it():
    support, labels, queries = task(4, [2, 3, 4])
    head = Proto()
    state = head.adapt(tf.constant(support[None]), tf.one_hot(labels[None], 3))
    found = head.relevance(state, tf.constant(queries[None, :1]), tf.constant([[1]]))
    means = np.stack([support[labels == label].mean(0) for label in range(3)])
    expected = 2 * (means[1] - means.mean(0)) * queries[0]
    np.testing.assert_allclose(found.query[0, 0], expected, atol=1e-4)
    shares = found.support[0, 0].numpy()
    np.testing.assert_allclose(shares[labels == 1].sum(0), expected, atol=1e-4)
    assert not shares[labels != 1].any()
