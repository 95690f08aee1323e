"""Exports, called in REST's row format from a process without this package."""

import base64
import http.server
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading

import grpc
import image_cases
import numpy as np
import pytest
import tensorflow as tf
from commands import succeeds
from serving_helpers import (
    assert_same_predictions,
    photo,
    rest_oracle,
    small_classifier,
)
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc

from fewshot_tf.classifier import Classifier
from fewshot_tf.data.decoding import decode
from fewshot_tf.explain.overlay import overlay
from fewshot_tf.serving.versions import WARM_UP

CASES = image_cases.cases()
IMAGES = list(CASES.values())
UNREADABLE = [b"", b"<html>", image_cases.claiming(60_000, 60_000)["png"]]


@pytest.fixture(scope="module")
def classifier():
    return small_classifier("auto")


@pytest.fixture(scope="module")
def version(classifier, tmp_path_factory):
    return classifier.export(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def ask():
    with rest_oracle(sys.executable) as ask:
        yield ask


@pytest.fixture(scope="module")
def call(ask, version):
    return lambda name, rows: ask(version, {"signature_name": name, "instances": rows})[
        "predictions"
    ]


@pytest.fixture(scope="module")
def by_command(tmp_path_factory):
    """A logreg classifier, its export without WebP as a second version, and what was printed."""
    folder = tmp_path_factory.mktemp("command")
    out = folder / "it's $HOME, served"
    (out / "1").mkdir(parents=True)
    (out / "1/saved_model.pb").touch()
    small_classifier("logreg").save(folder / "model")
    result = succeeds("export", "--model", folder / "model", "--out", out, "--no-webp")
    return Classifier.load(folder / "model"), out / "2", result.out


def test_every_format_in_one_batch_is_answered_as_by_predict(call, classifier):
    rows = call("serving_default", IMAGES)
    assert_same_predictions(rows, classifier, IMAGES)
    assert np.ptp([row["probabilities"] for row in rows], axis=0).max() > 0.1


def test_unreadable_rows_are_blank_and_leave_the_others_alone(call, classifier):
    *bad, good = call("serving_default", [*UNREADABLE, photo(20)])
    assert [(r["valid"], r["label"], sum(r["probabilities"])) for r in bad] == [(False, "", 0)] * 3
    assert_same_predictions([good], classifier, [photo(20)])


def test_a_corrupt_body_fails_its_batch(ask, version):
    assert "PNG" in ask(version, {"instances": [photo(0), photo(1)[:500]]})["error"]


def test_pixels_and_features(call, classifier):
    images = [photo(0), photo(5)]
    assert_same_predictions(call("pixels", [decode(data) for data in images]), classifier, images)
    features = [row["features"] for row in call("embed", images)]
    np.testing.assert_allclose(features, classifier.features[:2], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("target", [None, "猫"])
def test_explanations_equal_explains(call, classifier, target):
    wide = image_cases.turned(image_cases.picture(300, 900), 6, "PNG")
    images = [CASES["orientation 6.jpeg"], CASES["alpha.png"], wide]
    named = [{"image_bytes": data, "class_name": target} for data in images]
    rows = call("explain_class", named) if target else call("explain", images)
    assert_same_predictions(rows, classifier, images)
    for data, row in zip(images, rows, strict=True):
        expected = classifier.explain(data, target).relevance
        assert row["explained_class"] == (target or row["label"])
        assert np.linalg.norm(row["relevance"] - expected) < 1e-2 * np.linalg.norm(expected)
        drawn = decode(base64.b64decode(row["heatmap_bytes"]["b64"]))
        np.testing.assert_allclose(drawn.astype(int), overlay(decode(data), expected), atol=3)


def test_an_unknown_class_or_image_has_no_explanation(call):
    pairs = [(photo(0), "dog"), (b"text", "2"), (photo(0), "")]
    rows = call("explain_class", [{"image_bytes": i, "class_name": name} for i, name in pairs])
    assert [row["valid"] for row in rows] == [False, False, True]
    assert [bool(row["heatmap_bytes"]["b64"]) for row in rows] == [False, False, True]


def episode(seeds, labels, queries):
    def padded(values, length):
        return [*values, *[""] * (length - len(values))]

    return {
        "support_bytes": padded([photo(seed) for seed in seeds], 7),
        "support_labels": padded(labels, 7),
        "query_bytes": padded([photo(seed) for seed in queries], 3),
    }


def assert_episode_equals_a_fit(row, model, seeds, labels, queries):
    fitted = Classifier.fit([photo(seed) for seed in seeds], list(labels), model=model)
    assert row["valid"] == [index < len(queries) for index in range(3)]
    assert [name for name in row["classes"] if name] == list(dict.fromkeys(labels))
    for index, expected in enumerate(fitted.predict([photo(seed) for seed in queries])):
        found = dict(zip(row["classes"], row["probabilities"][index], strict=True))
        assert found == pytest.approx(expected.probabilities | {"": 0}, abs=1e-3)
        assert row["label"][index] == expected.label


EPISODES = [(range(30, 36), "cabbac", [40, 41, 42]), (range(50, 53), "yay", [40])]


def test_merged_episodes_equal_fitted_classifiers_and_cannot_affect_each_other(call, classifier):
    merged = call("episode", [episode(*parts) for parts in EPISODES])
    for row, parts in zip(merged, EPISODES, strict=True):
        assert_episode_equals_a_fit(row, classifier.model, *parts)
        [alone] = call("episode", [episode(*parts)])
        np.testing.assert_allclose(alone.pop("probabilities"), row["probabilities"], atol=1e-5)
        np.testing.assert_allclose(alone.pop("unfamiliarity"), row["unfamiliarity"], atol=1e-5)
        assert alone.items() <= row.items()


def test_an_episode_with_unusable_support_has_no_answers(call):
    damaged = episode(range(3), "abb", [9])
    damaged["support_bytes"][2] = b"text"
    unusable = [damaged, episode(range(3), "ab", [9]), episode([0], "a", [9]), episode([], "", [])]
    *rows, good = call("episode", [*unusable, episode(range(2), "ab", [9])])
    assert [(row["valid"], row["label"]) for row in rows] == [([False] * 3, [""] * 3)] * 4
    assert rows[0]["support_valid"] == rows[1]["support_valid"] == [i != 2 for i in range(7)]
    assert good["valid"][0]


def replayed_warm_up(ask, version):
    names = []
    for record in tf.data.TFRecordDataset(str(version / WARM_UP)).as_numpy_iterator():
        request = prediction_log_pb2.PredictionLog.FromString(record).predict_log.request
        columns = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        names.append(request.model_spec.signature_name)
        answer = ask(version, {"signature_name": names[-1], "instances": rows})
        assert np.all([row["valid"] for row in answer["predictions"]])
    return names


def test_every_signature_is_warmed_up(ask, version):
    expected = ["serving_default", "pixels", "embed", "explain", "explain_class", "episode"]
    assert replayed_warm_up(ask, version) == expected


def test_without_webp_it_runs_on_tensorflow_2_14(by_command, innvestigate_python):
    classifier, version, _ = by_command
    images = [data for name, data in CASES.items() if not name.endswith("webp")]
    with rest_oracle(innvestigate_python) as ask:
        *rows, webp = ask(version, {"instances": [*images, CASES["lossy.webp"]]})["predictions"]
        assert_same_predictions(rows, classifier, images)
        assert webp["valid"] is False
        assert ask(version, {"signature_name": "explain", "instances": images[:1]})["predictions"]
        body = {"signature_name": "episode", "instances": [episode(*EPISODES[0])]}
        [row] = ask(version, body)["predictions"]
        assert_episode_equals_a_fit(row, classifier.model, *EPISODES[0])


def printed(output, word):
    [line] = [line.strip() for line in output.splitlines() if word in line]
    return line


def test_the_command_adds_a_version_and_prints_a_private_server(by_command):
    _, version, output = by_command
    assert sorted(path.name for path in version.parent.iterdir()) == ["1", "2"]
    words = shlex.split(printed(output, "docker run"))
    ports = [words[at + 1] for at, word in enumerate(words) if word == "-p"]
    assert ports == ["127.0.0.1:8501:8501", "127.0.0.1:8500:8500"]
    assert f'type=bind,"source={version.parent}",target=/models/classifier,readonly' in words


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_printed_curl_request_is_answered(by_command, ask):
    classifier, version, output = by_command
    received = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            received.extend([self.path, self.rfile.read(int(self.headers["Content-Length"]))])
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Recorder) as recorder:
        threading.Thread(target=recorder.handle_request, daemon=True).start()
        line = printed(output, "| curl").replace(":8501/", f":{recorder.server_port}/")
        subprocess.run(line, shell=True, check=True, env={"PATH": os.environ["PATH"]})
    assert received[0] == "/v1/models/classifier:predict"
    rows = ask(version, json.loads(received[1]))["predictions"]
    assert_same_predictions(rows, classifier, [version / "assets.extra/example.jpg"])


@pytest.mark.skipif(
    not shutil.which("tensorflow_model_server"), reason="needs tensorflow_model_server on the PATH"
)
def test_a_real_server(by_command, tmp_path):
    classifier, version, _ = by_command
    shutil.copytree(version, tmp_path / "1")
    # Its TCP ports listen on every interface, so it gets none, and a Unix socket instead.
    options = {"model_base_path": tmp_path, "port": 0, "grpc_socket_path": tmp_path / "socket"}
    server = subprocess.Popen(
        ["tensorflow_model_server", *(f"--{k}={v}" for k, v in options.items())]
    )
    request = predict_pb2.PredictRequest()
    request.model_spec.name, request.model_spec.signature_name = "default", "explain"
    request.inputs["image_bytes"].CopyFrom(tf.make_tensor_proto([photo(20)]))
    try:
        with grpc.insecure_channel(f"unix:{tmp_path / 'socket'}") as channel:
            stub = prediction_service_pb2_grpc.PredictionServiceStub(channel)
            outputs = stub.Predict(request, timeout=120, wait_for_ready=True).outputs
        [expected] = classifier.predict(photo(20))
        found = tf.make_ndarray(outputs["probabilities"])[0]
        np.testing.assert_allclose(found, list(expected.probabilities.values()), atol=1e-3)
    finally:
        server.terminate()
        server.wait()
