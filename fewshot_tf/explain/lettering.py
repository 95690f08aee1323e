"""Users' text in pictures: any script, any length, and never markup."""

from collections.abc import Callable, Iterator
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font

BASE_FAMILY = "DejaVu Sans"  # comes with matplotlib
JOINERS = "\u200c\u200d"  # invisible, but part of Persian and Indic spelling
MAX_CHARACTERS = 240


def write(
    figure: Figure,
    at: tuple[float, float],
    text: str,
    width: float,
    *,
    size: float,
    colour: str,
    if_cut: str = "",
) -> None:
    """One line from the pixel `at` (left, baseline from the top), cut in the middle to fit.

    `if_cut` is then added, to tell apart texts that differ only in what was cut.
    """
    pieces, families = legible(text)
    artist = figure.text(
        at[0] / figure.bbox.width,
        1 - at[1] / figure.bbox.height,
        "",
        family=families,
        size=size * 72 / figure.dpi,
        color=colour,
        parse_math=False,
        usetex=False,
    )
    kept = min(len(pieces), MAX_CHARACTERS)
    while True:
        cut = [*pieces[: kept - kept // 2], "…", *pieces[len(pieces) - kept // 2 :], if_cut]
        artist.set_text("".join(pieces if kept == len(pieces) else cut))
        found = artist.get_window_extent().width
        if found <= width or not kept:
            return
        kept = min(kept - 1, int(kept * width / found))


def label(put: Callable[..., object], text: str, size: float) -> None:
    """Through a Matplotlib method such as `set_title`."""
    pieces, families = legible(text)
    put("".join(pieces), family=families, parse_math=False, size=size)


def legible(text: str) -> tuple[list[str], list[str]]:
    """Each character, or its code where no font has it; and the font families that they need."""
    families = [_family_with(character) for character in text]
    pieces = [c if family else f"‹{ord(c):X}›" for c, family in zip(text, families, strict=True)]
    return pieces, list(dict.fromkeys([BASE_FAMILY, *filter(None, families)]))


@cache
def _family_with(character: str) -> str | None:
    if not character.isprintable() and character not in JOINERS:
        return None
    return next((name for name, font in _fonts() if font.get_char_index(ord(character))), None)


def _fonts() -> Iterator[tuple[str, FT2Font]]:
    yield BASE_FAMILY, font_manager.get_font(font_manager.findfont(BASE_FAMILY))
    for name, path in _system_fonts():
        yield name, FT2Font(path)


@cache
def _system_fonts() -> list[tuple[str, str]]:
    """Regular faces, sans-serif first. Matplotlib's own list misses fonts installed after it."""
    fonts = []
    for path in font_manager.findSystemFonts():
        try:
            entry = font_manager.ttfFontProperty(FT2Font(path))
        except (OSError, RuntimeError, NotImplementedError):  # damaged, or bitmaps only
            continue
        placeholders = "lastresort" in entry.name.lower().replace(" ", "")
        if entry.style == "normal" and entry.weight in (400, "normal") and not placeholders:
            font_manager.fontManager.addfont(path)
            fonts.append((entry.name, path))
    return sorted(fonts, key=lambda font: ("Sans" not in font[0], font))
