"""Explanations of a user's own Keras classifier, from its `.keras` file."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from ..backbones.folding import folded_forward, merge_affine
from ..backbones.graph import INPUT, Graph, behaves_as, flatten
from ..classifier import Prediction
from ..data.decoding import decode_file
from ..data.images import ImageFile
from ..errors import FewShotError, require_known
from .cam import activation_map
from .composites import DEFAULT_COMPOSITE, Composite
from .engines import find_engine
from .explanation import SHOWN_CLASSES, Evidence, Explanation, Heatmap, ranked_classes
from .layer_rules import activation_name
from .overlay import LUMA
from .scalings import CHOICES, SCALINGS, Scaling

log = logging.getLogger(__name__)

BYTE_RESCALINGS = (1 / 256, 1 / 127)  # a first layer that scales by this much expects 0–255


class KerasExplainer:
    """As `Explainer`. The file does not say how pixels were scaled, so `preprocess` must."""

    def __init__(
        self,
        path: str | Path,
        method: str = "lrp",
        composite: str | Composite = DEFAULT_COMPOSITE,
        engine: str = "native",
        *,
        preprocess: str | None = None,
        size: int | None = None,
        labels: Sequence[str] | None = None,
    ) -> None:
        require_known("method for a .keras model", method, ("lrp", "cam"))
        self.method, self.composite, self.propagate = method, composite, find_engine(engine)
        model = _load(path)
        graph = flatten(model)
        self.shape = _input_shape(model, size)
        self.scaling = _scaling(graph, preprocess, self.shape[-1])
        self.logits, self.ending = _up_to_logits(graph, self.shape)
        units = self.logits.output.shape[-1]
        self.binary = units == 1
        self.classes = _classes(labels, max(units, 2))
        self._forward = tf.function(folded_forward(self.logits), autograph=False)
        self._map = (
            tf.function(self._map_of, autograph=False) if engine == "native" else self._map_of
        )

    def __call__(self, file: ImageFile, target: str | None = None) -> Explanation:
        picture = decode_file(file, size=max(self.shape[:2]))
        pixels = tf.image.resize(picture, self.shape[:2], antialias=True).numpy()
        images = self.scaling.apply(pixels if self.shape[-1] == 3 else pixels @ np.c_[list(LUMA)])
        images = tf.constant(images[None])
        shares = self._probabilities(tf.cast(self._forward(images), tf.float32))
        probabilities = dict(zip(self.classes, shares.tolist(), strict=True))
        best = self.classes[shares.argmax()]
        prediction = Prediction(
            file.path, "keras", best, probabilities[best], probabilities, None, None
        )
        classes = tuple(
            Evidence(
                self.classes[index],
                float(shares[index]),
                Heatmap(picture, partial(self._map, images, self._selector(index))),
            )
            for index in ranked_classes(prediction, target)[:SHOWN_CLASSES]
        )
        return Explanation(prediction, self.method, classes)

    def _probabilities(self, logits: tf.Tensor) -> np.ndarray:
        logits = tf.reshape(logits, [-1])
        if self.binary:
            return tf.sigmoid(tf.concat([-logits, logits], 0)).numpy()
        return (tf.sigmoid if self.ending == "sigmoid" else tf.nn.softmax)(logits).numpy()

    def _selector(self, index: int) -> tf.Tensor:
        """Multiplies the logits to leave this class's."""
        return (
            tf.constant([2.0 * index - 1]) if self.binary else tf.one_hot(index, len(self.classes))
        )

    def _map_of(self, images: tf.Tensor, selector: tf.Tensor) -> tf.Tensor:
        if self.method == "cam":
            graph = merge_affine(flatten(self.logits))
            return activation_map(graph, images, lambda logits: logits * selector)[0]
        bounds = [self.scaling.apply(np.full(self.shape[-1], level)) for level in (0, 255)]
        relevance = self.propagate(
            self.logits,
            images,
            lambda logits: logits * selector,
            composite=self.composite,
            bounds=tuple(bounds),
        )
        return tf.reduce_sum(relevance[0], -1)


