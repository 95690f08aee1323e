"""The `base.json`, `val.json` and `novel.json` lists of Chen et al.'s code and its descendants."""

import json
import re
from itertools import takewhile
from pathlib import Path, PurePosixPath

from ...errors import FewShotError
from ..images import ImageSet
from .common import SPLITS, from_paths

SEARCHED_PARENTS = 3  # the list's folder, filelists/, and the project's


def read(path: Path, split: str) -> ImageSet | None:
    if path.is_dir() and any(_is_list(path / f"{name}.json") for name in SPLITS):
        if not (path / f"{split}.json").is_file():
            raise FewShotError(f"{path} has no {split}.json: pass the list to use, by its name")
        path = path / f"{split}.json"
    if path.suffix != ".json" or not path.is_file():
        return None
    labels, names = _parsed(path)
    name = f"{path.resolve().parent.name} {path.stem}"
    return from_paths(name, zip(labels, _located(names, path), strict=True))


def _is_list(path: Path) -> bool:
    """Class folders may have other annotations beside them, under the same names."""
    return path.is_file() and b'"image_labels"' in path.read_bytes()


def _parsed(path: Path) -> tuple[list[str], list[PurePosixPath]]:
    data = path.read_bytes()
    # The lists' writers do not escape Windows paths. A path may hold \n, but hardly \uXXXX.
    if b"\\" in re.sub(rb'\\([\\/"]|u[0-9a-fA-F]{4})', b"", data):
        data = data.replace(b"\\", b"/")
    try:
        lists = json.loads(data)
        classes = dict(enumerate(map(str, lists["label_names"])))
        labels = [classes[number] for number in lists["image_labels"]]
        names = [PurePosixPath(name.replace("\\", "/")) for name in lists["image_names"]]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise FewShotError(
            f"{path} is not a list of label_names, image_names and image_labels "
            f"({type(error).__name__}: {error})"
        ) from error
    if len(labels) != len(names) or not names:
        raise FewShotError(
            f"{path} has {len(names)} images and {len(labels)} labels: write it again"
        )
    return labels, names


def _located(names: list[PurePosixPath], listing: Path) -> list[Path]:
    """Where the files are now: as listed, or under the longest ending of their common folder."""
    folders = {name.parent.parts for name in names}
    columns = takewhile(lambda steps: len(set(steps)) == 1, zip(*folders, strict=False))
    shared = [steps[0] for steps in columns]
    tails = [Path(*name.parts[len(shared) :]) for name in names]
    near = listing.absolute().parents[:SEARCHED_PARENTS]
    for start in range(len(shared) + 1):
        for root in (folder.joinpath(*shared[start:]) for folder in near):
            if any((root / tail).is_file() for tail in tails[:: len(tails) // 10 + 1]):
                return [root / tail for tail in tails]
    raise FewShotError(
        f"the images of {listing} are not at {names[0]}: put or link the folder "
        f"{shared[-1] if shared else names[0].parts[0]!r} beside the list"
    )
