"""A backbone with its weights, its preprocessing and any trained head, and their folder."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from . import zoo
from .backbones import build_backbone, feature_shape
from .data.preprocessing import Preprocessing
from .errors import FewShotError, command, require_known
from .heads import HEADS, Head, build_head, head_name
from .locations import MANIFEST, WEIGHTS, model_folder
from .options import options_of
from .storage import read_manifest, write_manifest


@dataclass(frozen=True)
class Model:
    name: str
    backbone_name: str
    backbone: keras.Model
    preprocessing: Preprocessing
    default_head: str
    trained_head: Head | None = None
    about: dict[str, Any] = field(default_factory=dict)  # source, licence, how it was trained

    def head(self, name: str | None = None) -> Head:
        """The head of this name, or the default one. A head is never used untrained."""
        name = name or self.default_head
        require_known("head", name, HEADS)
        if self.trained_head and head_name(self.trained_head) == name:
            return self.trained_head
        statistics = [v for v in self.backbone.weights if v.name == "moving_mean"]
        imported_maml = type(self.trained_head) is HEADS["maml"]
        if imported_maml and statistics and not any(np.any(v.numpy()) for v in statistics):
            raise FewShotError(f"{self.name} has no running statistics: use only its maml head")
        if HEADS[name].needs_training:
            raise FewShotError(
                f"{self.name} has no trained {name} head: train one with "
                f"`{command('train', name, '--init', self.name, '--data', 'DATA')}`"
            )
        return build_head(name, self.backbone, self.preprocessing.size)

    def at_size(self, size: int | None, head: str | None = None) -> "Model":
        """For use with that head. Another, whose weights do not fit this size, is left behind."""
        if size is None:
            return self
        own = self.trained_head
        if own and feature_shape(self.backbone, own.feature, size) != own.feature_shape:
            if own.needs_training and (head or self.default_head) == head_name(own):
                raise FewShotError(
                    f"the {head_name(own)} head of {self.name} is tied to images of "
                    f"{self.preprocessing.size} px: leave out --image-size"
                )
            own = None
        return replace(self, preprocessing=replace(self.preprocessing, size=size), trained_head=own)

    def variables(self) -> dict[str, keras.Variable]:
        """Every weight under its stored name, `backbone/<layer>/<weight>` or `head/…`."""
        parts = {"backbone": self.backbone.weights}
        if self.trained_head is not None:
            parts["head"] = self.trained_head.weights
        named = {
            "/".join([part, *variable.path.split("/")[-2:]]): variable
            for part, variables in parts.items()
            for variable in variables
        }
        if len(named) < sum(map(len, parts.values())):
            raise ValueError("layers with weights need unique names to be stored")
        return named

    def backbone_digest(self) -> str:
        return _digest(self.backbone_name, self.backbone)

    def digest(self, head: str | None = None) -> str:
        """Of everything that decides this model's scores with that head."""
        scorer = self.head(head)
        settings = (self.backbone_name, self.preprocessing, head_name(scorer), options_of(scorer))
        return _digest(repr(settings), self.backbone, scorer)

    def write(self, folder: Path, dtype: str = "float32", **extra: Any) -> None:
        """Fill a new folder; `extra` joins the manifest."""
        folder.mkdir(parents=True, exist_ok=True)
        write_arrays(folder / WEIGHTS, self.variables(), dtype)
        head = self.trained_head
        description = {
            "backbone": self.backbone_name,
            "preprocessing": asdict(self.preprocessing),
            "head": self.default_head,
            "trained_head": head and {"name": head_name(head), **options_of(head)},
            "about": self.about,
        }
        write_manifest(folder / MANIFEST, description | extra)


def _digest(description: str, *layers: keras.Layer) -> str:
    digest = hashlib.sha256(description.encode())
    for variable in (variable for layer in layers for variable in layer.weights):
        digest.update(np.ascontiguousarray(variable.numpy()).data)
    return digest.hexdigest()


def write_arrays(path: Path, arrays: Mapping[str, Any], dtype: str = "float32") -> None:
    # Not `save_file`, whose files only their owner can read.
    path.write_bytes(save({name: np.array(x).astype(dtype, "C") for name, x in arrays.items()}))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        return load_file(path)
    except (SafetensorError, FileNotFoundError) as error:
        raise FewShotError(f"{path} is missing or damaged: copy the whole folder again") from error


def load_model(model: "str | Path | Model") -> Model:
    """A zoo name, a run folder or a fitted classifier's folder."""
    if isinstance(model, Model):
        return model
    folder = model_folder(model)
    if folder is not None:
        loaded = _described(str(model), read_manifest(folder / MANIFEST))
        _assign(loaded, folder / WEIGHTS)
        return loaded
    from .backbones.hub import load_hub_weights  # only these models need the hub's client

    card = zoo.model_card(str(model))
    about = {key: card[key] for key in ("source", "licence")}
    loaded = _described(str(model), {"about": about, **card})
    load_hub_weights(loaded.backbone, card["hub"])
    return loaded


def _described(name: str, description: dict[str, Any]) -> Model:
    try:
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in description["preprocessing"].items()
        }
        preprocessing = Preprocessing(**fields)
        architecture, default_head = description["backbone"], description["head"]
        options = dict(description.get("trained_head") or {})
    except (KeyError, TypeError, AttributeError) as error:
        raise FewShotError(f"the {MANIFEST} of {name} is damaged ({error!r})") from error
    backbone = build_backbone(architecture)
    head = (
        build_head(options.pop("name"), backbone, preprocessing.size, **options)
        if options
        else None
    )
    return Model(
        name,
        architecture,
        backbone,
        preprocessing,
        default_head,
        head,
        description.get("about", {}),
    )


def _assign(model: Model, path: Path) -> None:
    arrays, variables = read_arrays(path), model.variables()
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    if shapes != {name: array.shape for name, array in arrays.items()}:
        raise FewShotError(f"{path} does not hold the weights that its {MANIFEST} describes")
    for name, variable in variables.items():
        variable.assign(arrays[name].astype(np.float32, copy=False))
