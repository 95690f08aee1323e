"""The methods that the papers compare with, each against PyTorch or SciPy."""

import numpy as np
import pytest
import tensorflow as tf
import torch
import torch.nn.functional as F
from oracles import reference_modules as reference
from oracles.guided_torch import GNN, Net, episode
from scipy.optimize import minimize
from small_learners import (
    WAYS,
    WIDTH,
    assert_close,
    assert_gradients,
    small_backbone,
    small_batch,
    small_head,
    small_learner,
    to_torch,
    torch_features,
    torch_weights,
)

from fewshot_tf.data.episodes import one_hot_labels
from fewshot_tf.heads import sgd
from fewshot_tf.training.afa import AFA
from fewshot_tf.training.ata import ATA, KERNEL_SIZES, random_convolution
from fewshot_tf.training.maml import MetaLearner
from fewshot_tf.training.supervised import Supervised

SHOTS = 3
LABELS = tf.constant(one_hot_labels(1, WAYS, SHOTS))
DAMPED = {"lr": 0.01, "momentum": 0.9, "dampening": 0.9, "weight_decay": 1e-3}


def features(head, count, seed):
    values = np.random.default_rng(seed).uniform(0, 2, (1, count, *head.feature_shape))
    return tf.constant(values, tf.float32)


def batches(count, epochs):
    for epoch in range(epochs):
        order = sgd.shuffled(tf.constant(epoch), tf.constant([count]), count)[0].numpy()
        assert sorted(order) == list(range(count))
        yield from torch.tensor(order).split(4)


def initial_layer():
    return [to_torch(x).requires_grad_() for x in sgd.initial_layer(WAYS, WIDTH)]


@pytest.mark.parametrize("name", ["matchingnet", "metaoptnet", "probe", "baseline++", "tpn"])
def test_padding_and_other_episodes_change_nothing(name):
    head = small_head(name, **({"epochs": 3} if name in ("probe", "baseline++") else {}))
    support, queries = features(head, 9, 0), features(head, 4, 1)
    expected = head.score(head.adapt(support, LABELS), queries)[0]
    padded = tf.concat([support[:, :2], features(head, 5, 2), support[:, 2:]], 1)
    labels = tf.concat([LABELS[:, :2], tf.zeros((1, 5, WAYS)), LABELS[:, 2:]], 1)
    others = tf.one_hot([np.arange(14) % WAYS], WAYS)
    state = head.adapt(tf.concat([padded, 2 * padded], 0), tf.concat([labels, others], 0))
    assert_close(head.score(state, tf.repeat(queries, 2, 0))[0], expected, 1e-4)


def test_matchingnet_has_a_true_bidirectional_lstm():
    head = small_head("matchingnet")
    encoder = torch.nn.LSTM(WIDTH, WIDTH, bidirectional=True).double().requires_grad_(False)
    reader = torch.nn.LSTMCell(2 * WIDTH, WIDTH).double().requires_grad_(False)
    cells = zip((*head.encoders, head.reader), (encoder, encoder, reader), strict=True)
    for (ours, theirs), ending in zip(cells, ("_l0", "_l0_reverse", ""), strict=True):
        kernel, recurrent, bias = to_torch(ours.get_weights())
        for name, value in (("weight_ih", kernel.T), ("weight_hh", recurrent.T), ("bias_ih", bias)):
            getattr(theirs, name + ending).copy_(value)
        getattr(theirs, "bias_hh" + ending).zero_()
    support, queries = features(head, 9, 0), features(head, 4, 1)
    images = to_torch(support)[0]
    keys = images + sum(encoder(images)[0].chunk(2, 1))
    expected = reference.matched(images.view(WAYS, SHOTS, -1), to_torch(queries), keys, reader)
    assert_close(head.score(head.adapt(support, LABELS), queries)[0], expected, 1e-4)


@pytest.mark.parametrize("scale", [0.3, 1, 3])
def test_metaoptnet_solves_its_quadratic_programme(scale):
    head = small_head("metaoptnet")
    support = scale * features(head, 9, 0)
    x, y = support[0].numpy().astype(float), LABELS[0].numpy().astype(float)
    gram = np.kron(x @ x.T + np.eye(9), np.eye(WAYS))
    solved = minimize(
        lambda a: (a @ gram @ a / 2 - a @ y.ravel(), gram @ a - y.ravel()),
        np.zeros(y.size),
        jac=True,
        bounds=[(None, 0.1 * value) for value in y.ravel()],
        constraints={"type": "eq", "fun": lambda a: a.reshape(y.shape).sum(1)},
        tol=1e-13,
    )
    assert_close(head.adapt(support, LABELS)["weights"][0], solved.x.reshape(y.shape).T @ x)


