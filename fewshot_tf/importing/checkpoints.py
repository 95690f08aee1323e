"""Recognising a checkpoint's backbone and head, and filling ours from it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ..backbones import build_backbone, feature_shape
from ..data.preprocessing import Preprocessing
from ..errors import FewShotError
from ..heads import HEADS, build_head
from ..models import Model
from .names import UNNEEDED, tensor_names
from .reading import read_tensors

Tensors = Mapping[str, np.ndarray]


def import_checkpoint(path: str | Path, image_size: int | None = None, egt: bool = False) -> Model:
    """RelationNet and GNN heads come in the papers' batch mode, until they are calibrated.

    `egt` gives RelationNet and CAN the test settings of Sun et al.'s code.
    """
    tensors = read_tensors(Path(path))
    name, options = _head(tensors)
    architecture = _architecture(tensors, name, path)
    size = image_size or (224 if architecture == "resnet10" else 84)
    preprocessing = Preprocessing(size)
    if name == "can":
        preprocessing = Preprocessing(size, interpolation="bicubic", margin=1.15 if egt else 1.0)
    if egt and name in ("can", "relationnet"):
        options["accumulate"] = True
    backbone = build_backbone(architecture)
    head = build_head(name, backbone, size, **options) if HEADS[name].needs_training else None
    about = {"source": f"imported from {Path(path).name}"}
    model = Model(str(path), architecture, backbone, preprocessing, name, head, about)
    _fill(model, tensors)
    return model


def _architecture(tensors: Tensors, head: str, path: str | Path) -> str:
    if "trunk.4.C1.weight" in tensors:
        return "resnet10"
    if "base.conv1.weight" in tensors:
        return "resnet12"
    if "trunk.0.C.weight" in tensors:
        return "conv4-relation" if head == "relationnet" else "conv4"
    raise FewShotError(f"{path} holds none of the papers' ResNet-10, ResNet-12 and Conv-4")


def _head(tensors: Tensors) -> tuple[str, dict[str, Any]]:
    if (last := tensors.get("gnn.layer_last.fc.weight")) is not None:
        return "gnn", {"ways": len(last), "protocol": "paper"}
    means = [tensor for name, tensor in tensors.items() if name.endswith("running_mean")]
    if "classifier.bias" in tensors and not any(map(np.any, means)):  # MAML records none
        return "maml", {"ways": len(tensors["classifier.bias"]), "protocol": "paper"}
    marks: dict[str, tuple[str, dict[str, Any]]] = {
        "relation_module.fc1.weight": ("relationnet", {"protocol": "paper"}),
        "relation.fc3.weight": ("tpn", {}),
        "FCE.lstmcell.x2h.weight": ("matchingnet", {"shared_lstm": True}),
        "cam.conv2.weight": ("can", {}),
    }
    return next((head for mark, head in marks.items() if mark in tensors), ("logreg", {}))


def _fill(model: Model, tensors: Tensors) -> None:
    unused = {name for name in tensors if not UNNEEDED.fullmatch(name)}
    batch_only = model.default_head == "maml"
    for stored, variable in model.variables().items():
        part, layer, weight = stored.split("/")
        names = tensor_names(model.backbone_name, layer, weight)
        unused.difference_update(names)
        if missing := [name for name in names if name not in tensors]:
            has_none = batch_only or (part == "head" and model.head().uses_other_queries)
            if weight.startswith("moving_") and has_none:
                continue
            raise FewShotError(f"{model.name} lacks {missing[0]}: it is another architecture")
        array = sum((tensors[name] for name in names[1:]), tensors[names[0]])
        if array.size != np.prod(variable.shape):
            raise FewShotError(
                f"{names[0]} of {model.name} has the shape {array.shape}, which does not suit a "
                f"{model.backbone_name} at {model.preprocessing.size} px: check --image-size"
            )
        variable.assign(_reordered(_arranged(array, variable), model, layer))
    if unused:
        raise FewShotError(f"{model.name} also holds {min(unused)}: it is another architecture")


def _arranged(array: np.ndarray, variable: keras.Variable) -> np.ndarray:
    """PyTorch's kernels are outputs, inputs, window. A 1 × 1 window may be our dense layer."""
    if variable.name.endswith("kernel"):
        array = array.transpose(*range(2, array.ndim), 1, 0)
    return array.reshape(variable.shape)


def _reordered(array: np.ndarray, model: Model, layer: str) -> np.ndarray:
    """PyTorch flattens a map channel by channel, and we position by position."""
    *sides, channels = feature_shape(model.backbone, "map", model.preprocessing.size)
    flat = model.backbone_name == "conv4"
    if flat and layer.endswith("_lstm"):
        axes, positions = list(range(array.ndim)), sides[0] * sides[1]
    elif array.ndim == 2 and (
        layer == "relation_hidden" or (flat and layer in ("embedding", "classifier"))
    ):
        axes, positions = [0], len(array) // channels
    else:
        return array
    for axis in axes:
        order = np.arange(array.shape[axis]).reshape(-1, channels, positions).swapaxes(1, 2)
        array = array.take(order.ravel(), axis)
    return array
