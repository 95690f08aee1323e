"""Explanation-guided training, against an independent version in PyTorch."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from oracles import guided_torch
from small_learners import (
    assert_close,
    assert_gradients,
    short_name,
    small_batch,
    small_learner,
    to_torch,
    torch_features,
    torch_weights,
)

from fewshot_tf import FewShotError
from fewshot_tf.heads.trained import emphasis
from fewshot_tf.training.episodic import Episodic
from fewshot_tf.training.guided import Guided
from fewshot_tf.training.learners import check_learner, learner_class
from fewshot_tf.training.optimizers import Adam
from fewshot_tf.zoo import resolve_recipe

PAPER = {"protocol": "paper"}


@pytest.mark.parametrize(
    ("name", "head", "side", "shots", "lrp"),
    [
        ("relationnet", {}, 7, 2, True),
        ("relationnet", PAPER, 7, 1, True),
        ("relationnet", {}, 1, 2, True),
        ("relationnet", {}, 2, 2, True),
        ("relationnet", {}, 15, 2, True),
        ("relationnet", {}, 4, 2, False),
        ("gnn", {}, 2, 2, True),
        ("gnn", PAPER, 2, 1, True),
        ("can", {}, 4, 2, True),
        ("can", {}, 1, 1, True),
        ("can", {}, 3, 2, False),
    ],
)
def test_a_step_matches_pytorch(name, head, side, shots, lrp):
    learner = small_learner(Guided if lrp else Episodic, name, side, head)
    batch, weights = small_batch(side, shots), torch_weights(learner)
    net = guided_torch.HEADS[name](weights, batch=True, paper=bool(head))
    given = to_torch(batch)
    features = torch_features(net, given["images"][0])
    scores, relevance, loss = guided_torch.episode(net, features, given, lrp)

    logs, gradients = learner.gradients(batch)
    assert_close(logs["loss"], loss, 1e-4)
    assert_gradients(learner.trainable_variables, gradients, loss, weights)
    for statistic in learner.non_trainable_weights:  # which the second pass must leave alone
        assert_close(statistic, net.running[short_name(statistic)], 1e-4)
    trace = learner.head.trace(*learner.adapted(batch), training=True)
    assert_close(trace["scores"][0], scores, 1e-4)
    if lrp:
        assert relevance.abs().max() > 0
        assert_close(np.reshape(learner.feature_relevance(trace), relevance.shape), relevance)


def test_can_detaches_its_weights_on_request(monkeypatch):
    learner, batch = small_learner(Guided, "can", head={"detach": True}), small_batch()
    omega, weights, given = guided_torch.omega, torch_weights(learner), to_torch(batch)
    monkeypatch.setattr(guided_torch, "omega", lambda *arguments: omega(*arguments).detach())
    net = guided_torch.CAN(weights, batch=True)
    loss = guided_torch.episode(net, torch_features(net, given["images"][0]), given, True)[2]
    assert_gradients(learner.trainable_variables, learner.gradients(batch)[1], loss, weights)


def test_loss_weights_can_be_set():
    batch = small_batch()
    plain = small_learner(Episodic, "relationnet").objective(batch)["loss"]
    doubled = small_learner(Guided, "relationnet", plain_weight=2, guided_weight=0)
    assert_close(doubled.objective(batch)["loss"], 2 * plain)


def test_backbone_rate_shortens_only_the_backbones_step():
    steps = []
    for rate in (1.0, 0.25):
        learner = small_learner(Episodic, "can", backbone_rate=rate)
        learner.compile(Adam(0.01))
        watched = [learner.backbone.weights[0], learner.source_classifier.kernel]
        before = [variable.numpy() for variable in watched]
        learner.train_step(small_batch())
        steps.append([v.numpy() - start for v, start in zip(watched, before, strict=True)])
    assert_close(steps[1][0], 0.25 * steps[0][0])
    assert_close(steps[1][1], steps[0][1])


def test_the_backbone_runs_once(monkeypatch):
    learner, calls = small_learner(Guided, "can"), []
    call = learner.backbone.call
    monkeypatch.setattr(learner.backbone, "call", lambda *a, **k: calls.append(1) or call(*a, **k))
    learner.gradients(small_batch())
    assert len(calls) == 1


@pytest.mark.parametrize("name", ["relationnet", "gnn", "can"])
def test_a_learner_fits_and_survives_saving(name, tmp_path):
    learner = small_learner(Guided, name, lrp=name != "gnn", guided_weight=0.7)
    learner.compile(Adam(1e-3), jit_compile=False)
    batches = tf.data.Dataset.from_tensors(small_batch())
    losses = learner.fit(batches, epochs=5, shuffle=False, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    learner.save(tmp_path / "learner.keras")
    loaded = keras.saving.load_model(tmp_path / "learner.keras")
    assert (type(loaded), type(loaded.optimizer), loaded.guided_weight) == (Guided, Adam, 0.7)
    states = ([*each.weights, *each.optimizer.variables] for each in (learner, loaded))
    for ours, theirs in zip(*states, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "recipe",
    ["relationnet", "gnn", "can", "can-egt", "relationnet-small", "gnn-small", "can-small"],
)
def test_lrp_selects_the_one_guided_learner(recipe):
    for lrp, kind in ((False, Episodic), (True, Guided)):
        settings = resolve_recipe(recipe, {"lrp": lrp})
        check_learner(settings, 1)
        assert learner_class(settings) is kind


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("protonet", {}, "not the proto head"),
        ("pretrain", {"head.name": "gnn"}, "no guided form"),
        ("gnn", {"learner.guided_weight": "high"}, "guided_weight"),
        ("gnn", {"learner.backbone_rate": -1}, "backbone_rate"),
    ],
)
def test_bad_settings_are_refused(recipe, changes, message):
    with pytest.raises(FewShotError, match=message):
        check_learner(resolve_recipe(recipe, {"lrp": True, **changes}), 1)


def test_weights_are_one_where_nothing_is_relevant():
    weights = emphasis(tf.constant([[0.0, 0.0, 0.0], [-4.0, 2.0, 0.0]]))
    assert_close(weights, torch.tensor([[1, 1, 1], [0, 1.5, 1]]))
