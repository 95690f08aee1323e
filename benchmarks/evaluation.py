"""600 test episodes at 224 px, start-up included, against embedding every episode anew.

Usage: evaluation.py eurosat.zip
"""

import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from harness import FSTF, main, measure, report

EPISODES, TIMED = 600, 8


def pytorch(folder: str) -> dict:
    import pytorch_peer
    import torch
    from sklearn.linear_model import LogisticRegression

    network, batches = pytorch_peer.resnet10().eval(), pytorch_peer.loader(folder, False)
    labels = torch.arange(5).repeat_interleave(5)

    @torch.no_grad()
    def episode() -> None:
        features = network(next(batches)).sqrt().view(5, 20, -1)
        head = LogisticRegression(max_iter=1000).fit(features[:, :5].flatten(0, 1), labels)
        head.predict(features[:, 5:].flatten(0, 1))

    episode()
    started = time.perf_counter()
    for _ in range(TIMED):
        episode()
    return {"seconds": (time.perf_counter() - started) / TIMED}


def benchmark() -> None:
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(sys.argv[1]) as archive:
        archive.extractall(folder := Path(scratch, "data"))

        def fstf(*words: object) -> float:
            started, environment = time.perf_counter(), {**os.environ, "FSTF_CACHE": scratch}
            line = [FSTF, *map(str, words), "--data", str(folder)]
            subprocess.run(line, check=True, capture_output=True, cwd=scratch, env=environment)
            return time.perf_counter() - started

        fstf("train", "pretrain", "--epochs", 0, "--out", "model")  # weights do not change the time
        evaluation = ("eval", "--model", "model", "--shots", 5, "--episodes", EPISODES)
        first, again = fstf(*evaluation), fstf(*evaluation)
        theirs = EPISODES * measure(pytorch, folder=str(folder))["seconds"]
    peer = f"PyTorch, extrapolated from {TIMED} episodes"
    report("`fstf eval`, empty cache", first, peer, theirs)
    report("`fstf eval`, again", again, peer, theirs)


if __name__ == "__main__":
    main(benchmark)
