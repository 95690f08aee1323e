import threading
from contextlib import contextmanager
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import load_file
from transformers import Dinov2Model

from fewshot_tf import FewShotError, load_model, progress
from fewshot_tf.backbones import feature_shape, hub
from fewshot_tf.backbones.summaries import depth_widths
from fewshot_tf.zoo import model_card

SOURCE = {"repository": "some/model", "revision": "a" * 40, "bytes": 3000, "layout": "dinov2"}


@cache
def pretrained(name):
    try:
        return load_model(name)
    except FewShotError as error:
        if isinstance(error.__cause__, LocalEntryNotFoundError):
            pytest.skip("offline, and the weights are not cached")
        raise


@cache
def their_dinov2():
    (source,) = model_card("dinov2-small")["hub"]
    return Dinov2Model.from_pretrained(source["repository"], revision=source["revision"]).eval()


def their_resnet_stages(name, images):
    network = timm.create_model(name).eval()
    network.load_state_dict(load_file(hub.download(model_card(name)["hub"][0])))
    stages = network.forward_intermediates(channels_first(images), intermediates_only=True)
    return [stage.detach().permute(0, 2, 3, 1).numpy() for stage in stages[1:]]


def pictures(rows, columns):
    return np.random.default_rng(0).normal(size=(1, rows, columns, 3)).astype(np.float32)


def channels_first(images):
    return torch.tensor(images).permute(0, 3, 1, 2)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(224, 224), (96, 42)])
def test_dinov2_equals_transformers(shape):
    images = pictures(*shape)
    ours = pretrained("dinov2-small").backbone(images)
    theirs = their_dinov2()(channels_first(images)).last_hidden_state.detach().numpy()
    assert_close(ours["pooled"], theirs[:, 0])
    assert_close(ours["map"], theirs[:, 1:].reshape(1, shape[0] // 14, shape[1] // 14, -1))


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnets_equal_timm(name):
    images = pictures(96, 75)
    ours, theirs = pretrained(name).backbone(images), their_resnet_stages(name, images)
    assert_close(ours["map"], theirs[-1])
    assert_close(ours["pooled"], theirs[-1].mean((1, 2)))


def test_universal_summarises_both_networks():
    model, images = pretrained("universal"), pictures(84, 84)
    states = their_dinov2()(channels_first(images), output_hidden_states=True)
    patches = torch.layer_norm(states.hidden_states[8][0, 1:], (384,), eps=1e-6).detach().numpy()
    expected = [states.pooler_output[0].detach().numpy(), patches.mean(0), patches.std(0)]
    for stage, rim in zip(their_resnet_stages("resnet18", images), (2, 1), strict=False):
        covariance = np.cov(stage[0, rim:-rim, rim:-rim, :64].reshape(-1, 64).T, bias=True)
        deviations = np.sqrt(covariance.diagonal() + 1e-4)
        expected.append((covariance / np.outer(deviations, deviations))[np.triu_indices(64, 1)])
    assert_close(model.backbone(images)["depths"][0], np.concatenate(expected))
    assert list(depth_widths(model.backbone).values()) == [len(part) for part in expected]
    assert len(model.variables()) == len(model.backbone.weights)


def test_a_transformer_survives_a_keras_file(tmp_path):
    backbone, images = pretrained("dinov2-small").backbone, pictures(28, 28)
    backbone.save(tmp_path / "vit.keras")
    loaded = keras.models.load_model(tmp_path / "vit.keras")
    np.testing.assert_array_equal(loaded(images)["depths"], backbone(images)["depths"])
    assert depth_widths(loaded) == depth_widths(backbone)


def test_a_transformer_takes_multiples_of_its_patch():
    model = pretrained("universal")
    assert feature_shape(model.backbone, "map", 84) == (6, 6, 384)
    with pytest.raises(FewShotError, match=r"patches of 14 px.*such as 98"):
        model.at_size(100).head()


@pytest.fixture
def mock_hub(monkeypatch, tmp_path):
    """A Hub on the loopback with an empty cache; it records requests and progress."""
    seen = SimpleNamespace(status=200, requests=0, progress=[], lost_bytes=0)

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            seen.requests += 1
            self.send_response(seen.status)
            self.send_header("X-Repo-Commit", SOURCE["revision"])
            self.send_header("ETag", '"weights"')
            self.send_header("Content-Length", str(SOURCE["bytes"]))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"x" * (SOURCE["bytes"] - seen.lost_bytes))

    @contextmanager
    def display(description, total):
        yield seen.progress.append

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        local = {"endpoint": f"http://127.0.0.1:{server.server_port}", "token": False}
        monkeypatch.setattr(hub, "hf_hub_download", partial(hub.hf_hub_download, **local))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(progress, "_display", display)
        yield seen
        server.shutdown()


def test_a_download_reports_progress_and_happens_once(mock_hub):
    path = hub.download(SOURCE)
    assert sum(mock_hub.progress) == SOURCE["bytes"]
    mock_hub.requests = 0
    assert hub.download(SOURCE) == path and mock_hub.requests == 0


def test_a_failed_download_names_the_model_that_needs_none(mock_hub):
    mock_hub.status = 404
    with pytest.raises(FewShotError, match=r"facebook/dinov2-small.*--model ldpnet-resnet10"):
        hub.load_hub_weights(keras.layers.Identity(), model_card("universal")["hub"])


def test_an_interrupted_download_is_never_taken_for_whole(mock_hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's retries
    mock_hub.lost_bytes = SOURCE["bytes"] // 2 + 1
    with pytest.raises(FewShotError, match="could not download"):
        hub.download(SOURCE)
    mock_hub.lost_bytes = 0
    with open(hub.download(SOURCE), "rb") as file:  # noqa: PTH123
        assert file.read() == b"x" * SOURCE["bytes"]


def test_a_damaged_file_is_named(mock_hub):
    with pytest.raises(FewShotError, match=r"model\.safetensors is damaged"):
        hub.load_hub_weights(keras.layers.Identity(), [SOURCE])
