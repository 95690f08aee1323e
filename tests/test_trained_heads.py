"""RelationNet, GNN and CAN at test time, and their backbones."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from oracles import guided_torch
from small_learners import WAYS, assert_close, small_head, to_torch, torch_weights

from fewshot_tf import FewShotError
from fewshot_tf.backbones import build_backbone, feature_shape
from fewshot_tf.heads import chunks

NAMES = ["relationnet", "gnn", "can"]
LABELS = tf.one_hot([[2, 0, 1, 0, 2, 0]], WAYS)  # uneven, and in no order
TARGET = tf.constant([[0, 1, 2, 2, 1, 0]])


def features(head, count, seed):
    values = np.random.default_rng(seed).normal(0.5, 1, (1, count, *head.feature_shape))
    return tf.constant(values.clip(0), tf.float32)


def channels_first(tensor):
    return to_torch(tensor[0]).movedim(-1, 1)


def oracle(name, head, support, labels, queries):
    paper = head.uses_other_queries
    net = guided_torch.HEADS[name](torch_weights(head), batch=paper, paper=paper)
    scores, _, kept = net.forward(channels_first(support), to_torch(labels[0]), queries)
    return net, scores, kept


@pytest.mark.parametrize(
    ("name", "parameters", "shape", "pooled"),
    [
        ("resnet12", 8_037_696, (6, 6, 512), 512),
        ("conv4", 113_088, (5, 5, 64), 1600),
        ("conv4-relation", 113_088, (19, 19, 64), 19 * 19 * 64),
    ],
)
def test_backbones_are_the_papers(name, parameters, shape, pooled):
    backbone = build_backbone(name)
    assert sum(np.prod(variable.shape) for variable in backbone.trainable_weights) == parameters
    assert feature_shape(backbone, "map", 84) == shape
    assert feature_shape(backbone, "pooled", 84) == (pooled,)


def test_too_small_an_image_is_refused():
    with pytest.raises(FewShotError, match="15 px: use a larger --image-size"):
        feature_shape(build_backbone("conv4"), "pooled", 15)


@pytest.mark.parametrize("name", NAMES)
def test_scores_and_relevance_match_pytorch(name):
    head = small_head(name)
    support, queries = features(head, 6, 0), features(head, 6, 1)
    given, target = channels_first(queries).requires_grad_(), to_torch(TARGET[0]).long()
    net, scores, kept = oracle(name, head, support, LABELS, given)
    state = head.adapt(support, LABELS)
    assert_close(head.score(state, queries)[0], scores, 1e-4)
    published = head.paper_relevance(state, queries, TARGET).query[0]
    assert_close(published, net.query_picture(kept, target).movedim(1, -1), floor=0)

    margins = scores[torch.arange(6), target] - scores.mean(1)
    relevance = head.relevance(state, queries, TARGET)
    assert_close(np.reshape(relevance.query, (6, -1)).sum(1), margins)
    if name == "can":
        assert_close(np.reshape(relevance.support, (6, -1)).sum(1), margins)
        attention = (net.on_query, net.on_prototype)
        for ours, theirs in zip(head.attention(state, queries), attention, strict=True):
            assert_close(ours[0], theirs, 1e-4)
    else:
        linear = (given * torch.autograd.grad(margins.sum(), given)[0]).flatten(1)
        sizes = torch.nn.functional.normalize(given.flatten(1).abs(), p=1)
        expected = (linear + (margins - linear.sum(1))[:, None] * sizes).view(given.shape)
        assert_close(relevance.query[0], expected.movedim(1, -1), floor=0)
        # A feature that no support image of the class has cannot be shown on one.
        shown = np.einsum("sn,s...->n...", LABELS[0], np.abs(support[0]))[TARGET[0]] > 0
        assert_close(np.sum(relevance.support[0], 1), relevance.query[0] * shown)
    involved = np.abs(np.reshape(relevance.support, (6, 6, -1))).sum(-1) > 0
    np.testing.assert_array_equal(involved, np.argmax(LABELS, -1) == TARGET.numpy().T)


@pytest.mark.parametrize("name", NAMES)
def test_a_query_is_independent_of_other_queries_episodes_padding_and_chunks(name, monkeypatch):
    head = small_head(name)
    support, queries = features(head, 6, 0), features(head, 5, 1)
    alone = head.adapt(support, LABELS)
    scores = head.score(alone, queries[:, -1:])
    relevance = head.relevance(alone, queries[:, -1:], TARGET[:, 4:5])

    supports = tf.concat([features(head, 8, 2), tf.concat([features(head, 2, 3), support], 1)], 0)
    state = head.adapt(supports, tf.repeat(tf.pad(LABELS, [[0, 0], [2, 0], [0, 0]]), 2, 0))
    monkeypatch.setattr(chunks, "VALUES_AT_ONCE", 4 * int(head.cost(state)))  # two queries

    @tf.function(input_signature=[tf.TensorSpec((2, None, *head.feature_shape))], autograph=False)
    def answer(queries):
        target = tf.repeat(TARGET[:, : tf.shape(queries)[1]], 2, 0)
        return head.score(state, queries), head.relevance(state, queries, target)

    both = tf.concat([features(head, 5, 4), queries], 0)
    among, explained = answer(both)
    assert_close(among[1:, -1:], scores, 1e-5)
    assert_close(explained.query[1:, -1:], relevance.query)
    assert_close(explained.support[1:, -1:, 2:], relevance.support)
    assert not np.any(explained.support[:, :, :2])
    assert answer(both[:, :0])[0].shape == (2, 0, WAYS)


@pytest.mark.parametrize("name", ["relationnet", "gnn"])
def test_the_paper_protocol_uses_the_batch_and_ignores_padding(name):
    head = small_head(name, protocol="paper")
    support, queries, before = features(head, 6, 0), features(head, 6, 1), head.get_weights()
    padded = tf.concat([support, features(head, 1, 2)], 1)
    state = head.adapt(padded, tf.pad(LABELS, [[0, 0], [0, 1], [0, 0]]))
    expected = oracle(name, head, support, LABELS, channels_first(queries))[1]
    assert head.uses_other_queries
    assert_close(head.score(state, queries)[0], expected, 1e-4)
    assert all(map(np.array_equal, before, head.get_weights()))
    with pytest.raises(FewShotError, match="other queries"):
        head.relevance(state, queries, TARGET)


@pytest.mark.parametrize("name", NAMES)
def test_a_class_without_support_and_a_blank_query(name):
    head = small_head(name)
    state = head.adapt(features(head, 2, 0), tf.one_hot([[0, 2]], WAYS))
    queries = features(head, 2, 1) * np.reshape([0, 1], (2, *[1] * len(head.feature_shape)))
    probabilities = head.probabilities(head.score(state, queries)).numpy()
    assert not probabilities[..., 1].any()
    assert_close(probabilities.sum(-1), [[1, 1]])
    for explain in (head.relevance, head.paper_relevance):
        assert all(np.isfinite(part).all() for part in explain(state, queries, TARGET[:, 2:4]))


def test_a_gnn_refuses_other_ways():
    with pytest.raises(FewShotError, match="tied to 3 classes, not 4"):
        small_head("gnn").require_ways(4)


@pytest.mark.parametrize(("name", "accumulate"), [("relationnet", False), ("can", True)])
def test_transductive_inference_matches_a_plain_loop(name, accumulate):
    head = small_head(name, accumulate=accumulate)
    support, queries = features(head, 6, 0), features(head, 15, 1)
    known, labels = support, LABELS
    scores = first = oracle(name, head, known, labels, channels_first(queries))[1]
    for count in (7, 14):
        top = scores.max(1)
        chosen = top.values.argsort(descending=True)[:count]
        known, labels = (known, labels) if accumulate else (support, LABELS)
        known = tf.concat([known, tf.gather(queries, chosen.numpy(), axis=1)], 1)
        labels = tf.concat([labels, tf.one_hot(top.indices[chosen].numpy(), WAYS)[None]], 1)
        scores = oracle(name, head, known, labels, channels_first(queries))[1]
    assert (scores - first).abs().max() > 1e-3
    assert_close(head.transductive_scores(support, LABELS, queries)[0], scores, 1e-4)
