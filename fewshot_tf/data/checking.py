"""Reading every image once before slow work starts."""

import hashlib
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from .. import progress
from ..errors import FewShotError
from .decoding import naming, verify
from .images import ImageError, ImageFile, ImageSet

log = logging.getLogger(__name__)

MAX_SUPPORT = 10_000
_FILES_PER_JOB = 32
_Outcome = tuple[ImageFile, int | None] | ImageError


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def check_images(images: ImageSet, *, skip_bad: bool = False) -> ImageSet:
    """The set with its digests and white level. Damaged images are all named, or dropped."""
    if all(file.digest for file in images.files):  # checked before
        return images
    outcomes = _check_all(images)
    good = {i: found for i, found in enumerate(outcomes) if not isinstance(found, ImageError)}
    damaged = "; ".join(str(found) for found in outcomes if isinstance(found, ImageError))
    count = f"{len(images) - len(good)} of {len(images)} images in {images.name}"
    if damaged and not (skip_bad and good):
        remedy = "Repair or remove them, or pass --skip-bad" if good else "Repair them"
        raise FewShotError(f"cannot read {count}: {damaged}. {remedy}")
    checked = replace(
        images.subset(list(good)),
        files=tuple(file for file, _ in good.values()),
        white_level=max((level for _, level in good.values() if level), default=None),
    )
    if lost := [name for name in images.classes if name not in checked.classes]:
        raise FewShotError(
            f"class {lost[0]!r} of {images.name} has no readable image: repair or remove its folder"
        )
    if damaged:
        log.warning("Skipped %s: %s", count, damaged)
    return checked


def require_few(support: ImageSet) -> ImageSet:
    """Heads and the review compare every support image with every other."""
    if len(support) > MAX_SUPPORT:
        raise FewShotError(
            f"{support.name} has {len(support):,} images, and a classifier takes at most "
            f"{MAX_SUPPORT:,}: fit on some of each class, and test on the rest"
        )
    return support


def _read_unchanged(file: ImageFile, digest: str) -> bytes:
    """Features are cached under the digest, so they must be of those very bytes."""
    if digest_of(data := file.read()) != digest:
        raise ImageError("changed since it was checked: repeat the command")
    return data


def _check_all(images: ImageSet) -> list[_Outcome]:
    starts = range(0, len(images), _FILES_PER_JOB)
    jobs = [images.files[start : start + _FILES_PER_JOB] for start in starts]
    outcomes: list[_Outcome] = []
    with (
        progress.task(f"Checking {images.name}", len(images)) as advance,
        ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool,
    ):
        for done in pool.map(_check, jobs):
            outcomes += done
            advance(len(done))
    return outcomes


def _check(files: Sequence[ImageFile]) -> list[_Outcome]:
    outcomes: list[_Outcome] = []
    for file in files:
        try:
            with naming(file.path):
                data = file.read()
                level = verify(data)
            digest = digest_of(data)
            read = partial(_read_unchanged, file, digest)
            outcomes.append((replace(file, digest=digest, read=read), level))
        except ImageError as error:
            # A fresh error: this one's traceback would keep the file's pixels alive.
            outcomes.append(ImageError(error.reason, file.path))
    return outcomes
