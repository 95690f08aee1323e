"""Which images a folder or zip holds. Archives are read in place, never unpacked."""

import logging
import os
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from ..errors import FewShotError
from .images import MAX_FILE_BYTES, ImageError, ImageFile, path_text, require_file_size

log = logging.getLogger(__name__)

MAX_EXPANSION = 100  # times an archive's size; photographs expand about once
_SYSTEM_NAMES = {
    *("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "#recycle"),
    *("$recycle.bin", "system volume information", "lost+found"),
}
# With formats that cannot be read, so that they are reported and not passed over.
_IMAGE_SUFFIX = re.compile(
    r"\.(jpe?g|jpe|jfif|mpo|a?png|gif|bmp|dib|webp|tiff?|hei[cf]|hif|avif|jp2|j2[ck]|jp[fx]|"
    r"p[bgpnf]m|tga|pcx|psd|qoi|ico|dds|sgi|fits?|jxl|jxr|exr|hdr|svg|eps|[we]mf|xcf|dcm|dicom|"
    r"nii|nii\.gz|svs|ndpi|czi|nd2|lif|dng|cr[23w]|nef|nrw|arw|orf|rw2|raf|pef|srw|raw)\Z",
    re.IGNORECASE,
)
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]|P[1-6]\s+[\d#]|"
    rb".{4}ftyp(hei[cx]|mif1|avi[fs]|crx )|\0\0\0\x0c(jP  |JXL )|\xff\x4f\xff\x51|\xff\x0a|"
    rb"8BPS|qoif|v/1\x01|.{128}DICM",
    re.DOTALL,
)
_START_BYTES = 132
_EXPLANATION = re.compile(r"\.explain(-\d+)?\.png\Z")  # what `fstf explain` leaves among images
_MODEL = re.compile(  # a classifier, a run or an export
    r"(.+)/support/features\.safetensors|(.+)/logs/events\.out\.tfevents.+|(.+)/\d+/saved_model\.pb"
)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


@dataclass
class Listing:
    """Names are relative, in NFC, with forward slashes."""

    images: list[ImageFile] = field(default_factory=list)
    folders: set[str] = field(default_factory=set)
    others: list[str] = field(default_factory=list)


def find_archive(path: Path) -> Path | None:
    """The zip that `path` is, or that it points into, as `data.zip/train` does."""
    file = next((place for place in (path, *path.parents) if place.is_file()), None)
    if file is None:
        return None
    if file.suffix.lower() == ".zip":
        return file
    return file if not _IMAGE_SUFFIX.search(file.name) and zipfile.is_zipfile(file) else None


def list_images(path: Path) -> Listing:
    """Every image under a folder or in a zip, sorted, without hidden and system files."""
    listing = Listing()
    if path.is_dir():
        try:
            _walk(path, "", {path.resolve()}, listing)
        except OSError as error:
            raise FewShotError(f"cannot list {error.filename}: {error.strerror}") from error
    elif archive := find_archive(path):
        _list_archive(archive, tuple(map(_normal, path.relative_to(archive).parts)), listing)
    elif path.exists():
        raise FewShotError(f"{path} is neither a folder nor a zip: pass one of <class>/<image>")
    else:
        raise FewShotError(f"{path} does not exist: check the path")
    _leave_out_models(path, listing)
    listing.images.sort(key=lambda file: (file.name.split("/"), file.path))
    if listing.others:
        count, example = len(listing.others), min(listing.others)
        log.info("%s: passed over %d non-image file(s), such as %s", path, count, example)
    return listing


def _leave_out_models(path: Path, listing: Listing) -> None:
    """`fit . --out model` must not make a class of that model the next time."""
    found = {
        match[match.lastindex or 0] for match in map(_MODEL.fullmatch, listing.others) if match
    }
    if inside := tuple(f"{folder}/" for folder in found):
        log.info("%s: passed over the models in %s", path, ", ".join(sorted(found)))
        listing.images = [file for file in listing.images if not file.name.startswith(inside)]
        listing.others = [name for name in listing.others if not name.startswith(inside)]
        left = [file.name for file in listing.images]
        emptied = {str(up) for folder in found for up in PurePosixPath(folder).parents}
        emptied = {up for up in emptied if not any(name.startswith(f"{up}/") for name in left)}
        kept = listing.folders - emptied
        listing.folders = {name for name in kept if not f"{name}/".startswith(inside)}


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES or bool(_EXPLANATION.search(name))


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", path_text(name))


