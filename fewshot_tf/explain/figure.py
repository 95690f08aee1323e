"""An explanation as one picture: a row for each class, with the query's and the support's maps."""

from collections.abc import Iterable
from pathlib import Path, PurePath

import matplotlib.style
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageOps, PngImagePlugin

from ..classifier import Failure
from . import lettering
from .explanation import Evidence, Explanation
from .outputs import METHODS, WRITER
from .overlay import legend
from .wording import UNFAMILIAR, percent

TILE, GAP, MARGIN, THUMBNAIL = 224, 12, 28, 44  # pixels
HEADER, ROW, FOOTER = 104, TILE + 112, 52
MIN_COLUMNS = 4
INK, FAINT, TRACK, ALERT = "#1c2128", "#5c6570", "#e4e7eb", "#a14a00"


class _Sheet:
    """Pictures and text, placed in pixels from the top left."""

    def __init__(self, width: int, height: int) -> None:
        self.page = Image.new("RGB", (width, height), "white")
        self.figure = Figure((width / 64, height / 64), dpi=64)  # exact in binary
        self.canvas = FigureCanvasAgg(self.figure)

    def picture(self, x: int, y: int, pixels: np.ndarray, side: int = TILE) -> None:
        self.page.paste("#f3f4f6", (x, y, x + side, y + side))
        tile = fitted(pixels, side)
        self.page.paste(tile, (x + (side - tile.width) // 2, y + (side - tile.height) // 2))

    def text(
        self, x: int, y: int, text: str, width: int, size: int = 13, colour: str = FAINT, **cut: str
    ) -> None:
        lettering.write(self.figure, (x, y), text, width, size=size, colour=colour, **cut)

    def finish(self) -> Image.Image:
        self.figure.figimage(np.asarray(self.page), origin="upper", zorder=-1)
        self.canvas.draw()
        return Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")


def fitted(pixels: np.ndarray, side: int) -> Image.Image:
    """The picture with this longer side."""
    zoom = side / max(pixels.shape[:2])
    height, width = (max(1, round(length * zoom)) for length in pixels.shape[:2])
    return Image.fromarray(pixels).resize((width, height), reducing_gap=3)


def write_picture(rows: Iterable[Explanation | Failure], path: Path) -> None:
    """The rows one below the other."""
    with matplotlib.style.context("default"):
        panels = [_failure(row) if isinstance(row, Failure) else draw(row) for row in rows]
    width = max(panel.width for panel in panels)
    padded = [ImageOps.expand(p, (0, 0, width - p.width, 0), "white") for p in panels]
    mark = PngImagePlugin.PngInfo()
    mark.add_text("Software", WRITER)
    Image.fromarray(np.vstack([np.asarray(panel) for panel in padded])).save(
        path, "PNG", pnginfo=mark
    )


def draw(explanation: Explanation) -> Image.Image:
    prediction, classes = explanation.prediction, explanation.classes
    # Without support images to show, the classes fit side by side.
    across = not classes[0].examples
    tiles = len(classes) if across else max(1 + len(c.attention) + len(c.examples) for c in classes)
    columns = max(MIN_COLUMNS, 1 + tiles)
    bottom = HEADER + ROW * (1 if across else len(classes))
    sheet = _Sheet(_left(columns) - GAP + MARGIN, bottom + FOOTER)
    width = _left(columns) - GAP - MARGIN

    numbers = {label: f" (class {n})" for n, label in enumerate(prediction.probabilities)}
    label = prediction.label  # on its own, or a right-to-left name would reorder the line
    sheet.text(MARGIN, 48, percent(prediction.probability), 116, 26)
    sheet.text(MARGIN + 116, 48, label, width - 116, 26, INK, if_cut=numbers[label])
    if prediction.unfamiliar:
        sheet.text(MARGIN, 78, UNFAMILIAR, width, 17, ALERT)
    sheet.text(MARGIN, HEADER + 20, "Image", TILE, 17, INK)
    sheet.picture(MARGIN, HEADER + 44, explanation.picture)
    sheet.text(MARGIN, HEADER + TILE + 64, PurePath(prediction.path).name, TILE)
    for place, evidence in enumerate(classes):
        column, top = (1 + place, HEADER) if across else (1, HEADER + place * ROW)
        room = TILE if across else _left(columns) - GAP - _left(1)
        _draw_class(sheet, evidence, column, top, room, numbers[evidence.label])
    _draw_legend(sheet, bottom, explanation.method, width)
    return sheet.finish()


def _left(column: int) -> int:
    return MARGIN + column * (TILE + GAP) + (2 * GAP if column else 0)


def _draw_class(
    sheet: _Sheet, evidence: Evidence, column: int, top: int, room: int, number: str
) -> None:
    x, y, below = _left(column), top + 44, top + TILE + 64
    sheet.text(x, top + 20, percent(evidence.probability), 76, 17, INK)
    sheet.text(x + 76, top + 20, evidence.label, room - 76, 17, INK, if_cut=number)
    sheet.page.paste(TRACK, (x, top + 30, x + room, top + 35))
    sheet.page.paste(INK, (x, top + 30, x + round(room * evidence.probability), top + 35))

    captions = ("This image", "Attention on this image", "Attention on the class's examples")
    for heatmap, caption in zip((evidence.heatmap, *evidence.attention), captions, strict=False):
        sheet.picture(x, y, heatmap.overlay())
        sheet.text(x, below, caption, TILE)
        x += TILE + GAP
    for example in evidence.examples:
        sheet.picture(x, y, example.heatmap.overlay())
        sheet.picture(x, y + TILE + 6, example.heatmap.picture, THUMBNAIL)
        indent = THUMBNAIL + 8
        share = f"Example, {example.share:.0%} share"
        sheet.text(x + indent, below + 4, share, TILE - indent, colour=INK)
        sheet.text(x + indent, below + 22, PurePath(example.name).name, TILE - indent, 12)
        x += TILE + GAP


def _draw_legend(sheet: _Sheet, top: int, method: str, width: int) -> None:
    low, high = ("ignored", "attended") if method == "attention" else ("against", "for the class")
    bar = legend(160, signed=method != "attention").numpy().repeat(14, 0)
    sheet.text(MARGIN, top + 20, low, 56)
    sheet.page.paste(Image.fromarray(bar), (MARGIN + 58, top + 8))
    sheet.text(MARGIN + 226, top + 20, high, 100)
    remark = f"Method: {METHODS[method]}. Each map has its own scale."
    sheet.text(MARGIN + 350, top + 20, remark, width - 350)


def _failure(failure: Failure) -> Image.Image:
    sheet = _Sheet(_left(MIN_COLUMNS), 64)
    sheet.text(MARGIN, 38, f"Error: {failure.error}", sheet.page.width - 2 * MARGIN, 15, ALERT)
    return sheet.finish()
