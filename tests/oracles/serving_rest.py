"""Answers TF Serving's REST bodies from a SavedModel, in a process without fewshot_tf.

The rules are those of TF Serving's api_rest.md and json_tensor.cc for the row format. Each line
of input is `{"version": folder, "body": request}`, and each line of output a response.
"""

import base64
import functools
import json
import sys

import numpy as np

sys.modules["fewshot_tf"] = sys.modules["keras"] = None  # importing either now fails
import tensorflow.compat.v1 as tf  # noqa: E402

JSON_TYPES = {tf.string: str, tf.uint8: int, tf.float32: float, tf.bool: bool}


@functools.cache
def load(version):
    session = tf.Session(graph=tf.Graph())
    return session, tf.saved_model.load(session, ["serve"], version).signature_def


def is_binary(value):
    return isinstance(value, dict) and list(value) == ["b64"]


def from_json(value, dtype):
    if isinstance(value, list):
        return [from_json(item, dtype) for item in value]
    if dtype == tf.string and is_binary(value):
        return base64.b64decode(value["b64"], validate=True)
    assert type(value) is JSON_TYPES[dtype]
    return value.encode() if dtype == tf.string else value


def to_json(value, binary):
    if isinstance(value, list):
        return [to_json(item, binary) for item in value]
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()} if binary else value.decode()
    return value


def predict(version, body):
    session, signatures = load(version)
    name = body.get("signature_name", "serving_default")
    if name not in signatures:
        return {"error": f"no signature {name}"}
    signature, rows = signatures[name], body["instances"]
    assert signature.method_name == "tensorflow/serving/predict"
    if not isinstance(rows[0], dict) or is_binary(rows[0]):
        [only] = signature.inputs
        rows = [{only: row} for row in rows]
    assert all(set(row) == set(signature.inputs) for row in rows)
    feeds = {}
    for key, tensor in signature.inputs.items():
        dtype = tf.as_dtype(tensor.dtype)
        feeds[tensor.name] = np.array(
            [from_json(row[key], dtype) for row in rows], dtype.as_numpy_dtype
        )
    try:
        outputs = session.run({key: t.name for key, t in signature.outputs.items()}, feeds)
    except tf.errors.OpError as error:
        return {"error": error.message}
    for key, values in outputs.items():
        assert tf.as_dtype(signature.outputs[key].dtype) in JSON_TYPES
        assert len(values) == len(rows), f"{key} is not batch-first"
    columns = [to_json(values.tolist(), key.endswith("_bytes")) for key, values in outputs.items()]
    return {
        "predictions": [dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True)]
    }


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(predict(**json.loads(line))), flush=True)
