import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from networks import pictures, unsettle
from oracles import ldp_torch

from fewshot_tf.backbones import build_backbone
from fewshot_tf.backbones.folding import folded_forward
from fewshot_tf.data.episodes import one_hot_labels
from fewshot_tf.heads import build_head
from fewshot_tf.settings import Optimizer
from fewshot_tf.training.ldp import LDP, draw_slots
from fewshot_tf.training.learners import _precision
from fewshot_tf.training.optimizers import build_optimizer

WAYS, SHOTS, QUERIES, VIEWS = 3, 2, 4, 2


def channels_first(images):
    return torch.tensor(images).movedim(-1, -3)


def new_learner(**options):
    keras.utils.set_random_seed(0)
    backbone = unsettle(build_backbone("resnet10"))
    for name in ("stage4_block1_b_bn", "stage4_block1_shortcut_bn"):
        gamma = backbone.get_layer(name).gamma
        gamma.assign(0.15 * gamma)  # soft probabilities, so that every term has a gradient
    learner = LDP(backbone, build_head("proto", backbone, 40), 9, **options)
    for weight in learner.teacher.weights:  # a teacher that has drifted from its student
        weight.assign(weight * np.random.default_rng(1).uniform(0.9, 1.1, weight.shape))
    learner.compile(build_optimizer(Optimizer(), 10))
    return learner


@pytest.fixture(scope="module")
def batch():
    return {
        "images": pictures(WAYS * (SHOTS + QUERIES), 40)[None],
        "crops": pictures(WAYS * QUERIES * VIEWS, 18, 1).reshape(1, -1, VIEWS, 18, 18, 3),
        "support_labels": one_hot_labels(1, WAYS, SHOTS),
        "query_labels": one_hot_labels(1, WAYS, QUERIES),
        "seed": np.array([3, 5], np.int32),
    }


def torch_loss(learner, student, teacher, batch):
    images, crops = channels_first(batch["images"][0]), channels_first(batch["crops"][0])
    slots = draw_slots(batch["seed"], 1, QUERIES, learner.every_query).numpy()[:, 0].T
    return ldp_torch.ldp_loss(
        student,
        teacher,
        images[: WAYS * SHOTS].unflatten(0, (WAYS, SHOTS)),
        images[WAYS * SHOTS :].unflatten(0, (WAYS, QUERIES)),
        crops.unflatten(0, (WAYS, QUERIES)),
        slots.tolist(),
        (learner.self_weight, learner.cross_weight),
        learner.teacher_as_target,
    )


@pytest.mark.parametrize("size", [224, 85])
def test_resnet10_equals_torchvisions_blocks(size):
    backbone = unsettle(build_backbone("resnet10"))
    images = pictures(2, size)
    expected = ldp_torch.copy_of(backbone).eval()(channels_first(images)).detach().numpy()
    assert sum(np.prod(weight.shape) for weight in backbone.trainable_weights) == 4_905_792
    np.testing.assert_allclose(backbone(images)["pooled"], expected, atol=1e-4)
    np.testing.assert_allclose(folded_forward(backbone, "pooled")(images), expected, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cross_weight": 0.0},
        {"every_query": True, "teacher_as_target": True, "self_weight": 0.3},
    ],
)
def test_loss_and_gradients_equal_pytorchs(batch, options):
    learner = new_learner(**options)
    student, teacher = map(ldp_torch.copy_of, (learner.backbone, learner.teacher))
    expected = torch_loss(learner, student, teacher, batch)
    expected.backward()
    logs, gradients = learner.gradients(tf.nest.map_structure(tf.constant, batch))
    assert float(logs["loss"]) == pytest.approx(expected.item(), rel=1e-4)
    assert min(float(logs["self_image"]), float(logs["cross_image"])) > 0.1
    by_variable = dict(zip(map(id, learner.trainable_variables), gradients, strict=True))
    ours = ldp_torch.variables_of(learner.backbone)
    assert len(by_variable) == len(list(student.parameters()))
    for name, parameter in student.named_parameters():
        found = ldp_torch.as_torch(by_variable[id(ours[name])])
        # By norm, because rounding flips the odd ReLU.
        assert (found - parameter.grad).norm() < 5e-3 * parameter.grad.norm(), name


