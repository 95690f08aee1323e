"""Published weights from the Hugging Face Hub, read from safetensors into our backbones."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import tqdm
from safetensors import SafetensorError, safe_open

from .. import progress
from ..errors import FewShotError

FILE = "model.safetensors"
_ROLES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "scale": "lambda1",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_BLOCK_LINEARS = {
    **{part: f"attention.attention.{part}" for part in ("query", "key", "value")},
    "attention": "attention.output.dense",
    "hidden": "mlp.fc1",
    "mlp": "mlp.fc2",
}


def _timm_resnet_name(layer: str, weight: str) -> str | None:
    if stem := re.fullmatch(r"stem_(conv|bn)", layer):
        return f"{stem[1]}1.{_ROLES[weight]}"
    if not (found := re.fullmatch(r"stage(\d)_block(\d+)_(a|b|c|shortcut)_(conv|bn)", layer)):
        return None
    stage, block, place, kind = found.groups()
    shortcut = f"downsample.{int(kind == 'bn')}"
    module = shortcut if place == "shortcut" else f"{kind}{'abc'.index(place) + 1}"
    return f"layer{stage}.{int(block) - 1}.{module}.{_ROLES[weight]}"


def _dinov2_name(layer: str, weight: str) -> str | None:
    if layer == "tokens":
        return f"embeddings.{'cls_token' if weight == 'class_token' else 'position_embeddings'}"
    outer = {"patches": "embeddings.patch_embeddings.projection", "final_norm": "layernorm"}
    if layer in outer:
        return f"{outer[layer]}.{_ROLES[weight]}"
    if not (block := re.fullmatch(r"block(\d+)", layer)):
        return None
    part, role = weight.split("_")
    half = 1 if part == "attention" else 2
    modules = {"gamma": f"norm{half}", "beta": f"norm{half}", "scale": f"layer_scale{half}"}
    module = modules.get(role, _BLOCK_LINEARS[part])
    return f"encoder.layer.{int(block[1]) - 1}.{module}.{_ROLES[role]}"


LAYOUTS = {"timm-resnet": _timm_resnet_name, "dinov2": _dinov2_name}


def load_hub_weights(backbone: keras.Model, sources: Iterable[Mapping[str, Any]]) -> None:
    """Set every weight from a card's `hub` list: `repository`, `revision`, `bytes`, `layout`."""
    waiting = {tuple(variable.path.split("/")[-2:]): variable for variable in backbone.weights}
    for source in sources:
        path = download(source)
        try:
            with safe_open(path, "numpy") as arrays:
                for layer, weight in list(waiting):
                    if name := LAYOUTS[source["layout"]](layer, weight):
                        variable = waiting.pop((layer, weight))
                        variable.assign(_arranged(arrays.get_tensor(name), variable))
        except SafetensorError as error:
            raise FewShotError(f"{path} is damaged: delete it and the file it links to") from error
    if waiting:
        raise ValueError(f"no source holds {'/'.join(next(iter(waiting)))}")


def _arranged(array: np.ndarray, variable: keras.Variable) -> np.ndarray:
    if not variable.name.endswith("kernel"):
        return array.reshape(variable.shape)
    return array.transpose(*range(2, array.ndim), 1, 0)  # PyTorch has outputs, inputs, window


def download(source: Mapping[str, Any]) -> str:
    """The file's path in the Hub's cache. Once it is there, no request is made."""
    repository, revision = source["repository"], source["revision"]
    if isinstance(cached := try_to_load_from_cache(repository, FILE, revision=revision), str):
        return cached
    with progress.task(f"Downloading {repository}", source["bytes"]) as advance:
        try:
            return hf_hub_download(repository, FILE, revision=revision, tqdm_class=_bar(advance))
        except Exception as error:  # the client's HTTP and storage libraries each have their own
            raise FewShotError(
                f"could not download {repository} from the Hugging Face Hub "
                f"({type(error).__name__}): check the connection and the free disk space, "
                "or use --model ldpnet-resnet10, which needs no download"
            ) from error


def _bar(advance: progress.Advance) -> type[tqdm]:
    """A progress bar for the Hub's client that draws nothing and reports to `advance`."""

    class Bar(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "disable": True})

        def update(self, n: Any = 1) -> None:
            advance(n)

        # With these the client does not open a second bar for the same bytes.
        def update_transfer(self, *_: Any, **__: Any) -> None:
            pass

        set_transfer_postfix_str = update_transfer

    return Bar
