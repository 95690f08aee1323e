"""The benchmarks' data sets as they are distributed, with the papers' splits.

A reader takes a path and a split, and returns None if the path is not in its layout.
"""

from pathlib import Path

from ..images import ImageSet
from . import distant, list_files, mini_imagenet, natural

READERS = (
    list_files.read,
    mini_imagenet.folders,
    mini_imagenet.tables,
    mini_imagenet.pickles,
    natural.cub,
    natural.cars,
    natural.places,
    natural.plantae,
    distant.eurosat,
    distant.crop_diseases,
    distant.isic,
    distant.chest_x,
)


def open_layout(path: Path, split: str) -> ImageSet | None:
    return next((found for read in READERS if (found := read(path, split)) is not None), None)