def test_gradients_in_bfloat16_point_the_same_way(batch):
    def gradient(precision):
        with _precision(precision):
            learner = new_learner()
        parts = learner.gradients(tf.nest.map_structure(tf.constant, batch))[1]
        return np.concatenate([np.ravel(part) for part in parts])

    full, half = gradient("float32"), gradient("bfloat16")
    assert 0.95 < np.corrcoef(full, half)[0, 1] < 0.99999
    assert np.linalg.norm(half) == pytest.approx(np.linalg.norm(full), rel=0.05)


def test_a_step_moves_student_statistics_and_teacher_as_pytorch_does(batch):
    learner = new_learner(momentum=0.7)
    student, teacher = map(ldp_torch.copy_of, (learner.backbone, learner.teacher))
    optimizer = torch.optim.Adam(student.parameters())
    torch_loss(learner, student, teacher, batch).backward()
    optimizer.step()
    ldp_torch.follow(teacher, student, 0.7)
    learner.fit(tf.data.Dataset.from_tensors(batch), verbose=0, shuffle=False)
    for ours, theirs in (
        (learner.backbone, student.state_dict()),
        (learner.teacher, dict(teacher.named_parameters())),
    ):
        for name, variable in ldp_torch.variables_of(ours).items():
            if name in theirs:
                gaps = (ldp_torch.as_torch(variable) - theirs[name]).abs()
                # Adam's first step is the gradient's sign, which rounding flips where it is 0.
                assert (gaps > 2e-5).float().mean() < 0.01, name


def test_saving_keeps_class_options_optimizer_and_teacher(batch, tmp_path):
    data = tf.data.Dataset.from_tensors(batch)
    learner = new_learner(momentum=0.5, cross_weight=0.4)
    learner.fit(data, verbose=0, shuffle=False)
    learner.save(tmp_path / "ldp.keras")
    loaded = keras.saving.load_model(tmp_path / "ldp.keras")
    assert type(loaded) is LDP and (loaded.momentum, loaded.cross_weight) == (0.5, 0.4)
    for each in (learner, loaded):
        each.fit(data, verbose=0, shuffle=False)
    assert int(loaded.optimizer.iterations) == 2
    for part in ("backbone", "teacher"):
        pairs = zip(getattr(learner, part).weights, getattr(loaded, part).weights, strict=True)
        for before, after in pairs:
            np.testing.assert_array_equal(before, after)


def test_each_querys_partner_is_another_query():
    own, partner = draw_slots([1, 2], 200, 4, every_query=True).numpy()
    assert {*zip(own.flat, partner.flat, strict=True)} == {
        (a, b) for a in range(4) for b in range(4) if a != b
    }


@pytest.mark.parametrize("name", ["adam", "nesterov"])
def test_optimizers_follow_pytorchs_through_a_change_of_rate(name):
    gradients = np.random.default_rng(0).normal(size=(6, 4)) * [1, 1e-3, 1e-7, 1e-8]
    ours, theirs = keras.Variable(np.zeros(4), dtype="float32"), torch.zeros(4, requires_grad=True)
    optimizer = build_optimizer(Optimizer(name, 0.1, 0, "steps", ((0.5, 0.06),)), 6)
    reference = {
        "adam": torch.optim.Adam([theirs], 0.1),
        "nesterov": torch.optim.SGD([theirs], 0.1, 0.9, nesterov=True),
    }[name]
    for step, gradient in enumerate(gradients.astype("float32")):
        reference.param_groups[0]["lr"] = 0.1 if step < 3 else 0.006
        theirs.grad = torch.tensor(gradient)
        reference.step()
        optimizer.apply_gradients([(tf.constant(gradient), ours)])
    np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-3)
