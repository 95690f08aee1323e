"""The papers' figures, for runs that follow the papers' protocol and for no others."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from .. import zoo
from ..data.images import ImageSet
from ..data.layouts.mini_imagenet import SMALL
from ..evaluation.episodic import EpisodicResult
from ..settings import parse_settings
from .entries import run_of

FREE_SETTINGS = ("seed", "precision", "engine", "validation_episodes")


def published_accuracy(
    model: str, trained_on: Sequence[str], images: ImageSet, result: EpisodicResult
) -> float | None:
    known = zoo.parse_yaml((zoo.ZOO / "results" / "published.yaml").read_bytes(), "published.yaml")
    run, whole = run_of(model), known["whole_sets"]

    def is_whole(name: str, classes: int, count: int) -> bool:
        return name in whole and classes == whole[name][0] and count >= whole[name][1]

    # List files are named after their folders, such as "chestX novel".
    plain = _plain(images.name.removesuffix(SMALL) if result.image_size <= 84 else images.name)
    name = next((each for each in whole if _plain(each) == plain), "")
    standard = (
        [is_whole("mini-ImageNet base", d["classes"], d["images"]) for d in run.get("data", ())]
        == [True]
        and (result.image_size <= 84 or not any(each.endswith(SMALL) for each in trained_on))
        and is_whole(name, len(images.classes), len(images))
        and (result.ways, result.queries) in ((5, 15), (5, 16))
        and result.shots in (1, 5)
        and result.episodes >= 600
        and result.image_size == run["settings"]["image_size"]
        and not result.imbalanced
        and not run["init"]  # whose training the run does not record
        and (run["validation"] or run["settings"]["select"] == "last")
    )
    for row in known["results"] if standard else ():
        shots = row.get("trained_shots", result.shots)
        recipe = zoo.resolve_recipe(row["recipe"], {"shots": shots, **row.get("set", {})})
        if (
            _deciding(asdict(recipe)) == _deciding(asdict(parse_settings(run["settings"])))
            and result.head == (recipe.test_head or recipe.head["name"])
            and result.transductive == row.get("transductive", False)
            and name in row["accuracy"]
        ):
            return row["accuracy"][name][result.shots == 5]
    return None


def _plain(name: str) -> str:
    return name.lower().replace("-", "").removesuffix(" novel")


def _deciding(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in settings.items() if key not in FREE_SETTINGS}
    return kept | {"pretrain": settings["pretrain"] and _deciding(settings["pretrain"])}
