"""Reading the zoo: recipes and model cards. Nothing here loads TensorFlow."""

import re
from collections.abc import Mapping
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from .errors import FewShotError, require_known
from .settings import Settings, parse_settings

ZOO = Path(str(files("fewshot_zoo")))
# Both stages must agree on these, so pre-training takes them from the last stage.
SHARED_WITH_PRETRAINING = (
    *("backbone", "image_size", "interpolation", "margin", "seed", "precision"),
    *("ways", "shots", "queries"),  # of its validation episodes
)


class _Loader(yaml.SafeLoader):
    """Reads 1e-4 as a number, as YAML 1.2 does and 1.1 does not."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise FewShotError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error


def recipe_names() -> list[str]:
    return sorted(path.stem for path in ZOO.glob("recipes/*.yaml"))


def model_names() -> list[str]:
    return sorted(path.stem for path in ZOO.glob("models/*.yaml"))


def model_card(name: str) -> dict[str, Any]:
    require_known("zoo model", name, model_names())
    return parse_yaml((ZOO / "models" / f"{name}.yaml").read_bytes(), name)


def read_recipe(recipe: str, extended: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A zoo recipe or a recipe file, on top of the one that it `extends`."""
    path = ZOO / "recipes" / f"{recipe}.yaml" if recipe in recipe_names() else Path(recipe)
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise FewShotError(f"the recipe file {recipe} does not exist")
        require_known("recipe", recipe, recipe_names())
    if path.resolve() in extended:
        raise FewShotError(f"the recipe {recipe} extends itself")
    values = parse_yaml(path.read_bytes(), recipe)
    if not isinstance(values, dict):
        raise FewShotError(f"{recipe} is not a recipe: it must map settings to values")
    if (base := values.pop("extends", None)) is None:
        return values
    base = base if base in recipe_names() else str(path.parent / str(base))
    return _merge(read_recipe(base, (*extended, path.resolve())), values)


def resolve_recipe(
    recipe: str, overrides: Mapping[str, Any] | None = None, *, demo: bool = False
) -> Settings:
    """The recipe's settings, then its demo settings if asked, then `{"dotted.key": value}`."""
    name_first = sorted((overrides or {}).items(), key=lambda pair: pair[0] != "head.name")
    changes = [_nested(key, value) for key, value in name_first]
    values = reduce(_merge, changes, _stage(recipe, demo))
    if isinstance(first := values.get("pretrain"), dict):
        shared = {key: values[key] for key in SHARED_WITH_PRETRAINING if key in values}
        base = _stage(str(first.pop("extends", "pretrain")), demo)
        values["pretrain"] = reduce(_merge, (shared, first), base)
    return parse_settings(values)


def _stage(recipe: str, demo: bool) -> dict[str, Any]:
    values = read_recipe(recipe)
    values.pop("description", None)
    short = values.pop("demo", None)
    if not demo:
        return values
    common = parse_yaml((ZOO / "demo.yaml").read_bytes(), "demo.yaml")
    return reduce(_merge, (common, short or {}), values)


def _nested(key: str, value: Any) -> dict[str, Any]:
    first, _, rest = key.partition(".")
    return {first: _nested(rest, value) if rest else value}


def _merge(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    old, new = (each.get("head") for each in (base, change))
    if (
        isinstance(old, dict)
        and isinstance(new, dict)
        and (old | new).get("name") != old.get("name")
    ):
        base = {**base, "head": {}}  # another head has other options
    return {**base, **{key: _merge(base.get(key), value) for key, value in change.items()}}
