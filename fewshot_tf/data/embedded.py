"""Data that needs no download: printed letters as the source, handwritten digits as the target.

The fonts ship with Matplotlib. The digits ship with scikit-learn (Alpaydin and Kaynak, "Optical
Recognition of Handwritten Digits", UCI Machine Learning Repository, CC BY 4.0).
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from .decoding import as_image_file
from .images import ImageSet

# No digits, and no two that look alike.
LETTERS = "ABCDEFGHJKLMNPQRSTUVWXYZabdefghkmnqrtyΔΘΛΞΠΣΨΩαβγδεζλμξσφБДЖИЛЦЧШЭЮЯ"
FONTS = (
    "DejaVuSans",
    "DejaVuSans-Oblique",
    "DejaVuSansMono",
    "DejaVuSerif",
    "DejaVuSerif-Italic",
    "STIXGeneral",
    "STIXGeneralItalic",
)
COPIES = 10  # of each letter in each font
SIDE = 32


def _image_set(name: str, classes: list[str], pictures: list[list[Image.Image]]) -> ImageSet:
    files = [
        as_image_file(picture, f"{label}/{index:03}.png")
        for label, group in zip(classes, pictures, strict=True)
        for index, picture in enumerate(group)
    ]
    labels = np.repeat(np.arange(len(classes)), [len(group) for group in pictures])
    return ImageSet(name, tuple(classes), tuple(files), labels)


def _distorted(glyph: Image.Image, random: np.random.Generator) -> Image.Image:
    """Lean, warp and blur a printed letter, so that no two copies are alike."""
    side = glyph.width
    corners = np.array([0, 0, 0, side, side, side, side, 0]) + random.normal(0, 0.12 * side, 8)
    glyph = glyph.transform(
        glyph.size, Image.Transform.QUAD, corners.tolist(), Image.Resampling.BILINEAR
    )
    glyph = ImageOps.expand(
        glyph.crop(glyph.getbbox()).resize((int(random.integers(18, 29)), SIDE)), (7, 0)
    )
    left = (glyph.width - SIDE) // 2
    coarse = int(random.integers(8, 17))
    glyph = glyph.crop((left, 0, left + SIDE, SIDE)).resize((coarse, coarse), Image.Resampling.BOX)
    return ImageOps.autocontrast(glyph).resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def glyphs() -> ImageSet:
    import matplotlib

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = [ImageFont.truetype(folder / f"{name}.ttf", 40) for name in FONTS]
    random = np.random.default_rng(0)

    def copies(letter: str, font: ImageFont.FreeTypeFont) -> list[Image.Image]:
        weights = [Image.new("L", (72, 72)) for _ in range(3)]
        for stroke, glyph in enumerate(weights):
            ImageDraw.Draw(glyph).text((36, 36), letter, 255, font, "mm", stroke_width=stroke)
        return [_distorted(weights[copy % 3], random) for copy in range(COPIES)]

    classes = sorted(LETTERS)
    pictures = [[copy for font in fonts for copy in copies(letter, font)] for letter in classes]
    return _image_set("glyphs", classes, pictures)


def digits() -> ImageSet:
    from sklearn.datasets import load_digits

    data = load_digits()
    pixels = np.rint(data.images * 255 / 16).astype(np.uint8)
    pictures = [[Image.fromarray(p) for p in pixels[data.target == digit]] for digit in range(10)]
    return _image_set("digits", list("0123456789"), pictures)


EMBEDDED: dict[str, Callable[[], ImageSet]] = {"glyphs": glyphs, "digits": digits}
