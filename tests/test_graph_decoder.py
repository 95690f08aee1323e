import contextlib
import io

import image_cases
import numpy as np
import pytest
import tensorflow as tf
from image_cases import ORIENTATION, STORED, encoded, exif_block, picture
from PIL import Image

from fewshot_tf.data import decoding
from fewshot_tf.serving import binary, decoder, exif, formats, palettes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL.TiffImagePlugin")
SIZE = 32
CASES = image_cases.cases()
STRING = [tf.TensorSpec((), tf.string)]


def traced(function):
    return tf.function(function, input_signature=STRING, autograph=False)


decode = traced(lambda data: decoder.decode(data, size=SIZE))
orientation = traced(exif.orientation)


def header_reader(reader, *arguments):
    def read(data):
        header = reader(binary.Binary(data), *arguments)
        return header.supported, header.width, header.height

    return traced(read)


HEADERS = {
    "JPEG": header_reader(formats.jpeg, SIZE),
    "PNG": header_reader(formats.png, None),
    "WEBP": header_reader(formats.webp),
    "GIF": header_reader(palettes.gif),
    "BMP": header_reader(palettes.bmp),
}


def altered(data, random, within):
    changed = bytearray(data)
    for place in random.integers(0, min(within, len(data)), random.integers(1, 4)):
        changed[place] = random.choice([0, 1, 0xFF, random.integers(256)])
    return bytes(changed)


@pytest.mark.parametrize("name", CASES)
def test_pixels_equal_pillows(name):
    pixels, valid = decode(CASES[name])
    assert valid
    np.testing.assert_array_equal(pixels, decoding.decode(CASES[name], size=SIZE))


def test_stored_white_level_is_used():
    data = CASES["12-bit colour.png"]
    pixels, _ = traced(lambda data: decoder.decode(data, size=SIZE, white_level=65535))(data)
    np.testing.assert_array_equal(pixels, decoding.decode(data, white_level=65535))
    assert np.max(pixels) <= 16


def test_every_pair_of_colour_and_alpha_is_composited_alike():
    colour, alpha = np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2)
    data = encoded(np.dstack([colour, alpha]), "PNG")
    np.testing.assert_array_equal(decode(data)[0], decoding.decode(data))


INVALID = {
    "empty": b"",
    "text": b"<html>404</html>",
    "tiff": encoded(picture(), "TIFF"),
    "run-length bmp": image_cases.bmp(2, 1, 8, b"\2\0\0\1", palette=bytes(4), compression=1),
    "overflowing png": image_cases.png(2**32 - 1, 2**32 - 1, 8, 2, b""),
    "endless jpeg": b"\xff\xd8" + b"\xff\xfe\0\2" * binary.MAX_STEPS + CASES["plain.jpg"][2:],
    "png past the server's limit": image_cases.claiming(7072, 7072)["png"],
    **{f"huge {kind}": data for kind, data in image_cases.claiming(16000, 16000).items()},
}


@pytest.mark.parametrize("name", INVALID)
def test_unknown_or_oversized_is_invalid_without_decoding(name):
    pixels, valid = decode(INVALID[name])
    assert not valid
    assert pixels.shape == (1, 1, 3)


@pytest.mark.parametrize(
    "name", ["large 512.jpg", "plain.png", "long.gif", "plain.bmp", "lossy.webp"]
)
def test_half_a_body_is_an_error(name):
    with pytest.raises(tf.errors.InvalidArgumentError):
        decode(CASES[name][: len(CASES[name]) // 2])


@pytest.mark.parametrize("format", HEADERS)
def test_headers_give_any_size(format):
    random = np.random.default_rng(0)
    for _ in range(25):
        height, width = random.permutation([random.integers(1, 9), random.integers(1, 3000)])
        options = {"lossless": random.random() < 0.5, "progressive": random.random() < 0.5}
        options |= {"exif": exif_block(1)} if random.random() < 0.5 else {}
        data = encoded(picture(height, width), format, **options)
        assert [value.numpy() for value in HEADERS[format](data)] == [True, width, height]


@pytest.mark.parametrize("format", HEADERS)
def test_headers_of_cut_and_altered_files_never_fail_and_agree_with_pillow(format):
    random = np.random.default_rng(1)
    whole = encoded(picture(), format, exif=exif_block(6))
    cut = [whole[:length] for length in range(min(len(whole), 250))]
    compared = 0
    for data in cut + [altered(whole, random, 250) for _ in range(300)]:
        supported, *sides = (value.numpy() for value in HEADERS[format](data))
        with contextlib.suppress(decoding.ImageError):
            if supported and np.prod(sides, dtype=float) < 1e6:
                assert sorted(decoding.decode(data).shape[:2]) == sorted(sides)
                compared += 1
    assert compared or format == "PNG"  # whose checksums catch every change


def test_a_cut_file_is_invalid_or_an_error_or_whole():
    random = np.random.default_rng(2)
    for name, whole in CASES.items():
        expected = decode(whole)[0]
        for length in random.integers(0, len(whole), 4):
            with contextlib.suppress(tf.errors.InvalidArgumentError):
                pixels, valid = decode(whole[:length])
                # The EXIF chunk may be what was cut off.
                same = any(
                    np.array_equal(pixels, turn(expected.numpy())) for turn in STORED.values()
                )
                assert not valid or same, (name, length)


def pillows_orientation(block):
    tags = Image.Exif()
    with contextlib.suppress(Exception):
        tags.load(block)
        return tags[ORIENTATION] if tags[ORIENTATION] in STORED else 1
    return 1


def test_orientation_of_whole_cut_and_altered_blocks():
    random = np.random.default_rng(3)
    for _ in range(300):
        turn, order, kind = random.integers(1, 9), random.choice(["<", ">"]), random.choice([3, 4])
        block = exif_block(turn, order, kind, before=random.integers(5))[random.choice([0, 6]) :]
        assert orientation(block) == turn
        for damaged in (block[: random.integers(len(block))], altered(block, random, len(block))):
            assert orientation(damaged) == pillows_orientation(damaged), damaged


def test_only_the_first_frame_of_a_gif_is_unpacked():
    first = CASES["plain.gif"]
    enormous_frame = b",\0\0\0\0\xff\xff\xff\xff\0\2\1\0\0;"
    pixels, _ = decode(first[:-1] + enormous_frame)
    np.testing.assert_array_equal(pixels, Image.open(io.BytesIO(first)).convert("RGB"))
