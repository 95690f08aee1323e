"""Notes and progress on standard error, which leaves standard output to results."""

import gc
import logging
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING

import click

from fewshot_tf import progress

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BETWEEN_LINES = 30


def printable(text: str) -> str:
    """Show control characters in a name as escapes, so that they cannot drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)


def note(message: str) -> None:
    # `sys.stderr` is looked up now because a live progress bar replaces it, to print above itself.
    click.echo(printable(message), file=sys.stderr)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


@cache
def _bars() -> "Progress":
    from rich import progress as rich
    from rich.console import Console

    return rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(),
        rich.TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
        speed_estimate_period=120,
    )


@contextmanager
def _bar(description: str, total: int) -> Iterator[progress.Advance]:
    bars = _bars()
    task = bars.add_task(description, total=total)
    bars.start()
    try:
        yield lambda steps: bars.advance(task, steps)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()


@contextmanager
def _lines(description: str, total: int) -> Iterator[progress.Advance]:
    """For a log file: a line now and then, and none for short work."""
    started = shown = time.monotonic()
    done = 0

    def advance(steps: int) -> None:
        nonlocal shown, done
        done += steps
        if (now := time.monotonic()) - shown > SECONDS_BETWEEN_LINES and 0 < done < total:
            left = timedelta(seconds=round((now - started) / done * (total - done)))
            note(f"{description}: {done}/{total}, {left} left")
            shown = now

    yield advance


@cache
def report_to_terminal() -> None:
    logger = logging.getLogger("fewshot_tf")
    logger.addHandler(_Notes())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    progress.set_display(_bar if sys.stderr.isatty() else _lines)


@cache
def load_tensorflow() -> None:
    """Import it in silence: its first lines are written before any log level applies."""
    saved = os.dup(2)
    gc.disable()  # searching the import's lasting objects for garbage takes a second
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        import tensorflow as tf

        tf.config.list_physical_devices()
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        gc.freeze()
        gc.enable()
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns on standard output; no cell is cut short or read as markup."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (c + " " * (width - cell_len(c)) for c, width in zip(line, widths, strict=True))
        click.echo("  ".join(cells).rstrip())
