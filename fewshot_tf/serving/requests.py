"""One made-up request for each signature, to check an export and to warm a server up."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from tensorflow_serving.apis import prediction_log_pb2

from ..data.decoding import decode

Arrays = dict[str, np.ndarray]


def example_images() -> list[bytes]:
    """A JPEG and a PNG of coloured clouds. An export holds none of the user's pictures."""
    images = []
    for seed, format in enumerate(("JPEG", "PNG")):
        coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
        stream = io.BytesIO()
        Image.fromarray(coarse).resize((160, 120)).save(stream, format)
        images.append(stream.getvalue())
    return images


def example_requests(classes: Sequence[str]) -> dict[str, Arrays]:
    images = np.array(example_images(), object)
    names = np.array([name.encode() for name in classes[:2]], object)
    return {
        "serving_default": {"image_bytes": images},
        "pixels": {"pixels": np.stack([decode(data) for data in images])},
        "embed": {"image_bytes": images},
        "explain": {"image_bytes": images},
        "explain_class": {"image_bytes": images, "class_name": names},
        "episode": {
            "support_bytes": images[None],
            "support_labels": names[None],
            "query_bytes": images[None],
        },
    }


def write_warm_up(path: Path, requests: dict[str, Arrays]) -> None:
    with tf.io.TFRecordWriter(str(path)) as writer:
        for signature, inputs in requests.items():
            record = prediction_log_pb2.PredictionLog()
            request = record.predict_log.request
            request.model_spec.signature_name = signature
            for name, values in inputs.items():
                request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
            writer.write(record.SerializeToString())
