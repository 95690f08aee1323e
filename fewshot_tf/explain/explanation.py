"""What explaining one image gives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..classifier import Prediction
from ..errors import require_known
from .overlay import MAX_SIDE, overlay

SHOWN_CLASSES = 3


@dataclass(frozen=True, eq=False)
class Heatmap:
    """A map of one picture. It is computed when first read, so unused maps cost nothing."""

    picture: np.ndarray = field(repr=False)  # upright uint8 [H, W, 3]
    compute: Callable[[], Any] = field(repr=False)

    @cached_property
    def relevance(self) -> np.ndarray:
        """[height, width] of the model's input, which is the whole picture resized."""
        return np.asarray(self.compute(), np.float32)

    def overlay(self, max_side: int = MAX_SIDE) -> np.ndarray:
        """The map drawn over the picture, in the picture's proportions: uint8 RGB."""
        return _compiled_overlay(max_side)(self.picture, self.relevance).numpy()


@dataclass(frozen=True)
class Example:
    """A support image. Its `share` is of the falls in its class's lead as each is left out."""

    name: str
    share: float
    heatmap: Heatmap


@dataclass(frozen=True)
class Evidence:
    """The case for one class."""

    label: str
    probability: float
    heatmap: Heatmap
    examples: tuple[Example, ...] = ()  # the most influential first
    attention: tuple[Heatmap, ...] = ()  # CAN's: on the query, and on the first example


@dataclass(frozen=True)
class Explanation:
    prediction: Prediction
    method: str
    classes: tuple[Evidence, ...]  # the explained class, then the likeliest others
    relevance: np.ndarray = field(init=False, repr=False, compare=False)  # of the explained class

    def __post_init__(self) -> None:
        # Read at once, so that a model that cannot be explained fails here.
        object.__setattr__(self, "relevance", self.classes[0].heatmap.relevance)

    @property
    def picture(self) -> np.ndarray:
        return self.classes[0].heatmap.picture

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """As a .png picture, an .html page or .npz arrays."""
        from .saving import save_explanations  # the writers build on this class

        save_explanations([self], path, overwrite=overwrite)


def ranked_classes(prediction: Prediction, target: str | None) -> list[int]:
    """The index of the target, if there is one, and then the others' from the likeliest."""
    labels, probabilities = zip(*prediction.probabilities.items(), strict=True)
    order = np.argsort(np.negative(probabilities), kind="stable").tolist()
    if target is not None:
        require_known("class", target, labels)
        order.insert(0, labels.index(target))
    return list(dict.fromkeys(order))


@cache
def _compiled_overlay(max_side: int) -> Any:
    specs = [tf.TensorSpec((None, None, 3), tf.uint8), tf.TensorSpec((None, None))]
    return tf.function(partial(overlay, max_side=max_side), specs, autograph=False)
