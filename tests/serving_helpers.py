import base64
import contextlib
import json
import os
import subprocess
from pathlib import Path

import keras
import numpy as np
from image_cases import encoded, picture

from fewshot_tf.backbones import build_backbone
from fewshot_tf.classifier import Classifier
from fewshot_tf.data.preprocessing import Preprocessing
from fewshot_tf.heads import HEADS, build_head
from fewshot_tf.models import Model

ORACLE = Path(__file__).parent / "oracles" / "serving_rest.py"
CLASSES = ("10", "2", "=1+1", 'café "leaves"', "猫")


def photo(seed):
    return encoded(picture(40, 50, seed=seed), "PNG")


def small_classifier(head, backbone="conv4", size=32):
    keras.utils.set_random_seed(0)
    network = build_backbone(backbone)
    trained = build_head(head, network, size) if HEADS[head].needs_training else None
    model = Model(backbone, backbone, network, Preprocessing(size), head, trained)
    return Classifier.fit([photo(seed) for seed in range(10)], CLASSES * 2, model=model)


def as_json(value):
    return {"b64": base64.b64encode(value).decode()} if isinstance(value, bytes) else value.tolist()


@contextlib.contextmanager
def rest_oracle(python):
    """`ask(version, body)`, answered without oneDNN, as by TF Serving's own builds."""
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_CPP_MIN_LOG_LEVEL": "3"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, "-I", ORACLE], env=environment, text=True, **pipes) as process:

        def ask(version, body):
            line = json.dumps({"version": str(version), "body": body}, default=as_json)
            print(line, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def assert_same_predictions(rows, classifier, images):
    expected = classifier.predict(images)
    assert [row["label"] for row in rows] == [prediction.label for prediction in expected]
    for row, prediction in zip(rows, expected, strict=True):
        assert row["valid"] is True
        assert row["classes"] == list(prediction.probabilities)
        assert row.get("unfamiliar") == prediction.unfamiliar
        np.testing.assert_allclose(
            row["probabilities"], list(prediction.probabilities.values()), atol=1e-3
        )
