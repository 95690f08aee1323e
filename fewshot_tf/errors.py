"""The errors that users are meant to read."""

import difflib
import shlex
from collections.abc import Collection


class FewShotError(ValueError):
    """Bad input or a failed step. The message is one line: the cause, then the remedy."""


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    """Refuse a name that is not among `known`, suggesting the nearest."""
    if name not in known:
        nearest = difflib.get_close_matches(str(name), list(known), n=1)
        hint = f"did you mean {nearest[0]!r}? " if nearest else ""
        raise FewShotError(f"unknown {kind} {name!r}: {hint}choose from {', '.join(sorted(known))}")


def command(*words: object) -> str:
    """An `fstf` command for a message, safe to paste whatever the names in it hold."""
    return shlex.join(["fstf", *map(str, words)])
