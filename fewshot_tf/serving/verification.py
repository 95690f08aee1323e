"""Reloading an export, and comparing it with the classifier that it came from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ..classifier import Classifier
from ..data.decoding import decode
from ..errors import FewShotError
from ..explain.heatmaps import heatmaps
from .requests import Arrays, example_images
from .versions import GRAPH

TOLERANCE = 1e-3  # in probability
RELEVANCE_TOLERANCE = 0.05  # of the map's norm: dividing by sums near zero magnifies rounding
_UNPORTABLE_PREFIXES = ("_", "Xla", "PyFunc", "EagerPyFunc")  # "_" includes oneDNN's ops
_HALF_PRECISION = (tf.bfloat16.as_datatype_enum, tf.float16.as_datatype_enum)


def read_graph(version: Path) -> MetaGraphDef:
    return SavedModel.FromString((version / GRAPH).read_bytes()).meta_graphs[0]


def require_portable(saved: MetaGraphDef, subject: str) -> None:
    """Only standard ops, in full precision."""
    for node in (node for part in saved.graph_def.library.function for node in part.node_def):
        compiled = "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b
        if compiled or node.op.startswith(_UNPORTABLE_PREFIXES):
            raise FewShotError(
                f"{subject} cannot be exported, as it needs {'XLA' if compiled else node.op}: "
                "use TensorFlow's standard operations, without jit_compile"
            )
        if node.op == "Cast" and node.attr["DstT"].type in _HALF_PRECISION:
            raise FewShotError(
                f"{subject} computes in half precision, and exports are float32: "
                "load it again under Keras' float32 policy"
            )


@contextmanager
def session(saved: MetaGraphDef) -> Iterator[Callable[[str, Arrays], Arrays]]:
    """Call signatures as TF Serving does: in a session, with none of this package's objects."""
    graph = tf.Graph()
    with graph.as_default():
        tf.graph_util.import_graph_def(saved.graph_def, name="")

    def call(name: str, request: Arrays) -> Arrays:
        inputs, outputs = saved.signature_def[name].inputs, saved.signature_def[name].outputs
        fetches = {key: tensor.name for key, tensor in outputs.items()}
        return running.run(fetches, {inputs[key].name: value for key, value in request.items()})

    running = tf.compat.v1.Session(graph=graph)
    try:
        yield call
    finally:
        running.close()


def expected_answers(classifier: Classifier) -> dict[str, Arrays]:
    """To `example_requests`, by way of Pillow. The other signatures are parts of these."""
    preprocessing, head = classifier.model.preprocessing, classifier.head
    pictures = [decode(data, size=preprocessing.size) for data in example_images()]
    pixels = tf.stack([preprocessing.resize(picture) for picture in pictures])
    features = classifier.embedder.features(pixels)
    explained = heatmaps(classifier, pixels, tf.range(2))
    del explained["target"]
    answers = {"serving_default": classifier.answer(features), "explain_class": explained}
    if classifier.takes_new_classes:
        scores = head.score(head.adapt(features[None], tf.eye(2)[None]), features[None])
        answers["episode"] = {"probabilities": head.probabilities(scores)}
    return tf.nest.map_structure(np.asarray, answers)


def require_same(signature: str, found: Arrays, expected: Arrays) -> None:
    for name, values in expected.items():
        if name == "relevance":
            gap = np.linalg.norm(found[name] - values) / (np.linalg.norm(values) or 1)
        else:
            gap = np.abs(found[name] - values).max()
        if not gap <= (RELEVANCE_TOLERANCE if name == "relevance" else TOLERANCE):
            raise FewShotError(
                f"reloaded, the export's {signature} is {gap:.2g} away from the classifier in "
                f"{name}, so nothing was published: please report this"
            )
