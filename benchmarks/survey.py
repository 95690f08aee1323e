"""What users wait for: each job at its usual size and at ten times that, with peak memory.

    python benchmarks/survey.py DATA_FOLDER [commands] [python] [heads] [recipes]

DATA_FOLDER holds cub.zip and omniglot_evaluation.zip.
"""

import os
import sys
import tempfile
from pathlib import Path

from folders import copied, unpacked
from harness import FSTF, main, measure, median_seconds, seconds_of

RECIPES = (
    *("pretrain", "baseline++", "protonet", "ldpnet", "relationnet", "gnn", "can", "matchingnet"),
    *("metaoptnet", "tpn", "maml", "ft", "lft", "ata", "afa"),
)  # each of the others takes one of these steps


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def once(work, *arguments) -> float:
    return median_seconds(lambda: work(*arguments), 1, 0)


def command(words: list[str]) -> dict:
    from fstf.main import fstf

    try:
        fstf(words)
    except SystemExit as end:
        if end.code:
            raise
    return {}


def commands(birds: list[list[Path]], characters: list[list[Path]]) -> None:
    def timed(label: str, *lines: str) -> None:
        runs = (measure(command, words=line.split()) for line in lines)
        row(label, *(f"{run['wall']:.1f} s, {run['peak_gb']:.1f} GB" for run in runs))

    for name, classes, count in (
        *(("25", birds[:5], 5), ("250", birds[5:10], 50), ("one", birds[10:11], 1)),
        *(("ten", birds[10:11], 10), ("10x5", characters[-10:], 5), ("100x5", characters[:100], 5)),
    ):
        copied(classes, count, Path(name))
    copied(birds[:5], 5, Path("large"), (4000, 3000))
    some, many = (" ".join(str(c[0].parent) for c in characters[:n]) for n in (50, 500))
    row("`fstf --help`", f"{median_seconds(lambda: seconds_of(FSTF, '--help'), 5):.2f} s")
    row("`import tensorflow`", f"{seconds_of(sys.executable, '-c', 'import tensorflow'):.1f} s")
    timed("`fit`, 25 and 250 images", "fit 25 --out a", "fit 250 --out b")
    timed("`fit`, 25 JPEGs of 12 megapixels", "fit large --out c")
    timed("`predict`, 1 and 10 images", "predict one --model a", "predict ten --model a")
    timed(
        "`explain`, likewise",
        *(f"explain --image {n} --model a --out {n}.html" for n in ("one", "ten")),
    )
    timed("`export`, of 25 and 250 images", "export --model a --out d", "export --model b --out d")
    small = "--model ldpnet-resnet10"
    timed(
        "`fit` at 84 px, 10 and 100 classes", *(f"fit {n}x5 {small} --out e{n}" for n in (10, 100))
    )
    timed(
        "`predict` with it, 1,000 and 10,000 images",
        *(f"predict {n} --model e100" for n in (some, many)),
    )
    copied(characters[:64], 20, Path("1280"))
    train = "train pretrain-small --backbone conv4 --image-size 32 --epochs 1 --data"
    timed("`train`, an epoch of 1,280 and 13,180 images", f"{train} 1280", f"{train} characters")


def in_python() -> dict:
    from fewshot_tf import Classifier

    Classifier.fit("25", cache=False)
    times = [once(lambda data=data: Classifier.fit(data, cache=False)) for data in ("25", "250")]
    classifier, files = Classifier.fit("25"), sorted(Path("250").glob("*/*"))
    classifier.predict(files[0]), classifier.explain(files[0]).relevance
    times += [once(classifier.predict, files[1 : 1 + n]) for n in (1, 10)]
    for n in (1, 10):
        times.append(once(lambda n=n: [classifier.explain(f).relevance for f in files[1 : 1 + n]]))
    for data in ("25", "250"):
        times.append(once(Classifier.fit(data).export, "exported"))
    return {"times": times}


def python(birds: list[list[Path]], characters: list[list[Path]]) -> None:
    for name, classes, count in (("25", birds[:5], 5), ("250", birds[5:10], 50)):
        if not Path(name).exists():
            copied(classes, count, Path(name))
    times = [f"{seconds:.2f} s" for seconds in measure(in_python)["times"]]
    labels = ("`Classifier.fit`, 25 and 250 images", "`.predict`, 1 and 10", "`.explain`, 1 and 10")
    labels += ("`.export`, of 25 and 250 images",)
    for index, label in enumerate(labels):
        row(label, *times[2 * index : 2 * index + 2])


def of_heads() -> dict:
    from dataclasses import replace

    from fewshot_tf import evaluate, load_model
    from fewshot_tf.data.checking import check_images
    from fewshot_tf.data.opening import open_data
    from fewshot_tf.heads import HEADS, build_head
    from fewshot_tf.heads.tuning import TuningHead

    model, images, times = load_model("ldpnet-resnet10"), [check_images(open_data("eval"))], {}
    for name, kind in HEADS.items():  # weights do not change the time
        head = replace(model, trained_head=build_head(name, model.backbone, 84))

        def run(episodes: int, head=head, name=name) -> None:
            evaluate(head, images, head=name, shots=5, episodes=episodes)

        if issubclass(kind, TuningHead):  # each episode is the same work, and a long one
            times[f"`{name}`, 1 episode"] = [once(run, 1)]
        else:
            run(6)  # fills the cache
            times[f"`{name}`, 20 and 200 episodes"] = [once(run, 20), once(run, 200)]
    return {"times": times}


def heads(birds: list[list[Path]], characters: list[list[Path]]) -> None:
    copied(birds[10:15], 20, Path("eval"))
    for name, times in measure(of_heads)["times"].items():
        row(f"`evaluate`, {name}", *(f"{each:.1f} s" for each in times))


def of_recipes() -> dict:
    from fewshot_tf import zoo
    from fewshot_tf.data.opening import open_data
    from fewshot_tf.training.batches import TrainingData
    from fewshot_tf.training.hardware import quickest_precision
    from fewshot_tf.training.learners import build_learner
    from fewshot_tf.training.start import starting_model
    from fewshot_tf.training.team import Team

    images, times = open_data("birds"), {}
    for recipe in RECIPES:
        changes = {"image_size": 84, "episodes_per_step": 1, "precision": quickest_precision()}
        settings = zoo.resolve_recipe(recipe, changes)
        model = starting_model(settings, None, "")
        data = TrainingData([images], settings, model.preprocessing)
        steps = Team().steps(build_learner(settings, model, data.class_count, 1000), data, 0)
        times[recipe] = [once(next, steps), median_seconds(steps.__next__, 2, 0)]
    return {"times": times}


def recipes(birds: list[list[Path]], characters: list[list[Path]]) -> None:
    for name, times in measure(of_recipes)["times"].items():
        row(f"`{name}` at 84 px: the first step, a later one", *(f"{t:.2f} s" for t in times))


def benchmark() -> None:
    data, parts = Path(sys.argv[1]).resolve(), (commands, python, heads, recipes)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["FSTF_CACHE"] = "cache"
        birds = unpacked(data / "cub.zip", Path("birds"))
        characters = unpacked(data / "omniglot_evaluation.zip", Path("characters"))
        for part in parts:
            if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
                part(birds, characters)


if __name__ == "__main__":
    main(benchmark)
