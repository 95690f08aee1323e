"""Everything that decides a training run, with its defaults and limits."""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from .errors import FewShotError, require_known

Count = Annotated[int, 1, math.inf]
Natural = Annotated[int, 0, 2**31 - 1]
Share = Annotated[float, 0, 1]
Amount = Annotated[float, 0, math.inf]


@dataclass(frozen=True)
class Augmentation:
    """One random view of an image. The defaults are the papers' standard training pipeline."""

    crop_area: tuple[Share, Share] | None = (0.08, 1.0)  # None resizes the whole image
    shift: Natural = 0  # pad with this many black pixels, then crop back at random
    flip: Share = 0.5
    jitter: Share = 1.0  # probability of the colour changes
    jitter_strength: Share = 0.4
    hue: Annotated[float, 0, 0.5] = 0.0  # in turns; above 0, the changes come in random order
    grey: Share = 0.0
    blur: Share = 0.0
    blur_sigma: tuple[Amount, Amount] = (0.1, 2.0)  # in pixels
    erase: Share = 0.0


@dataclass(frozen=True)
class LocalCrops(Augmentation):
    count: Count = 6
    scale: Share = 96 / 224  # a crop's side, as a share of the image size


@dataclass(frozen=True)
class Optimizer:
    name: Literal["adam", "nesterov"] = "adam"
    learning_rate: Amount = 1e-3
    weight_decay: Amount = 0.0
    schedule: Literal["constant", "one-cycle", "steps"] = "constant"
    # For "steps": from this share of the run on, multiply the initial rate by this factor.
    steps: tuple[tuple[Share, Amount], ...] = ()


@dataclass(frozen=True)
class Settings:
    learner: dict[str, Any]  # its name, and its constructor's options
    head: dict[str, Any] = field(default_factory=lambda: {"name": "proto"})  # likewise
    test_head: str | None = None  # the model's default head, if not the one it trains with
    backbone: str = "resnet10"
    image_size: Annotated[int, 16, 4096] = 224
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    margin: Annotated[float, 1, 2] = 1.15
    epochs: Natural = 400
    episodes: Count | None = 100  # in an epoch; None makes an epoch one pass over the images
    episodes_per_step: Count = 1
    batch_size: Annotated[int, 2, math.inf] = 16  # images in a supervised step
    ways: Annotated[int, 2, math.inf] = 5
    shots: Count = 5
    queries: Count = 16
    optimizer: Optimizer = Optimizer()
    augmentation: Augmentation = Augmentation()
    local_crops: LocalCrops | None = None
    validation_episodes: Count = 100
    select: Literal["best", "last"] = "best"  # the best on --val; without --val, the last
    seed: Natural = 0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    protocol: Literal["inductive", "paper"] = "inductive"
    lrp: bool = False
    engine: Literal["native", "innvestigate"] = "native"
    pretrain: "Settings | None" = None


def parse_settings(values: Any) -> Settings:
    """Check plain data against `Settings`; an unknown key or a bad value is named."""
    return _convert(values, Settings, "")


def _convert(value: Any, kind: Any, key: str) -> Any:
    origin, parts = get_origin(kind), get_args(kind)

    def require(holds: bool, expected: str) -> None:
        if not holds:
            raise FewShotError(f"{key or 'a recipe'} must be {expected}, not {value!r}")

    if origin in (Union, UnionType):
        return None if value is None and NoneType in parts else _convert(value, parts[0], key)
    if origin is Annotated:
        number, (low, high) = _convert(value, parts[0], key), parts[1:]
        require(low <= number <= high, f"at least {low}" if number < low else f"at most {high}")
        return number
    if origin is Literal:
        require(value in parts, " or ".join(parts))
    elif origin is tuple:
        require(isinstance(value, list | tuple), "a list")
        kinds = parts[:1] * len(value) if parts[-1] is Ellipsis else parts
        require(len(value) == len(kinds), f"a list of {len(kinds)}")
        return tuple(_convert(item, each, key) for item, each in zip(value, kinds, strict=True))
    elif origin is dict:
        require(isinstance(value, dict) and type(value.get("name")) is str, "a mapping with a name")
    elif isinstance(kind, type) and is_dataclass(kind):
        require(isinstance(value, dict), "a mapping")
        require(kind is not Settings or "learner" in value, "a mapping that names a learner")
        prefix, hints = f"{key}." if key else "", get_type_hints(kind, include_extras=True)
        for name in value:
            require_known("setting", f"{prefix}{name}", [prefix + f.name for f in fields(kind)])
        return kind(**{name: _convert(v, hints[name], prefix + name) for name, v in value.items()})
    elif kind is float:
        require(type(value) in (int, float) and math.isfinite(value), "a number")
        return float(value)
    else:
        require(
            type(value) is kind, {int: "a whole number", bool: "true or false"}.get(kind, "text")
        )
    return value
