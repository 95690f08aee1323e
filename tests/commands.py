"""Running `fstf` in this process, through its real entry point."""

import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple
from unittest import mock

from fstf.main import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def fstf(*words):
    out, err = StringIO(), StringIO()
    arguments = mock.patch.object(sys, "argv", ["fstf", *map(str, words)])
    with arguments, redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            return Outcome(stop.code, out.getvalue(), err.getvalue())
    raise AssertionError("a command always exits")


def succeeds(*words):
    outcome = fstf(*words)
    assert outcome.code == 0, outcome.err
    return outcome


def refusal(*words):
    """The one line that a failing command ends with."""
    outcome = fstf(*words)
    assert outcome.code == 1 and not outcome.out, outcome
    assert outcome.err.splitlines()[-1].startswith("Error: "), outcome.err
    return outcome.err.splitlines()[-1]
