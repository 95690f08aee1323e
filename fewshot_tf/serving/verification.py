"""Reloading an export as a server would, and comparing it with the classifier that it came from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from ..classifier import Classifier
from ..data.decoding import decode
from ..errors import FewShotError
from ..explain.heatmaps import heatmaps
from .requests import Request, example_images
from .versions import GRAPH

Call = Callable[[str, Request], dict[str, np.ndarray]]
TOLERANCE = 1e-3  # in probability
# Of a tensor's norm. Relevance divides by sums near zero, which magnifies rounding.
RELATIVE_TOLERANCES = {"features": 1e-3, "relevance": 5e-2}
_UNPORTABLE_PREFIXES = ("_", "Xla", "PyFunc", "EagerPyFunc")  # "_" includes oneDNN's ops
_HALF_PRECISION = (tf.bfloat16.as_datatype_enum, tf.float16.as_datatype_enum)


def require_portable(folder: Path, subject: str) -> None:
    """Only standard ops, in full precision."""
    graph = saved_model_pb2.SavedModel.FromString((folder / GRAPH).read_bytes())
    graph = graph.meta_graphs[0].graph_def
    for node in (node for function in graph.library.function for node in function.node_def):
        compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
        if compiled or node.op.startswith(_UNPORTABLE_PREFIXES):
            raise FewShotError(
                f"{subject} cannot be exported: TF Serving cannot run {'XLA' if compiled else node.op}. "
                "Use TensorFlow's standard operations, without jit_compile"
            )
        if node.op == "Cast" and node.attr["DstT"].type in _HALF_PRECISION:
            raise FewShotError(
                f"{subject} computes in half precision, and exports are float32: "
                "load it again under Keras' float32 policy"
            )


@contextmanager
def loaded(folder: Path) -> Iterator[Call]:
    """In a session, which runs a graph as TF Serving does, with none of this package's objects."""
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def

        def call(name: str, request: Request) -> dict[str, np.ndarray]:
            inputs, outputs = signatures[name].inputs, signatures[name].outputs
            fetches = {key: tensor.name for key, tensor in outputs.items()}
            return session.run(fetches, {inputs[key].name: v for key, v in request.items()})

        yield call


def expected_answers(classifier: Classifier) -> dict[str, dict[str, np.ndarray]]:
    """For `example_requests`, by way of Pillow and the classifier itself."""
    embedder, head = classifier.embedder, classifier.head
    pictures = [decode(data, size=embedder.preprocessing.size) for data in example_images()]
    pixels = tf.stack([embedder.preprocessing.resize(picture) for picture in pictures])
    whole = tf.stack([embedder.preprocessing.resize(decode(data)) for data in example_images()])
    features = embedder.features(pixels)
    answers = {
        "serving_default": classifier.answer(features),
        "pixels": classifier.answer(embedder.features(whole)),
        "embed": {"features": features},
        "explain": classifier.answer(features),
        "explain_class": heatmaps(classifier, pixels, tf.range(2)),
    }
    if not head.needs_training:
        scores = head.score(head.adapt(features[None], tf.eye(2)[None]), features[None])
        answers["episode"] = {"probabilities": head.probabilities(scores)}
    return tf.nest.map_structure(np.asarray, answers)


def require_same(
    signature: str, found: dict[str, np.ndarray], expected: dict[str, np.ndarray]
) -> None:
    for name in expected.keys() & found.keys():
        gap = found[name] - expected[name]
        if name in RELATIVE_TOLERANCES:
            same = np.linalg.norm(gap) <= RELATIVE_TOLERANCES[name] * np.linalg.norm(expected[name])
        else:
            same = np.abs(gap).max() <= TOLERANCE
        if not (same and found["valid"].all()):
            raise FewShotError(
                f"the reloaded export's {name} in {signature} differ from the classifier's by "
                f"{np.abs(gap).max():.2g}, so nothing was published: please report this"
            )