def test_metaoptnet_has_the_gradient_of_its_solution():
    head = small_head("metaoptnet")
    support, queries, direction = (features(head, 9, seed) for seed in range(3))
    loss = tf.function(lambda x: head.loss(head.score(head.adapt(x, LABELS), queries), LABELS))
    with tf.GradientTape() as tape:
        tape.watch(support)
        value = loss(support)
    slope = (loss(support + 0.01 * (direction - 1)) - loss(support - 0.01 * (direction - 1))) / 0.02
    assert_close(tf.reduce_sum(tape.gradient(value, support) * (direction - 1)), slope, 0.03)


@pytest.mark.parametrize("name", ["probe", "baseline++"])
def test_a_new_layer_follows_pytorchs_damped_sgd(name):
    head = small_head(name, epochs=5)
    support, (weights, second) = features(head, 9, 0), initial_layer()
    x, truth = to_torch(support)[0], to_torch(LABELS)[0]
    if name == "baseline++":
        second = weights.norm(dim=1).detach().requires_grad_()

    def logits(x):
        if name == "probe":
            return F.linear(x, weights, second)
        return 2 * second * F.cosine_similarity(x[:, None], weights, dim=-1)

    optimizer = torch.optim.SGD([weights, second], **DAMPED)
    for chosen in batches(9, 5):
        optimizer.zero_grad()
        F.cross_entropy(logits(x[chosen]), truth[chosen]).backward()
        optimizer.step()
    assert_close(head.score(head.adapt(support, LABELS), support)[0], logits(x), 1e-4)


def test_baseline_plus_pretrains_on_scaled_cosines():
    learner = small_learner(Supervised, "proto", cosine=True)
    x, kernel = features(learner.head, 4, 0)[0], to_torch(learner.classifier.kernel.numpy())
    assert_close(learner.logits(x), 2 * F.normalize(to_torch(x)) @ kernel, 1e-4)


def test_fine_tuning_follows_pytorch_and_spares_the_backbone():
    head, backbone = small_head("finetune", epochs=2), small_backbone()
    before, images = backbone.get_weights(), small_batch(shots=2, queries=1)["images"][0]
    tuned = tf.function(lambda: head.tune(backbone, images, LABELS[0]), autograph=False)()
    weights, layer = torch_weights(backbone), initial_layer()
    net, x, truth = Net(weights, batch=True), to_torch(images), to_torch(LABELS)[0]
    learnt = [w for w in weights.values() if w.requires_grad]
    optimizers = torch.optim.SGD(learnt, 0.01), torch.optim.SGD(layer, **DAMPED)
    for chosen in batches(9, 2):
        logits = F.linear(torch_features(net, x[chosen]).mean((2, 3)), *layer)
        F.cross_entropy(logits, truth[chosen]).backward()
        for optimizer in optimizers:
            optimizer.step(), optimizer.zero_grad()
    net.batch = False
    expected = F.linear(torch_features(net, x).mean((2, 3)), *layer)
    assert_close(head.logits(backbone, tuned, images, False)[0], expected, 1e-4)
    np.testing.assert_equal(backbone.get_weights(), before)


@pytest.mark.parametrize("first_order", [False, True])
def test_maml_has_pytorchs_outer_gradient(first_order):
    options = {"ways": WAYS, "steps": 2, "rate": 0.3, "first_order": first_order}
    learner = small_learner(MetaLearner, "maml", head=options)
    batch = tf.nest.map_structure(lambda *x: tf.concat(x, 0), small_batch(), small_batch(seed=1))
    logs, gradients = tf.function(learner.gradients, autograph=False)(batch)
    weights, data, total = torch_weights(learner), to_torch(batch), 0

    def loss(values, images, truth):
        net = Net(weights | values, batch=True)
        pooled = torch_features(net, images).mean((2, 3))
        return F.cross_entropy(net.dense("classifier", pooled), truth)

    for images, labels, truth in zip(
        *map(data.get, ("images", "support_labels", "query_labels")), strict=True
    ):
        fast = {name: w for name, w in weights.items() if w.requires_grad}
        for _ in range(2):
            inner = loss(fast, images[:6], labels)
            slopes = torch.autograd.grad(inner, list(fast.values()), create_graph=not first_order)
            fast = {name: w - 0.3 * g for (name, w), g in zip(fast.items(), slopes, strict=True)}
        total = total + loss(fast, images[6:], truth)
    assert_close(logs["loss"], total / 2, 1e-4)
    assert_gradients(learner.trainable_variables, gradients, total, weights)


