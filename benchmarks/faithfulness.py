"""How well heatmaps reflect a classifier: a Markdown table with 95% intervals over images.

    python benchmarks/faithfulness.py DATA_FOLDER --model MODEL --sets eurosat cub

Each set gives one classifier, from 5 images of each of at most 16 classes. Other images of those
classes are explained, for the class that it predicts.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import fewshot_tf  # isort: skip  (sets TensorFlow's environment)
import keras
import numpy as np

from fewshot_tf.data.episodes import draw_episodes, split_episodes
from fewshot_tf.data.sources import open_image_set
from fewshot_tf.evaluation import faithfulness
from fewshot_tf.evaluation.intervals import mean_interval
from fewshot_tf.explain.composites import COMPOSITES, DEFAULT_COMPOSITE

WAYS, SHOTS = 16, 5
COLUMNS = {
    "most": "Most relevant deleted, % ↓",
    "random": "Less random order, points ↓",
    "gradient": "Less plain gradients, points ↓",
    "least": "Least relevant deleted, % ↑",
    "gap": "Gap, points ↑",
    "positive": "Maps that sum to more than 0, % ↑",
    "classes": "Similarity to runner-up's map ↓",
    "weights": "Similarity with random weights ↓",
}
OPTIONAL = ["least", "classes", "weights"]


def task(path, model, head, count):
    images = open_image_set(path)
    ways = min(getattr(model.head(head), "ways", WAYS), len(images.classes))
    episode = draw_episodes(images, ways, SHOTS, -(-count // ways), 1, seed=0)[0]
    support, queries = split_episodes(episode, SHOTS)
    classifier = fewshot_tf.Classifier.fit(images.subset(np.sort(support)), model=model, head=head)
    pictures = (
        classifier.picture(images.files[index])
        for index in np.random.default_rng(0).permutation(queries)[:count]
    )
    return classifier, np.stack([classifier.embedder.resize(picture) for picture in pictures])


def measure(classifier, pixels, names, tests, fractions):
    """Yield (method, column, a figure for each image)."""
    untouched = faithfulness.probabilities(classifier, pixels)
    targets = untouched.argmax(1)
    yield "nothing deleted", "most", 100 * untouched.max(1)
    untrained = faithfulness.with_random_weights(classifier) if "weights" in tests else None

    def remaining(maps):
        return 100 * faithfulness.deletion_curves(classifier, pixels, targets, maps, fractions)

    for name in names:
        kind = ("lrp", name) if name in COMPOSITES else (name,)
        explain = faithfulness.method(classifier, *kind)
        maps = explain(pixels, targets)
        curves = remaining(maps)
        yield name, "curve", curves
        yield name, "most", curves.mean(1)
        if name == "random":
            continue
        if name != "gradient":
            yield name, "positive", 100.0 * (maps.sum((1, 2)) > 0)
        if "least" in tests:
            least = remaining(-maps).mean(1)
            yield name, "least", least
            yield name, "gap", least - curves.mean(1)
        if "classes" in tests:
            yield (
                name,
                "classes",
                faithfulness.similarity_across_classes(classifier, explain, pixels),
            )
        if untrained:
            others = faithfulness.method(untrained, *kind)(pixels, targets)
            yield name, "weights", faithfulness.similarity(maps, others)


def cell(values, column):
    digits = 2 if column in ("classes", "weights") else 1
    return "{0:.{2}f} ± {1:.{2}f}".format(*mean_interval(values), digits)


def print_table(figures, fractions):
    for row in figures.values():
        for baseline in ("random", "gradient"):
            if "curve" in row and baseline in figures and row is not figures[baseline]:
                row[baseline] = row["most"] - figures[baseline]["most"]  # paired, image by image
    columns = [column for column in COLUMNS if any(column in row for row in figures.values())]
    steps = ", ".join(f"{fraction:.0%}" for fraction in fractions)
    print("| Method |", *(f"{COLUMNS[column]} |" for column in columns), f"Curve at {steps} |")
    print("| --- " * (len(columns) + 2) + "|")
    for name, row in figures.items():
        cells = [cell(row[column], column) if column in row else "" for column in columns]
        curve = ", ".join(f"{p:.0f}" for p in row["curve"].mean(0)) if "curve" in row else ""
        print("|", " | ".join([name, *cells, curve]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds <set>.zip")
    parser.add_argument("--model", required=True)
    parser.add_argument("--head")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--sets", nargs="+", default=["mini_imagenet_val"], help="are pooled")
    parser.add_argument("--images", type=int, default=96, help="from each set")
    parser.add_argument("--methods", nargs="+", default=[DEFAULT_COMPOSITE, "cam", "gradient"])
    parser.add_argument("--tests", nargs="*", choices=OPTIONAL, default=OPTIONAL)
    parser.add_argument("--fractions", nargs="+", type=float, default=faithfulness.FRACTIONS)
    arguments = parser.parse_args()
    keras.utils.set_random_seed(0)
    model = fewshot_tf.load_model(arguments.model).at_size(arguments.image_size)
    names = [n for name in arguments.methods for n in (COMPOSITES if name == "all" else [name])]
    parts = defaultdict(lambda: defaultdict(list))
    for name in arguments.sets:
        found = task(arguments.data / f"{name}.zip", model, arguments.head, arguments.images)
        tests = (arguments.tests, arguments.fractions)
        for method, column, values in measure(*found, [*names, "random"], *tests):
            parts[method][column].append(values)
    figures = {m: {c: np.concatenate(v) for c, v in row.items()} for m, row in parts.items()}
    print_table(figures, arguments.fractions)


if __name__ == "__main__":
    main()