def _walk(folder: Path, prefix: str, above: set[Path], listing: Listing) -> None:
    for entry in list(os.scandir(folder)):
        if _is_ignored(entry.name):
            continue
        path, name = folder / entry.name, prefix + _normal(entry.name)
        if entry.is_symlink() and not path.exists():
            listing.images.append(ImageFile.on_disk(path, name))  # reported when it is read
        elif entry.is_dir():
            target = path.resolve()
            if not any(place.is_relative_to(target) for place in above):  # else a loop
                listing.folders.add(name)
                _walk(path, f"{name}/", above | {target}, listing)
        elif entry.is_file() and (_IMAGE_SUFFIX.search(name) or _starts_like_image(path)):
            listing.images.append(ImageFile.on_disk(path, name))
        else:
            listing.others.append(name)


def _starts_like_image(path: Path) -> bool:
    with path.open("rb") as stream:
        return bool(_IMAGE_START.match(stream.read(_START_BYTES)))


def _list_archive(path: Path, inside: tuple[str, ...], listing: Listing) -> None:
    archive = _open_archive(path)
    expanded = 0
    for member, whole in _members(archive):
        if tuple(whole[: len(inside)]) != inside:
            continue
        is_folder = member.filename.endswith(("/", "\\"))
        # Nothing is left where `inside` names this very member.
        parts = whole[len(inside) :] or ([] if is_folder else whole[-1:])
        if not parts or any(map(_is_ignored, parts)):
            continue
        name, shown = "/".join(parts), "/".join((path_text(path), *whole))
        listing.folders.update("/".join(parts[:end]) for end in range(1, len(parts)))
        if is_folder:
            listing.folders.add(name)
        elif _IMAGE_SUFFIX.search(name) or _member_starts_like_image(archive, member):
            listing.images.append(ImageFile(name, shown, partial(_read, archive, member)))
            expanded += member.file_size
        else:
            listing.others.append(name)
    if expanded > max(MAX_FILE_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise FewShotError(
            f"{path} expands to {expanded / 1e9:.1f} GB, over {MAX_EXPANSION} times its size: "
            "if you trust it, unpack it and pass the folder"
        )


def _open_archive(path: Path) -> zipfile.ZipFile:
    try:
        try:
            archive = zipfile.ZipFile(path, metadata_encoding="utf-8")  # as macOS writes, unmarked
        except UnicodeDecodeError:
            archive = zipfile.ZipFile(path)
    except _ZIP_ERRORS as error:
        raise FewShotError(f"{path} is not a readable zip ({error}): copy it again") from error
    # Python unpacks the other methods without regard to the size that the archive declares.
    bounded = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if any(item.flag_bits & 1 or item.compress_type not in bounded for item in archive.infolist()):
        raise FewShotError(
            f"{path} is encrypted or not compressed with Deflate: unpack it and pass the folder"
        )
    return archive


def _members(archive: zipfile.ZipFile) -> Iterator[tuple[zipfile.ZipInfo, list[str]]]:
    for member in archive.infolist():
        steps = _normal(member.filename).replace("\\", "/").split("/")
        yield member, [step for step in steps if step not in ("", ".", "..")]


def _member_starts_like_image(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    try:
        with archive.open(member) as stream:
            return bool(_IMAGE_START.match(stream.read(_START_BYTES)))
    except _ZIP_ERRORS:
        return True  # it may be one, so have it reported


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    require_file_size(member.file_size)
    try:
        with archive.open(member) as stream:
            return stream.read(member.file_size)
    except _ZIP_ERRORS as error:
        raise ImageError(f"damaged in its archive ({error})") from error
