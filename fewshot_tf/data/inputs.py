"""The forms in which Python callers hand over images."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from ..errors import FewShotError
from .decoding import as_image_file
from .images import ImageFile, ImageSet
from .opening import open_data
from .sources import find_images

OneImage = ImageFile | str | os.PathLike | bytes | Image.Image | np.ndarray
Images = OneImage | Iterable[OneImage]
_MISSING = ("None", "nan", "<NA>")


def _is_one_image(images: Images) -> bool:
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OUS":
        if images.ndim == 3 and len(images) == 3 and images.shape[-1] > 4:
            raise FewShotError(
                f"an array of shape {images.shape} looks channels-first: transpose it to "
                "(height, width, 3), or pass three grey images as a list"
            )
        return images.ndim == 2 or (images.ndim == 3 and images.shape[-1] <= 4)
    return isinstance(images, ImageFile | str | os.PathLike | bytes | Image.Image)


def image_files(images: Images) -> list[ImageFile]:
    """One image or several; a folder or a zip stands for the images in it."""
    if hasattr(images, "__array__") and not isinstance(images, Image.Image | str):  # a tensor
        images = np.asarray(images)
    sources: Any = [images] if _is_one_image(images) else images
    return [
        file
        for index, source in enumerate(sources)
        for file in (
            find_images([source])
            if isinstance(source, str | os.PathLike)
            else [as_image_file(source, f"image {index}")]
        )
    ]


def labelled_images(data: Images | ImageSet, labels: Sequence[Any] | None = None) -> ImageSet:
    """A folder or zip of classes; or images with a label each, which become text."""
    if isinstance(data, ImageSet):
        return data
    if labels is None:
        if not isinstance(data, str | os.PathLike):
            raise FewShotError("images need labels: pass one for each, or a folder of classes")
        return open_data(os.fspath(data))
    files = image_files(data)
    if len(files) != len(labels) or not files:
        raise FewShotError(f"got {len(files)} images and {len(labels)} labels: pass one for each")
    if missing := [
        i for i, label in enumerate(labels) if str(label) in _MISSING and not isinstance(label, str)
    ]:
        raise FewShotError(f"{files[missing[0]].path} has no label: give it one, or leave it out")
    classes, numbers = np.unique([str(label) for label in labels], return_inverse=True)
    images = ImageSet("the images", tuple(classes.tolist()), tuple(files), numbers)
    return images.subset(np.argsort(numbers, kind="stable"))
