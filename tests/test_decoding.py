import base64
import contextlib
import io
import struct
import subprocess
import sys

import image_cases
import numpy as np
import pytest
from image_cases import STORED, deep_png, deepened, encoded, picture
from PIL import Image

from fewshot_tf.data.decoding import (
    ImageError,
    as_image_file,
    decode,
    decode_file,
    encode_png,
    verify,
)

pytestmark = pytest.mark.filterwarnings("ignore::Warning:PIL.*")
RGB = picture()
GREY = RGB[..., :1].repeat(3, -1)
CASES = image_cases.cases()
# RGB, encoded by pillow-heif: pi-heif only reads.
HEIC_TURNED_BY_6 = """
AAAAGGZ0eXBoZWljAAAAAG1pZjFoZWljAAABx21ldGEAAAAAAAAAIWhkbHIAAAAAAAAAAHBpY3QAAAAAAAAAAAAAAAAAAAAA
NGlsb2MAAAAAREAAAgABAAAAAAHnAAEAAAAAAAABDAACAAAAAALzAAEAAAAAAAAAJAAAADhpaW5mAAAAAAACAAAAFWluZmUC
AAAAAAEAAGh2YzEAAAAAFWluZmUCAAABAAIAAEV4aWYAAAAADnBpdG0AAAAAAAEAAAEGaXBycAAAAOVpcGNvAAAAdWh2Y0MB
A3AAAACQAAAAAAAe8AD8/fj4AAAPA2AAAQAYQAEMAf//A3AAAAMAkAAAAwAAAwAeugJAYQABAClCAQEDcAAAAwCQAAADAAAD
AB6gIIEFluqumubgIaDAgAAADIAAAAMAhGIAAQAGRAHBc8GJAAAAE2NvbHJuY2x4AAEADQAGgAAAABRpc3BlAAAAAAAAAEAA
AABAAAAAKGNsYXAAAAAXAAAAAQAAACUAAAAB////1wAAAAL////lAAAAAgAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAZ
aXBtYQAAAAAAAAABAAEGgQIDBYSGAAAAGmlyZWYAAAAAAAAADmNkc2MAAgABAAEAAAE4bWRhdAAAAQgoAa8JyHp7lsA98fcy
ivWebDCVPPzGLbSO7gcDaWBFKeZDiQ4kC60O2IaDBU2eAbWcSzTGZhvj4KQdVNvAnqO8MH+IOHy0GmA9YTsfF6PDxxbcoHod
Pd2wz+CS7fT2AEjJGwwWyLjQ1BUoUx+JEsP62fbTlnX1/e93Ny5pIBSQHrQC888qe2ETxqR5hh7fI62wNG0nfD6E8s2I1IJl
dhV/XjAnyx9Nd+uKyylM4PDp3ejzq6IoAy47GggetjOC9ynhBHd0qTmQ04KWf0D+JzbBt4evxBx4zAd/b9u36JgH+M8QMMN7
sZOcE0uutjsI8Ai4yXhk6Q82mFQ9Kdmnf0emAi/59vfBn8AAAAAGRXhpZgAASUkqAAgAAAABABIBAwABAAAABgAAAAAAAAA=
"""


def gap(pixels, expected):
    assert pixels.shape == expected.shape and pixels.dtype == np.uint8
    return np.abs(pixels.astype(int) - expected).mean()


def deep_tiff(samples, order):
    """Uncompressed 16-bit RGB, which Pillow cannot write."""
    height, width, _ = samples.shape
    tags = {256: width, 257: height, 258: 16, 262: 2, 273: 98, 277: 3, 279: samples.nbytes}
    fields = [number for tag, value in tags.items() for number in (tag, 4, 1, value)]
    head = struct.pack(f"{order}HIH{'HHII' * len(tags)}I", 42, 8, len(tags), *fields, 0)
    return (b"II" if order == "<" else b"MM") + head + samples.astype(f"{order}u2").tobytes()


@pytest.mark.parametrize("turn", STORED)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_every_orientation_comes_out_upright(format, turn):
    data = image_cases.turned(RGB, turn, format, **{} if format == "TIFF" else {"quality": 95})
    assert gap(decode(data), RGB) < 5
    assert gap(decode_file(as_image_file(Image.open(io.BytesIO(data)), "open")), RGB) < 5


def test_heic_is_read_and_turned_once():
    assert gap(decode(base64.b64decode(HEIC_TURNED_BY_6)), RGB) < 8


@pytest.mark.parametrize("name", ["animated.gif", "animated.png", "animated.webp", "stereo.jpg"])
def test_only_the_first_frame_counts(name):
    assert gap(decode(CASES[name]), RGB) < 10


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_alpha_is_composited_on_white(format):
    rgba = picture(channels=4)
    alpha = rgba[..., 3:] / 255
    expected = np.rint(rgba[..., :3] * alpha + 255 * (1 - alpha))
    assert gap(decode(encoded(rgba, format)), expected) == 0


