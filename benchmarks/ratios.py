"""Every comparison with a peer, as one table. `make bench` runs this.

Usage: ratios.py FOLDER, which holds mini_imagenet_train.zip, eurosat.zip and crop_disease.zip
"""

import subprocess
import sys
from pathlib import Path

from harness import measure
from ldp_episode import hardware

if __name__ == "__main__":
    data, precisions = Path(sys.argv[1]), dict.fromkeys(("float32", measure(hardware)["precision"]))
    print("| Work | fewshot-tf | Peer | Its time | Ratio |\n" + "| --- " * 5 + "|", flush=True)
    for script, *arguments in (
        ("ldp_episode", data / "mini_imagenet_train.zip"),
        ("guided_step", "--precisions", *precisions),
        ("evaluation", data / "eurosat.zip"),
        ("prediction", data / "crop_disease.zip"),
        ("heatmaps", "--repeats", "10"),
        ("serving", data / "crop_disease.zip", "--repeats", "3"),
    ):
        line = [sys.executable, Path(__file__).with_name(f"{script}.py"), *arguments]
        subprocess.run(line, check=True)
