"""Labelled sets from folders and zips of <class>/<image>, and images to classify."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import FewShotError
from .images import ImageFile, ImageSet, path_text
from .listing import Listing, find_archive, list_images

_TRAINING_SPLITS = {"train", "training"}
_SPLITS = _TRAINING_SPLITS | {"test", "testing", "val", "valid", "validation", "dev", "eval"}


def open_image_set(path: str | os.PathLike[str]) -> ImageSet:
    """The images of a folder or zip, labelled by their top folders. No image is read yet."""
    path = root = Path(path)
    listing = _list_some(path)
    while wrapper := _wrapper(listing):
        if path.is_dir():
            raise FewShotError(
                f"{path} holds only the folder {wrapper!r}: pass {path / wrapper} if the folders "
                "in that are the classes"
            )
        listing, root = _descend(listing, wrapper), root / wrapper
    classes = sorted(name for name in listing.folders if "/" not in name)
    _refuse_splits(root, listing, classes)
    _refuse_loose_images(root, listing, classes)
    index = {name: label for label, name in enumerate(classes)}
    labels = np.array([index[file.name.partition("/")[0]] for file in listing.images])
    if empty := np.setdiff1d(range(len(classes)), labels).tolist():
        raise FewShotError(
            f"class {classes[empty[0]]!r} of {root} has no images: add some, or remove its folder"
        )
    name = path.resolve().name if path.is_dir() else path.stem
    if name in ("base", "val", "novel"):  # as LDP-net's code arranges its targets
        name = f"{path.resolve().parent.name} {name}"
    return ImageSet(path_text(name), tuple(classes), tuple(listing.images), labels)


def find_images(paths: Iterable[str | os.PathLike[str]]) -> list[ImageFile]:
    """Files, and the images in folders and zips, in argument order.

    A missing file is listed too, and fails when it is read.
    """
    found: list[ImageFile] = []
    for path in map(Path, paths):
        if path.is_dir() or find_archive(path):
            found += _list_some(path).images
        else:
            found.append(ImageFile.on_disk(path, path_text(path.name)))
    return found


def _list_some(path: Path) -> Listing:
    listing = list_images(path)
    if not listing.images:
        raise FewShotError(f"{path} holds no images: check the path")
    return listing


def _wrapper(listing: Listing) -> str | None:
    """The one top folder, if it is a wrapping and not a class."""
    tops = [name for name in listing.folders if "/" not in name]
    names = [file.name for file in listing.images]
    nested = all("/" in name for name in names) and any(name.count("/") > 1 for name in names)
    return tops[0] if len(tops) == 1 and nested else None


def _descend(listing: Listing, top: str) -> Listing:
    start = len(top) + 1
    return Listing(
        [replace(file, name=file.name[start:]) for file in listing.images],
        {name[start:] for name in listing.folders - {top}},
    )


def _refuse_splits(root: Path, listing: Listing, classes: list[str]) -> None:
    splits = [name for name in classes if name.lower() in _SPLITS]
    # One such name proves little: a train is a vehicle, and "valid" the opposite of "invalid".
    subfolders = Counter(name.rpartition("/")[0] for name in listing.folders)
    divided = [name for name in classes if subfolders[name] > 1]
    if len(splits) > 1 or (splits and divided == splits):
        first = next((name for name in splits if name.lower() in _TRAINING_SPLITS), splits[0])
        raise FewShotError(
            f"{root} holds the splits {', '.join(splits)}, not classes: "
            f"pass one of them, such as {root / first}"
        )


def _refuse_loose_images(root: Path, listing: Listing, classes: list[str]) -> None:
    loose = [file for file in listing.images if "/" not in file.name]
    if loose and not classes:
        raise FewShotError(f"{root} has no class folders: arrange its images as <class>/<image>")
    if loose:
        raise FewShotError(
            f"{len(loose)} image(s) lie beside the class folders, such as {loose[0].path}: "
            "move each into its class or out of the data"
        )
