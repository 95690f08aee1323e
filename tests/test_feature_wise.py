"""FT and LFT, against PyTorch with the noise applied to the maps."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F
from oracles import guided_torch
from small_learners import (
    CLASSES,
    assert_close,
    assert_gradients,
    short_name,
    small_batch,
    small_learner,
    to_torch,
    torch_features,
    torch_weights,
)

from fewshot_tf import FewShotError, load_model
from fewshot_tf.backbones import build_backbone
from fewshot_tf.data.checking import check_images
from fewshot_tf.data.inputs import labelled_images
from fewshot_tf.data.preprocessing import Preprocessing
from fewshot_tf.training.batches import TrainingData
from fewshot_tf.training.feature_wise import FeatureWise, noisy_norms
from fewshot_tf.training.learners import check_learner
from fewshot_tf.training.lft import LFT, domain_pair
from fewshot_tf.training.optimizers import Adam
from fewshot_tf.training.run_folder import RunFolder
from fewshot_tf.training.train import train
from fewshot_tf.zoo import resolve_recipe

RATE = 0.05
TINY = {"backbone": "conv4", "image_size": 16, "ways": 2, "shots": 1, "queries": 1}
TINY |= {"epochs": 2, "episodes": 2, "batch_size": 2, "precision": "bfloat16", "pretrain": None}


def noisy_episode(name, weights, theta, batch, lrp):
    normal = to_torch(tf.random.stateless_normal(theta.shape, batch["seed"]))
    net, given = guided_torch.HEADS[name](weights, batch=True), to_torch(batch)
    features = torch_features(net, given["images"][0], F.softplus(theta, beta=100) * normal)
    return net, guided_torch.episode(net, features, given, lrp)[2]


def lft_batch():
    labelled = {"images": small_batch(seed=2)["images"][0], "classes": tf.range(12) % CLASSES}
    extra = {"unseen": small_batch(seed=1), "auxiliary": labelled}
    return {**small_batch(), **extra, "auxiliary_weight": tf.constant(0.81)}


def domains():
    random = np.random.default_rng(0)
    pictures = [list(random.integers(0, 256, (6, 16, 16, 3), np.uint8)) for _ in range(3)]
    return [check_images(labelled_images(each, list("aaabbb"))) for each in pictures]


def test_which_layers_are_noisy():
    names = [norm.name for norm in noisy_norms(build_backbone("resnet10"))]
    assert len(names) == 7 and all(name.endswith(("_b_bn", "_shortcut_bn")) for name in names)
    assert len(noisy_norms(build_backbone("conv4"))) == 4


def test_ft_matches_pytorch():
    learner, batch = small_learner(FeatureWise, "relationnet"), small_batch()
    assert_close(learner.theta[:, 0], [0.3, 0.5])
    weights = torch_weights(learner)
    net, loss = noisy_episode("relationnet", weights, to_torch(learner.theta.numpy()), batch, False)
    logs, gradients = learner.gradients(batch)
    assert_close(logs["loss"], loss, 1e-4)
    assert_gradients(learner.trainable_variables, gradients, loss, weights)
    for statistic in learner.backbone.non_trainable_weights + learner.head.non_trainable_weights:
        assert_close(statistic, net.running[short_name(statistic)], 1e-4)


@pytest.mark.parametrize(("name", "lrp"), [("relationnet", True), ("gnn", False), ("can", True)])
def test_lfts_second_order_gradient_matches_pytorch(name, lrp):
    learner, batch = small_learner(LFT, name, lrp=lrp), lft_batch()
    learner.compile(Adam(RATE))
    weights, theta = torch_weights(learner), to_torch(learner.theta.numpy()).requires_grad_()
    given = to_torch(batch)
    resting = guided_torch.Net(weights, batch=False)
    x = torch_features(resting, given["auxiliary"]["images"]).mean((2, 3))
    x = F.relu(resting.dense("auxiliary1", F.relu(resting.dense("auxiliary0", x))))
    auxiliary = F.cross_entropy(
        resting.dense("auxiliary2", x), given["auxiliary"]["classes"].long()
    )
    net, seen = noisy_episode(name, weights, theta, batch, lrp)
    learnt = {key: value for key, value in weights.items() if value.requires_grad}
    steps = torch.autograd.grad(seen, learnt.values(), create_graph=True, materialize_grads=True)
    trial = {key: learnt[key] - RATE * step for key, step in zip(learnt, steps, strict=True)}
    after = guided_torch.HEADS[name](trial | net.running, batch=False)
    features = torch_features(after, given["unseen"]["images"][0])
    unseen = guided_torch.episode(after, features, given["unseen"], False)[2]
    [expected] = torch.autograd.grad(unseen, theta, retain_graph=True)

    logs, gradients, of_theta = learner.all_gradients(batch)
    assert_close(logs["unseen_loss"], unseen, 1e-4)
    assert expected.abs().max() > 1e-5
    assert_close(of_theta, expected, 5e-3, floor=0)
    assert_gradients(learner.trainable_variables, gradients, seen + 0.81 * auxiliary, weights)


def test_lft_keeps_both_optimizers_through_saving(tmp_path):
    learner, batch = small_learner(LFT, "can", lrp=True), lft_batch()
    learner.compile(Adam(RATE), jit_compile=False)
    learner.fit(tf.data.Dataset.from_tensors(batch), shuffle=False, verbose=0)
    assert np.abs(learner.theta[0] - 0.3).max() == pytest.approx(1e-3, rel=0.01)
    learner.save(tmp_path / "lft.keras")
    loaded = keras.saving.load_model(tmp_path / "lft.keras")
    assert (type(loaded), loaded.lrp, int(loaded.theta_optimizer.iterations)) == (LFT, True, 1)
    states = ([each.theta, *each.theta_optimizer.variables] for each in (learner, loaded))
    for ours, theirs in zip(*states, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_each_epoch_has_two_different_domains_and_a_smaller_auxiliary_weight():
    settings = resolve_recipe("lft", TINY | {"epochs": 4})
    data = TrainingData(domains(), settings, Preprocessing(16))
    for step, batch in enumerate(small_learner(LFT, "can").batches(data).take(8)):
        seen, unseen = (int(part["query_classes"][0, 0]) // 2 for part in (batch, batch["unseen"]))
        assert seen != unseen and [seen, unseen] == list(domain_pair(0, step // 2, 3))
        assert max(batch["auxiliary"]["classes"]) < 2
        assert float(batch["auxiliary_weight"]) == pytest.approx(0.9 ** (5 * (step // 2)), 1e-5)


def test_lft_resumes_exactly_and_stores_an_ordinary_model(tmp_path):
    settings, sources = resolve_recipe("lft-lrp", TINY), domains()
    train(settings, sources, tmp_path / "whole")
    cut = RunFolder(shutil.copytree(tmp_path / "whole", tmp_path / "parts"))
    shutil.rmtree(cut.model)
    cut.checkpoint(2).unlink()
    cut.write_history(cut.read_history()[:1])
    train(settings, sources, cut.path, resume=True)
    whole, parts = (load_model(tmp_path / run).variables() for run in ("whole", "parts"))
    assert not any("theta" in name or "auxiliary" in name for name in whole)
    for name, variable in whole.items():
        np.testing.assert_array_equal(variable, parts[name])


@pytest.mark.parametrize(
    ("changes", "count", "message"),
    [
        ({}, 1, "at least twice"),
        ({"engine": "innvestigate"}, 2, "--engine native"),
    ],
)
def test_lft_refuses_what_it_cannot_do(changes, count, message):
    with pytest.raises(FewShotError, match=message):
        check_learner(resolve_recipe("lft-lrp", changes), count)
