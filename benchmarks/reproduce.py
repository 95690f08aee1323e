"""A small reproduction of both papers, from one pre-trained backbone. Repeat it to resume.

    python benchmarks/reproduce.py DATA_FOLDER WORK_FOLDER

DATA_FOLDER holds mini_imagenet_{train,test}.zip and a zip for each target. The results replace
those in zoo/results/reproduction. Each run takes one core, trains with 5 shots, and keeps its
last epoch.
"""

import argparse
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from harness import FSTF

from fewshot_tf import zoo
from fewshot_tf.comparison.entries import Entry

TARGETS = ("eurosat", "crop_disease", "isic", "chestx", "cub", "cars")
SOURCE = "mini_imagenet_test"
SHOTS, EPISODES, SEEDS = (1, 5), 200, (0, 1, 2)
LDP = zoo.resolve_recipe("ldpnet-small")
NO_EMA = "ldpnet-small --set learner.momentum=0"

# Each run's folder, its arguments, and its rows as (label, head, transductive).
PRETRAINING = ("pretrain", "pretrain-small --epochs 60")
BASELINES = [("Pre-training", "logreg", False), ("Pre-training, prototypes", "proto", False)]
RUNS = [
    (
        "protonet++",
        f"protonet++ --image-size 84 --epochs {LDP.epochs} "
        f"--set optimizer.learning_rate={LDP.optimizer.learning_rate}",
        [("ProtoNet++", "proto", False)],
    ),
    ("self", f"{NO_EMA} --set learner.cross_weight=0", [("+ self-image", "proto", False)]),
    ("cross", NO_EMA, [("+ cross-image", "proto", False)]),
    (
        "ldpnet",
        "ldpnet-small",
        [("+ EMA", "proto", False), ("LDP-net", None, False), ("LDP-net, refined", None, True)],
    ),
]
for head, name in (("relationnet", "RelationNet"), ("gnn", "GNN"), ("can", "CAN")):
    for seed in SEEDS if head == "can" else SEEDS[:1]:
        for lrp in (False, True):
            label = "LRP-" * lrp + name + f", seed {seed}" * bool(seed)
            words = f"{head}-small --seed {seed}" + " --lrp" * lrp
            RUNS.append((f"{head}{'-lrp' * lrp}-{seed}", words, [(label, None, False)]))

CLAIMS = [
    ("ProtoNet++", "Pre-training, prototypes"),
    ("+ self-image", "ProtoNet++"),
    ("+ cross-image", "+ self-image"),
    ("+ EMA", "+ cross-image"),
    ("+ EMA", "ProtoNet++"),
    ("LDP-net", "Pre-training"),
    ("LDP-net, refined", "LDP-net"),
    *((rows[0][0], rows[0][0].removeprefix("LRP-")) for run, _, rows in RUNS if "lrp" in run),
]


def train(data: Path, work: Path, run: str, words: str) -> None:
    line = [FSTF, "train", *words.split(), "--data", data / "mini_imagenet_train.zip"]
    line += ["--out", work / run, "--resume"]
    start = [] if run == PRETRAINING[0] else ["--init", work / PRETRAINING[0]]
    subprocess.run([*line, *start], check=True)


def rows_of(data: Path, work: Path, run: str, words: str, rows: list) -> list:
    train(data, work, run, words)
    from fewshot_tf.comparison.benchmark import Protocol, run_benchmark
    from fewshot_tf.data.checking import check_images
    from fewshot_tf.data.opening import open_data

    os.chdir(work)  # so that the results name runs, not paths
    sets = [check_images(open_data(data / f"{name}.zip")) for name in (*TARGETS, SOURCE)]
    entries = [Entry(label, (run,), *how) for label, *how in rows]
    return run_benchmark(entries, sets, SHOTS, Protocol(episodes=EPISODES), Path("tests", run))


def claims(table: list) -> str:
    from fewshot_tf.comparison.tables import pooled

    rows = {row[0].label: row for row in table}
    columns = [(k, sets) for sets in (TARGETS, (SOURCE,)) for k in SHOTS]
    names = [f"{'Targets' if sets == TARGETS else 'Source'}, {k}-shot" for k, sets in columns]

    def lead(pair: tuple[str, str], shots: int, sets: tuple[str, ...]) -> tuple[float, float]:
        results = ((c for c in rows[name] if c.result.shots == shots) for name in pair)
        return pooled(*([c for c in cells if c.result.data in sets] for cells in results))

    leads = np.array([[lead(pair, *column) for column in columns] for pair in CLAIMS])
    spread = np.ptp(leads[-len(SEEDS) :, :, 0], axis=0)  # of the pair that has several seeds
    lines = [["Method", "Against", *names], ["---"] * (2 + len(columns))]
    for pair, own in zip(CLAIMS, leads, strict=True):
        cells = [
            f"{gap:+.2f} ± {half:.2f}" + " (inconclusive)" * int(abs(gap) <= max(half, most))
            for (gap, half), most in zip(own, spread, strict=True)
        ]
        lines.append([*pair, *cells])
    lines.append(["Spread over seeds", "", *(f"{most:.2f}" for most in spread)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("data", "work"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    runs = [(*PRETRAINING, BASELINES), *RUNS]
    train(options.data, options.work, *runs[0][:2])
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    with ProcessPoolExecutor(options.jobs, max_tasks_per_child=1) as pool:
        jobs = [pool.submit(rows_of, options.data, options.work, *run) for run in runs]
        table = [row for job in jobs for row in job.result()]

    from fewshot_tf.comparison.tables import write_results

    write_results(table, out := zoo.ZOO / "results" / "reproduction")
    (out / "claims.md").write_text(claims(table), encoding="utf-8")
    print(claims(table))


if __name__ == "__main__":
    main()
