"""A support set inside a model's folder: its features, and small pictures for explanations."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from .data.decoding import encode_png
from .data.images import ImageFile, ImageSet
from .embedding import Embedder
from .errors import FewShotError
from .heads.base import State
from .locations import FEATURES, SUPPORT
from .models import read_arrays, write_arrays


def _picture_path(folder: Path, index: int) -> Path:
    """Numbered, so that nothing in a manifest can point outside its folder."""
    return folder / SUPPORT / f"{index:05}.png"


def write_support(
    folder: Path, support: ImageSet, features: np.ndarray, layer: State, embedder: Embedder
) -> dict[str, Any]:
    """Write the files, and return their entry for the manifest."""
    (folder / SUPPORT).mkdir(parents=True)
    write_arrays(folder / SUPPORT / FEATURES, {"features": features, **layer})

    def write_picture(index: int) -> None:
        picture = Image.fromarray(embedder.picture(support.files[index], support.white_level))
        scale = min(1, embedder.preprocessing.size / min(picture.size))
        size = (round(picture.width * scale), round(picture.height * scale))
        _picture_path(folder, index).write_bytes(encode_png(np.asarray(picture.resize(size))))

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_picture, range(len(support))))
    return {
        "classes": support.classes,
        "white_level": support.white_level,
        "images": [
            {"name": file.name, "label": int(label), "digest": file.digest}
            for file, label in zip(support.files, support.labels, strict=True)
        ],
    }


def read_support(folder: Path, entry: dict[str, Any]) -> tuple[ImageSet, np.ndarray, State]:
    """The images, their features, and the last layer of a backbone that was tuned to them."""
    folder = folder.resolve()
    try:
        files = tuple(
            ImageFile(row["name"], row["name"], partial(bytes, data), row["digest"])
            for i, row in enumerate(entry["images"])
            for data in [_picture_path(folder, i).read_bytes()]
        )
        labels = np.array([row["label"] for row in entry["images"]])
        support = ImageSet(
            folder.name, tuple(entry["classes"]), files, labels, entry["white_level"]
        )
        arrays = read_arrays(folder / SUPPORT / FEATURES)
        features = arrays.pop("features")
    except FileNotFoundError as error:
        raise FewShotError(f"{error.filename} is missing: copy the whole folder again") from error
    except (KeyError, TypeError) as error:
        raise FewShotError(f"the support set of {folder} is damaged ({error!r})") from error
    if len(features) != len(files) or set(labels) != set(range(len(support.classes))):
        raise FewShotError(f"the support set of {folder} does not match its manifest: fit again")
    return support, features, {name: tf.constant(values) for name, values in arrays.items()}
