import json
import os

import numpy as np
import pytest
import tensorflow as tf
import torch
from commands import refusal, succeeds
from networks import assert_close
from oracles.reference_modules import (
    CAN,
    GNN,
    TPN,
    MatchingNet,
    RelationNet,
    conv4,
    named,
    resnet10,
)
from shapes import write_classes

from fewshot_tf import FewShotError, load_model
from fewshot_tf.comparison.entries import Entry
from fewshot_tf.data.checking import check_images
from fewshot_tf.data.episodes import draw_episodes, one_hot_labels, split_episodes
from fewshot_tf.data.opening import open_data
from fewshot_tf.embedding import Embedder
from fewshot_tf.importing.calibration import calibrated
from fewshot_tf.importing.checkpoints import import_checkpoint

WAYS, SHOTS = 3, 2
# image size, backbone, head, what the head reads
CASES = {
    "relationnet-resnet10": (128, resnet10, lambda: RelationNet(512, 1, 512), "map"),
    "relationnet-conv4": (84, lambda: conv4(True), lambda: RelationNet(64, 0, 576), "map"),
    "gnn-resnet10": (32, resnet10, lambda: GNN(512, WAYS), "mean"),
    "gnn-conv4": (32, conv4, lambda: GNN(256, WAYS), "flat"),
    "matchingnet-conv4": (32, conv4, lambda: MatchingNet(256), "flat"),
    "tpn-conv4": (84, conv4, lambda: TPN(64, 4), "map"),
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def assert_same_scores(model, maps, head, reads="map", queries=2):
    size, ours = model.preprocessing.size, model.head()
    images = torch.randn(WAYS, SHOTS + queries, 3, size, size) * torch.rand(WAYS, 1, 3, 1, 1) * 4
    with torch.no_grad():
        theirs = maps(images.flatten(0, 1))
        theirs = {"map": theirs, "flat": theirs.flatten(1), "mean": theirs.mean((2, 3))}[reads]
        theirs = theirs.unflatten(0, images.shape[:2])
        expected = head(theirs[:, :SHOTS], theirs[:, SHOTS:])
    support, rest = (
        model.backbone(part.flatten(0, 1).permute(0, 2, 3, 1).numpy())[ours.feature][None]
        for part in images.split([SHOTS, queries], 1)
    )
    state = ours.adapt(support, tf.constant(one_hot_labels(1, WAYS, SHOTS)))
    assert np.ptp(expected.numpy(), 1).max() > 3e-3 * expected.abs().max()  # not all alike
    assert_close(ours.score(state, rest)[0], expected.numpy(), 1e-4)


def saved(case):
    size, backbone, head, reads = CASES[case]
    network = head()
    network.feature = backbone()
    torch.save({"epoch": 399, "state": network.eval().state_dict()}, "399.tar")
    return network, size, reads


@pytest.mark.parametrize("case", CASES)
def test_an_imported_head_gives_pytorchs_scores(case):
    network, size, reads = saved(case)
    model = import_checkpoint("399.tar", size)
    assert model.default_head == case.partition("-")[0]
    assert_same_scores(model, network.feature.trunk, network, reads, 8 if "tpn" in case else 2)


def test_can_from_the_old_file_format_with_its_accuracy():
    network = CAN(4).eval()
    content = {"state_dict": network.state_dict(), "acc": np.float64(0.6), "epoch": 3}
    torch.save(content, "best.pth.tar", _use_new_zipfile_serialization=False)
    assert_same_scores(import_checkpoint("best.pth.tar", 32), network.maps, network)


def test_ldp_gives_its_student_and_noise_parameters_are_left_out():
    student, teacher = resnet10().eval(), resnet10()
    state = student.state_dict() | {"trunk.4.BN2.gamma": torch.ones(1, 64, 1, 1)}
    state["trunk.4.BN2.running_mean"] = state["trunk.4.BN2.running_mean"].view(1, 64, 1, 1)
    torch.save({"state_Siamese_model": teacher.state_dict(), "state_model": state}, "100.tar")
    assert "resnet10 with the logreg head" in succeeds("import", "100.tar", "--out", "ldp").out
    model, images = load_model("ldp"), torch.randn(2, 3, 64, 64)
    found = model.backbone(images.permute(0, 2, 3, 1).numpy())["pooled"]
    assert_close(found, student.trunk(images).mean((2, 3)).detach().numpy())
    assert "--overwrite" in refusal("import", "100.tar", "--out", "ldp")


@pytest.mark.parametrize("unused", [{}, {"feature.trunk.0.BN.running_mean": torch.zeros(64)}])
def test_maml_is_known_by_its_lack_of_running_statistics(unused):
    network = named(feature=conv4(running=False), classifier=torch.nn.Linear(256, WAYS))
    torch.save({"state": network.state_dict() | unused}, "maml.tar")
    model, images = import_checkpoint("maml.tar", 32), torch.randn(4, 3, 32, 32)
    with pytest.raises(FewShotError, match="no running statistics"):
        model.head("logreg")
    features = model.backbone(images.permute(0, 2, 3, 1).numpy(), training=True)["pooled"]
    expected = network.classifier(network.feature.trunk(images).flatten(1))
    assert_close(model.head("maml").classifier(features), expected.detach().numpy())


def test_calibration_averages_batch_statistics_and_lets_the_head_predict(tmp_path):
    network, size, _ = saved("gnn-conv4")
    images = check_images(open_data(write_classes(tmp_path / "data", "abc", 16)))
    model = import_checkpoint("399.tar", size)
    ours = calibrated(model, images, 1, 3).head().embedding_norm
    features = Embedder(model, "pooled", crop=True).embed(images)
    channels_first = torch.tensor(features).view(-1, 4, 64).transpose(1, 2).flatten(1)
    drawn = np.hstack(split_episodes(draw_episodes(images, WAYS, 1, 15, 3, 0), 1))
    embedded = network.fc[0](channels_first).detach().numpy()[drawn]
    assert_close(ours.moving_mean.numpy(), embedded.mean(1).mean(0))
    assert_close(ours.moving_variance.numpy(), embedded.var(1, ddof=1).mean(0), 1e-3)

    words = ("import", "399.tar", "--image-size", size, "--out")
    assert "--calibrate" in succeeds(*words, "batch").err
    assert "other queries" in refusal("fit", "data", "--model", "batch", "--out", "a")
    succeeds(*words, "alone", "--calibrate", "data", "--shots", 1)
    assert Entry("GNN", ("batch", "alone")).model_for(1) == "alone"
    manifest = json.loads((tmp_path / "alone/model.json").read_text())
    assert manifest["trained_head"]["protocol"] == "inductive"


def test_a_checkpoint_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"state": Maker()}, "odd.tar")
    assert "more than tensors" in refusal("import", "odd.tar", "--out", "model")
    assert [path.name for path in tmp_path.iterdir()] == ["odd.tar"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trunk.4.C.weight": torch.ones(1)}, "also holds trunk.4.C.weight"),
        ({"trunk.2.BN.running_var": None}, "lacks trunk.2.BN.running_var"),
        ({"trunk.1.C.bias": torch.ones(3)}, r"shape \(3,\)"),
        ({"trunk.0.C.weight": None}, "none of the papers'"),
    ],
)
def test_another_architecture_is_refused(change, message):
    state = conv4().state_dict() | change
    torch.save({name: tensor for name, tensor in state.items() if tensor is not None}, "odd.tar")
    with pytest.raises(FewShotError, match=message):
        import_checkpoint("odd.tar")
