"""mini-ImageNet, in the three forms in which it circulates."""

import codecs
import pickle
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import FewShotError
from ..decoding import encode_png
from ..images import ImageFile, ImageSet, path_text
from ..sources import open_image_set
from .common import from_paths, gathered, read_table, within

NAMES = {"base": "train", "val": "val", "novel": "test"}
PICKLES = {**NAMES, "base": "train_phase_train"}
SMALL = " at 84 px"
WORDNET_ID = r"n\d{8}"


def folders(path: Path, split: str) -> ImageSet | None:
    root = within(path, "mini_imagenet_full_size") or path
    parts = [root / name for name in NAMES.values()]
    if not all(any(re.fullmatch(WORDNET_ID, c.name) for c in part.glob("n*")) for part in parts):
        return None
    return replace(open_image_set(root / NAMES[split]), name=f"mini-ImageNet {split}")


def tables(path: Path, split: str) -> ImageSet | None:
    """Ravi and Larochelle's lists, with `images/` flat or holding ImageNet's class folders."""
    if not all((path / f"{name}.csv").is_file() for name in NAMES.values()):
        return None
    if not (images := path / "images").is_dir():
        return None

    @cache
    def ranked(label: str) -> list[Path]:
        files = (images / label).glob(f"{label}_*")
        return sorted(files, key=lambda file: (len(file.stem), file.stem))  # by number

    def located(name: str, label: str) -> Path:
        rank = re.fullmatch(rf"{WORDNET_ID}\d*(\d{{5}})\.\w+", name)
        if rank and 0 < int(rank[1]) <= len(ranked(label)):
            return ranked(label)[int(rank[1]) - 1]
        return images / name

    rows = read_table(path / f"{NAMES[split]}.csv", "filename", "label")
    labelled = ((row["label"], located(row["filename"], row["label"])) for row in rows)
    return from_paths(f"mini-ImageNet {split}", labelled)


class _ArraysOnly(pickle.Unpickler):
    """A pickle may name any function to call. This one gets those that make arrays."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "_reconstruct": np.empty(0).__reduce__()[0],
            "ndarray": np.ndarray,
            "dtype": np.dtype,
        }
        if module.partition(".")[0] == "numpy" and name in allowed:
            return allowed[name]
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 writes bytes
            return lambda text, encoding: codecs.encode(text, "latin1")
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def pickles(path: Path, split: str) -> ImageSet | None:
    """Gidaris and Komodakis' arrays of 84 px, which CAN's code reads."""
    file = path / f"miniImageNet_category_split_{PICKLES[split]}.pickle"
    if not file.is_file():
        return None

    def labelled(content: dict[str, Any]) -> Iterator[tuple[str, ImageFile]]:
        pairs = zip(content["labels"], content["data"], strict=True)
        for index, (label, pixels) in enumerate(pairs):
            name = f"{label:02}/{index:05}"
            read = partial(encode_png, pixels.astype(np.uint8, casting="safe", copy=False))
            yield f"{label:02}", ImageFile(name, f"{path_text(file)}/{name}", read)

    try:
        with file.open("rb") as stream:
            images = list(labelled(_ArraysOnly(stream, encoding="latin1").load()))
    except (pickle.PickleError, EOFError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise FewShotError(f"{file} does not hold plain data and labels ({error})") from error
    return gathered(f"mini-ImageNet {split}{SMALL}", images)
