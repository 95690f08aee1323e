"""CUB, Cars, Places and Plantae, with the class splits of Tseng et al. (ICLR 2020)."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import FewShotError
from ..images import ImageSet
from ..sources import open_image_set
from .common import from_paths, of_split, within

PLACES_PER_CLASS = 200
PLANTAE_CLASSES, PLANTAE_PER_CLASS = 200, 600


def _chosen(name: str, images: ImageSet, groups: Iterable[np.ndarray]) -> ImageSet:
    indices = sorted(index for group in groups for index in group)
    if not indices:
        raise FewShotError(f"{name} has no images: check that it was unpacked whole")
    return replace(images.subset(indices), name=name)


def cub(path: Path, split: str) -> ImageSet | None:
    root = within(path, "CUB_200_2011")
    if root is None or not (root / "images").is_dir():
        return None
    images = open_image_set(root / "images")
    return _chosen(f"CUB {split}", images, of_split(images.members(), split))


def cars(path: Path, split: str) -> ImageSet | None:
    if not (annotations := path / "devkit" / "cars_train_annos.mat").is_file():
        return None
    from scipy.io import loadmat, matlab

    try:
        rows = loadmat(annotations, squeeze_me=True)["annotations"].tolist()
        names = loadmat(str(path / "devkit" / "cars_meta.mat"), squeeze_me=True)["class_names"]
    except (matlab.MatReadError, ValueError, KeyError) as error:
        raise FewShotError(f"{path / 'devkit'} is damaged ({error}): unpack it again") from error
    classes = dict(of_split(list(enumerate(names, 1)), split))
    return from_paths(
        f"Cars {split}",
        ((classes[n], path / "cars_train" / file) for *_, n, file in rows if n in classes),
    )


def places(path: Path, split: str) -> ImageSet | None:
    root = within(path, "places365_standard")
    if root is None or not (root / "train").is_dir():
        return None

    def visible(folder: Path) -> list[Path]:  # 1.8 million files are too many to list whole
        return sorted(folder.glob("[!.]*"), key=lambda entry: entry.name)

    folders = of_split([entry for entry in visible(root / "train") if entry.is_dir()], split)
    return from_paths(
        f"Places {split}",
        ((folder.name, file) for folder in folders for file in visible(folder)[:PLACES_PER_CLASS]),
    )


def plantae(path: Path, split: str) -> ImageSet | None:
    """The original lists came from an unseeded draw, so these are not quite the same images."""
    root = within(path, "Plantae")
    if root is None or sum(entry.is_dir() for entry in root.iterdir()) < PLANTAE_CLASSES:
        return None  # someone's own plants
    images, random = open_image_set(root), np.random.default_rng(0)
    largest = sorted(images.members(), key=len)[-PLANTAE_CLASSES:]
    drawn = [random.permutation(group)[:PLANTAE_PER_CLASS] for group in largest]
    return _chosen(f"Plantae {split}", images, of_split(drawn, split))