def test_cmyk_and_one_bit():
    assert gap(decode(encoded(Image.fromarray(RGB).convert("CMYK"), "TIFF")), RGB) == 0
    assert gap(decode(encoded(RGB[..., 0] > 128, "TIFF")), (GREY > 128) * 255) == 0


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_images_are_scaled_and_not_clipped(white):
    deep = deepened(RGB, white)
    grey = np.ascontiguousarray(deep[..., 0])
    for data in (deep_png(deep), deep_tiff(deep, "<"), deep_tiff(deep, ">")):
        assert gap(decode(data), RGB) == 0
        assert verify(data) == white
    for data in (
        encoded(grey, "PNG"),
        encoded(grey, "TIFF", compression="tiff_lzw"),
        encoded(grey, "PPM"),
        encoded(grey.astype(">u2"), "TIFF"),
    ):
        assert gap(decode(data), GREY) == 0
        assert gap(decode(data, white_level=4095), GREY) == 0


def test_a_dark_image_of_a_16_bit_set_stays_dark():
    assert np.unique(decode(deep_png(np.full((2, 2, 1), 2570)), white_level=65535)) == [10]


def test_floating_point_tiff():
    assert gap(decode(encoded(RGB[..., 0] / np.float32(255), "TIFF")), GREY) == 0
    for wrong in (RGB[..., 0], np.full((2, 2), np.nan), np.full((2, 2), -0.5)):
        with pytest.raises(ImageError, match=r"scale them to \[0, 1\]"):
            decode(encoded(wrong.astype(np.float32), "TIFF"))


@pytest.mark.parametrize(("side", "reduced"), [(127, 127), (128, 64), (257, 65), (1100, 138)])
def test_large_jpegs_keep_twice_the_models_side(side, reduced):
    assert decode(CASES[f"large {side}.jpg"], size=32).shape[0] == reduced
    assert decode(CASES[f"large {side}.jpg"]).shape[0] == side


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"])
def test_half_a_file_is_named(format):
    whole = encoded(picture(200, 200), format)
    with pytest.raises(ImageError, match=r"^leaf\.jpg: "):
        decode_file(as_image_file(whole[: len(whole) // 2], "leaf.jpg"))


def test_checking_fails_exactly_where_decoding_does():
    random = np.random.default_rng(0)
    for name, whole in CASES.items():
        for _ in range(6):
            data = bytearray(whole[: random.choice([len(whole), random.integers(40, len(whole))])])
            data[random.integers(30, len(data))] = random.integers(256)
            passed = []
            for read in (verify, decode):
                with contextlib.suppress(ImageError):
                    passed.append(read(bytes(data)))
            assert len(passed) != 1, name


@pytest.mark.parametrize("side", [16_000, 65_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    for data in image_cases.claiming(side, side).values():
        with pytest.raises(ImageError):
            decode(data)
    with pytest.raises(ImageError, match="250 million pixels"):
        decode(image_cases.claiming(side, side)["png"])


def test_a_phones_200_megapixels_are_read():
    data = encoded(Image.new("L", (16320, 12240), 90), "JPEG")
    assert decode(data, size=224).shape == (1530, 2040, 3)


def test_postscript_and_raw_previews_are_refused():
    with pytest.raises(ImageError, match="readable format"):
        decode(encoded(RGB, "EPS"))
    with pytest.raises(ImageError, match="raw file"):
        decode(encoded(RGB, "TIFF", tiffinfo={254: 1, 330: 8}))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (RGB, RGB),
        (np.asfortranarray(RGB), RGB),
        (RGB / 255, RGB),
        (deepened(RGB, 65535), RGB),
        (deepened(RGB, 4095), RGB),
        (RGB[..., 0], GREY),
        (RGB[..., :1], GREY),
        (np.dstack([RGB, np.zeros_like(RGB[..., 0])]), np.full_like(RGB, 255)),
        (Image.fromarray(RGB), RGB),
        (Image.fromarray(RGB[..., 0]).convert("P"), GREY),
        (Image.fromarray(deepened(RGB[..., 0], 65535)), GREY),
        (Image.fromarray(RGB[..., 0]).convert("I"), None),
        (RGB.astype(float), None),
        (RGB.astype(int), None),
        (RGB.transpose(2, 0, 1), None),
        (RGB[None], None),
        (None, None),
    ],
)
def test_images_in_memory_are_right_or_refused(source, expected):
    if expected is None:
        with pytest.raises(ImageError, match=r"^image 3: "):
            as_image_file(source, "image 3")
    else:
        assert gap(decode_file(as_image_file(source, "image 3")), expected) == 0


def test_encoded_png_holds_the_pixels_alone():
    with Image.open(io.BytesIO(encode_png(RGB))) as image:
        assert gap(np.asarray(image), RGB) == 0
        assert image.info == {}


def test_reading_images_does_not_load_tensorflow():
    code = "import sys, fewshot_tf.data.checking, fewshot_tf.data.sources\n"
    subprocess.run(
        [sys.executable, "-c", code + "assert 'tensorflow' not in sys.modules"], check=True
    )