def test_ata_climbs_the_loss_in_inference_mode():
    learner = small_learner(ATA, "gnn", ascents=2, untouched=1.0)
    batch, net = small_batch(), GNN(torch_weights(learner), batch=False)
    data = to_torch(batch)
    images = data["images"][0].requires_grad_()
    for _ in range(2):
        loss = episode(net, torch_features(net, images), data, lrp=False)[2]
        images = images + 80 * torch.autograd.grad(loss, images)[0]
    change = tf.function(learner.hardened, autograph=False)(batch) - batch["images"]
    assert_close(change[0], images - data["images"][0], floor=1e-6)


def test_atas_random_convolution_has_each_size_and_glorots_spread():
    impulse = tf.scatter_nd([[0, 8, 8, 0]], [1.0], (1, 17, 17, 3))
    draw = tf.function(lambda seed: random_convolution(impulse, seed, 0.25))
    kernels = [k[k != 0] for k in (draw(tf.constant([n, 0])).numpy() for n in range(200))]
    assert 35 < sum(k.size == 1 for k in kernels) < 65
    assert {k.size for k in kernels} == {1, *(3 * n * n for n in KERNEL_SIZES)}
    largest = np.concatenate([k for k in kernels if k.size == 3 * 225])
    assert largest.var() == pytest.approx(2 / (3 * 225 + 3 * 225), rel=0.05)


def test_afa_has_pytorchs_loss_and_gradients():
    learner = small_learner(AFA, "proto")
    batch = small_batch() | {"progress": tf.constant(0.8)}
    weights, data = torch_weights(learner), to_torch(batch)
    logs, gradients, of_theta = learner.all_gradients(batch)
    net, theta = Net(weights, batch=True), to_torch(learner.theta.numpy()).requires_grad_()
    noise = F.softplus(theta, 100) * to_torch(
        tf.random.stateless_normal(theta.shape, batch["seed"])
    )
    clean, noisy = (torch_features(net, data["images"][0], each) for each in (None, noise))
    kappa = 2 / (1 + np.exp(-0.8)) - 1

    pooled = noisy.mean((2, 3))
    distances = torch.cdist(pooled[6:], pooled[:6].view(WAYS, 2, -1).mean(1)) ** 2
    both = torch.cat([clean, noisy]).mean((2, 3))
    both.register_hook(lambda gradient: -kappa * gradient)
    hidden = F.relu(net.norm("domain_bn", net.dense("domain_hidden", both)))
    guess = net.dense("domain_last", hidden).softmax(1)
    grams = [maps.flatten(2) @ maps.flatten(2).mT for maps in (noisy, clean)]
    gram = (grams[0] - grams[1]).norm() / (4 * 16**2 * WIDTH**2)
    loss = F.cross_entropy(-distances, data["query_labels"][0]) + kappa * gram
    loss = loss + F.cross_entropy(guess, torch.arange(2).repeat_interleave(12))
    assert_close(logs["gram_loss"], gram, 1e-4, 0)
    assert_close(logs["loss"], loss, 1e-4)
    assert_close(of_theta, torch.autograd.grad(loss, theta, retain_graph=True)[0])
    assert_gradients(learner.trainable_variables, gradients, loss, weights)


def test_afas_noise_rests_then_learns_then_opposes():
    moves = []
    for progress in (0.3, 0.5, 0.7):
        learner = small_learner(AFA, "proto")
        learner.compile("sgd")
        batch, before = small_batch() | {"progress": tf.constant(progress)}, learner.theta.numpy()
        slope = learner.all_gradients(batch)[2]
        learner.train_step(batch)
        moves.append(np.sign(np.sum(slope * (learner.theta.numpy() - before))))
    assert moves == [0, -1, 1]
