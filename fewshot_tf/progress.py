"""Progress of long work. The library only reports it; the command line draws it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]


@contextmanager
def _silent(description: str, total: int) -> Iterator[Advance]:
    yield lambda steps: None


_display: Display = _silent


def set_display(display: Display) -> None:
    """Show every later task through `display(description, total)`."""
    global _display
    _display = display


def task(description: str, total: int) -> AbstractContextManager[Advance]:
    """`with task("Embedding", 100) as advance: advance(32)`."""
    return _display(description, total)
