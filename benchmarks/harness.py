"""What the speed benchmarks share: each side runs in a process of its own, in turns.

A benchmark file defines functions that return a dict of figures, ends with `main(...)`, and
calls `measure(function, **arguments)` to get one function's figures from a fresh process.
"""

import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

SIDE_FLAG = "--side"
FSTF = str(Path(sys.executable).with_name("fstf"))


def median_seconds(work: Callable[[], object], repeats: int, warm_up: int = 1) -> float:
    times = []
    for _ in range(warm_up + repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[warm_up:])


def measure(side: Callable[..., dict], python: str = sys.executable, **arguments: Any) -> dict:
    """The side's figures, plus "peak_gb" and "wall", the seconds from process start to end."""
    command = [python, side.__code__.co_filename, SIDE_FLAG, side.__name__, json.dumps(arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    wall = time.perf_counter() - started
    if done.returncode:
        sys.exit(f"{side.__name__} failed:\n{done.stderr[-3000:]}")
    return {"wall": wall, **json.loads(done.stdout.splitlines()[-1])}


def report(work: str, ours: float, peer: str, theirs: float) -> None:
    """One row: seconds on each side, and how many times as fast ours is."""
    print(f"| {work} | {ours:.4g} s | {peer} | {theirs:.4g} s | {theirs / ours:.2f}× |", flush=True)


def remark(text: str) -> None:
    """Beside the table, which has standard output to itself."""
    print(text, file=sys.stderr, flush=True)


def seconds_of(*line: object, **options: Any) -> float:
    """From a command's start to its end."""
    started = time.perf_counter()
    subprocess.run([*map(str, line)], check=True, capture_output=True, **options)
    return time.perf_counter() - started


def main(benchmark: Callable[[], None]) -> None:
    """Run the benchmark, or the one side that `measure` asked this process for."""
    if sys.argv[1:2] == [SIDE_FLAG]:
        figures = getattr(sys.modules["__main__"], sys.argv[2])(**json.loads(sys.argv[3]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(json.dumps({**figures, "peak_gb": peak}))
    else:
        benchmark()
