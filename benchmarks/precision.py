"""Whether training in bfloat16 costs accuracy on photographs. Repeat it to resume.

    python benchmarks/precision.py DATA_FOLDER WORK_FOLDER

DATA_FOLDER is as for reproduce.py. Each seed is trained in both precisions, on a core each.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import FSTF
from reproduce import SEEDS, SHOTS, SOURCE, TARGETS

PRECISIONS, EPISODES = ("float32", "bfloat16"), 300


def accuracies(data: Path, work: Path, precision: str, seed: int) -> np.ndarray:
    """[targets and then source, shots]."""

    def fstf(*words: object) -> bytes:
        return subprocess.run([FSTF, *map(str, words)], stdout=subprocess.PIPE, check=True).stdout

    run, sets = work / f"{precision}-{seed}", [data / f"{name}.zip" for name in (*TARGETS, SOURCE)]
    fstf(
        *("train", "pretrain-small", "--data", data / "mini_imagenet_train.zip", "--epochs", 10),
        *("--image-size", 48, "--precision", precision, "--seed", seed, "--out", run, "--resume"),
    )
    rows = json.loads(
        fstf("eval", "--model", run, "--episodes", EPISODES, "--json", "--data", *sets)
    )
    return np.reshape([row["accuracy"] for row in rows], (len(sets), len(SHOTS)))


if __name__ == "__main__":
    data, work = map(Path, sys.argv[1:])
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    with ThreadPoolExecutor(len(PRECISIONS)) as pool:
        jobs = {
            (p, s): pool.submit(accuracies, data, work, p, s) for s in SEEDS for p in PRECISIONS
        }
    for precision in PRECISIONS:
        found = np.array([jobs[precision, seed].result() for seed in SEEDS])
        columns = np.hstack([found[:, :-1].mean(1), found[:, -1]]).T
        cells = (f"{each.mean():.1f}, {each.min():.1f}–{each.max():.1f}" for each in columns)
        print(f"| {precision} | {' | '.join(cells)} |")
