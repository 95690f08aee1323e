"""The one worker process, started on first use and kept until exit."""

import atexit
import contextlib
import json
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import FewShotError
from . import wire
from .environment import find_python


class Worker:
    def __init__(self) -> None:
        self.process: Any = None
        self.failure: FewShotError | None = None  # of the latest request
        self._lock = threading.Lock()
        self._graphs: dict[str, int] = {}

    def analyse(self, graph: dict[str, Any], arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Relevance through this graph, which the worker is sent only the first time."""
        key = json.dumps(graph)
        with self._lock:
            self.failure = None
            if self.process is None:
                self._start()
            request = {} if key in self._graphs else {"graph": graph}
            number = self._graphs.setdefault(key, len(self._graphs))
            try:
                wire.send(self.process.stdin, {"number": number, **request}, arrays)
                return wire.receive(self.process.stdout)[1][0]
            except (EOFError, OSError) as error:
                self.failure = FewShotError(
                    f"the iNNvestigate worker stopped ({self.stop()}): "
                    "try again, or use --engine native"
                )
                raise self.failure from error
            except BaseException:
                self.stop()  # half a message may be left in the pipes
                raise

    @contextlib.contextmanager
    def plain_errors(self) -> Iterator[None]:
        """Around a compiled function, which would wrap the worker's failure in a traceback."""
        try:
            yield
        except Exception as error:
            if self.failure and str(self.failure) in str(error):
                raise self.failure from None
            raise

    def stop(self) -> str:
        """End the process, and say how it ended. The next request starts another."""
        if self.process is None:
            return "not running"
        process, self.process = self.process, None
        self._graphs.clear()
        for pipe in (process.stdin, process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)  # a failing worker is still writing its traceback
        process.kill()
        code = process.wait()
        with self._log as log:
            log.seek(0)
            lines = log.read().decode(errors="replace").strip().splitlines()
        return lines[-1].strip() if code > 0 and lines else f"exit status {code}"

    def _start(self) -> None:
        command = [str(find_python()), "-E", "-s", str(Path(__file__).with_name("worker.py"))]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (a pipe would fill up and block)
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log
        )


WORKER = Worker()
atexit.register(WORKER.stop)