def _load(path: str | Path) -> keras.Model:
    try:
        # An absolute path, because Keras would fetch a name that looks like an address.
        model = keras.saving.load_model(Path(path).absolute(), compile=False, safe_mode=True)
    except Exception as error:  # Keras has no type of error for a file that it cannot rebuild
        cause = " ".join(str(error).split()).split(". ")[0][:200]
        raise FewShotError(
            f"cannot load {path} in safe mode ({cause}): if it has Lambda or custom layers, "
            "load it yourself in Python and call fewshot_tf.lrp"
        ) from error
    if len(getattr(model, "outputs", None) or ()) > 1:
        raise FewShotError(f"{path} has several outputs: call fewshot_tf.lrp with one as `output`")
    return model


def _input_shape(model: keras.Model, size: int | None) -> tuple[int, int, int]:
    shape = tuple(model.inputs[0].shape[1:])
    if len(shape) != 3 or shape[-1] not in (1, 3):
        raise FewShotError(
            f"the model takes inputs of the shape {shape}, not height, width and 1 or 3 channels: "
            "call fewshot_tf.lrp with your own arrays"
        )
    height, width = (side or size for side in shape[:2])
    if height is None or width is None:
        raise FewShotError("the model takes any size: give the one it was trained at, --image-size")
    if size and None not in shape and (height, width) != (size, size):
        raise FewShotError(f"the model takes {width}×{height} px only: leave out --image-size")
    return height, width, shape[-1]


def _scaling(graph: Graph, name: str | None, channels: int) -> Scaling:
    if name is None:
        if not _rescales_bytes(graph):
            raise FewShotError(
                f"the model does not say how its input is scaled: pass --preprocess with {CHOICES}"
            )
        log.info("The model rescales its own input, so it gets pixels in 0-255")
        name = "0-255"
    require_known("preprocessing", name, SCALINGS)
    if np.size(SCALINGS[name].mean) > channels:
        raise FewShotError(f"--preprocess {name} is for colour, and the model takes one channel")
    return SCALINGS[name]


def _rescales_bytes(graph: Graph) -> bool:
    """Whether the first step other than resizing and augmentation divides by about 255 or 127.5."""
    for step in graph.steps:
        layer = step.operation
        if behaves_as(layer, keras.layers.Rescaling):
            return bool(np.all(np.clip(layer.scale, *BYTE_RESCALINGS) == layer.scale))
        if not type(layer).__name__.startswith(("Random", "Resizing", "CenterCrop")):
            break
    return False


def _up_to_logits(graph: Graph, shape: tuple[int, ...]) -> tuple[keras.Model, str | None]:
    """The model without its final softmax or sigmoid, and which that was."""
    if len(graph.shape) < 2 or any(size != 1 for size in graph.shape[1:-1]) or not graph.steps:
        raise FewShotError(f"the model returns the shape {graph.shape}, not a score for each class")
    while graph.steps[-1].inputs != (INPUT,) and _only_casts(graph.steps[-1].operation):
        graph = graph.up_to(graph.steps[-1].inputs[0])
    last, ending = graph.steps[-1], activation_name(merge_affine(graph).steps[-1].operation)
    if ending not in ("softmax", "logsoftmax", "sigmoid"):
        log.info("The model ends in no softmax or sigmoid, so its outputs are read as logits")
    elif activation_name(last.operation):
        graph = graph.up_to(last.inputs[0])
    else:
        last.operation.activation = keras.activations.linear  # on this private copy of the model
    images = keras.Input(shape)
    return keras.Model(images, graph.run(images)[graph.output]), ending


def _only_casts(operation: object) -> bool:
    """As the last layer of a mixed-precision model does."""
    return activation_name(operation) == "linear" or behaves_as(operation, keras.layers.Identity)


def _classes(labels: Sequence[str] | None, count: int) -> tuple[str, ...]:
    if labels is None:
        return tuple(map(str, range(count)))
    if len(labels) != count:
        raise FewShotError(f"got {len(labels)} labels for {count} classes: give one on each line")
    # ImageNet has two classes called "crane".
    return tuple(
        f"{name} ({n})" if labels.count(name) > 1 else name for n, name in enumerate(labels)
    )
