"""Accuracy, calibration and unfamiliarity of `universal` and `fast`, against DINOv2 prototypes.

    python benchmarks/accuracy.py DATA_FOLDER

The folder holds the six target sets as <name>.zip. Features are cached, so a second run is quick.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from fewshot_tf import load_model
from fewshot_tf.backbones.vit import WIDTH
from fewshot_tf.classifier import UNFAMILIAR_ABOVE
from fewshot_tf.data.checking import check_images
from fewshot_tf.data.episodes import draw_episodes, one_hot_labels, split_episodes
from fewshot_tf.data.opening import open_data
from fewshot_tf.embedding import Embedder
from fewshot_tf.evaluation.calibration import expected_calibration_error
from fewshot_tf.evaluation.episodic import episode_accuracies
from fewshot_tf.evaluation.intervals import mean_interval
from fewshot_tf.heads.proto import Proto
from fewshot_tf.zoo import model_card

import tensorflow as tf  # isort: skip  (after fewshot_tf, which sets its environment)

TARGETS = ("eurosat", "cub", "cars", "isic", "crop_disease", "chestx")
QUERIES, IMAGES_PER_BATCH = 15, 1000


class Method:
    """A head, and the features that it reads of every set."""

    def __init__(self, head, features):
        self.features = features
        width = features[TARGETS[0]].shape[1]
        specs = [tf.TensorSpec((None, None, n)) for n in (width, None, width)]

        def answers(support, labels, queries):
            state = head.adapt(support, labels)
            found = (
                head.probabilities(head.score(state, queries)),
                head.unfamiliarity(state, queries),
            )
            return [each for each in found if each is not None]

        self._answers = tf.function(answers, specs, autograph=False)

    def answers(self, name, episodes, shots, queries=None, queries_from=None):
        """Probabilities and unfamiliarity for the episodes' own queries, or for the given ones."""
        support, own = split_episodes(episodes, shots)
        queries = own if queries is None else queries
        size = max(1, IMAGES_PER_BATCH // (support.shape[1] + queries.shape[1]))
        batches = [
            self._answers(
                self.features[name][support[i : i + size]],
                one_hot_labels(len(support[i : i + size]), episodes.shape[1], shots),
                self.features[queries_from or name][queries[i : i + size]],
            )
            for i in range(0, len(episodes), size)
        ]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]


def last_images(data, classes, per_class):
    """The end of a set; the head's constants were chosen on the beginnings of some."""
    images = open_data(data)
    kept = np.concatenate([members[-per_class:] for members in images.members()[-classes:]])
    return check_images(images.subset(kept))


def embed(name, sets):
    model = load_model(name)
    embedder = Embedder(model, "depths", crop=True)
    return Method(model.head(), {k: embedder.embed(v) for k, v in sets.items()})


def prototypes(universal):
    """The features of `universal` begin with DINOv2's pooled one, which saves a second pass."""
    ours, theirs = model_card("universal"), model_card("dinov2-small")
    assert ours["preprocessing"] == theirs["preprocessing"] and theirs["hub"][0] in ours["hub"]
    return Method(Proto(), {k: v[:, :WIDTH] for k, v in universal.features.items()})


def table(title, columns, rows):
    print(f"\n{title}\n")
    for row in (columns, ["---"] * len(columns), *rows):
        print("|", " | ".join(row), "|", flush=True)


def accuracy_rows(methods, sets, shots, count):
    def row(name, scores):
        theirs, ours = scores.values()
        gain = "{:+.1f} ± {:.1f}".format(*mean_interval(ours - theirs))
        return name, *("{:.1f} ± {:.1f}".format(*mean_interval(s)) for s in scores.values()), gain

    scores = {}
    for seed, (name, images) in enumerate(sets.items()):
        episodes = draw_episodes(images, 5, shots, QUERIES, count, seed)
        scores[name] = {
            k: episode_accuracies(method.answers(name, episodes, shots)[0])
            for k, method in methods.items()
        }
    means = {k: np.mean([scores[name][k] for name in TARGETS], 0) for k in methods}
    return [row(*item) for item in (*scores.items(), ("mean", means))]


def calibration_row(method, sets, ways, shots, count):
    """A set with fewer classes than `ways` uses all that it has."""
    errors = []
    for name in TARGETS:
        n = min(ways, len(sets[name].classes))
        episodes = draw_episodes(sets[name], n, shots, QUERIES, count * 2 // n, 0)
        probabilities = method.answers(name, episodes, shots)[0]
        errors.append(expected_calibration_error(probabilities, np.arange(n).repeat(QUERIES)))
    return str(ways), str(shots), *(f"{error:.3f}" for error in (*errors, np.mean(errors)))


def unfamiliarity_rows(method, sets, shots, count):
    """Five known classes, against two more of the same set and against the next set's images."""

    def auroc(members, strangers):
        scores = np.concatenate([members, strangers], 1)
        truth = np.arange(scores.shape[1]) >= members.shape[1]
        return roc_auc_score(np.broadcast_to(truth, scores.shape).T, scores.T)

    figures = []
    for name, other in zip(TARGETS, np.roll(TARGETS, -1), strict=True):
        episodes = draw_episodes(sets[name], 7, shots, 8, count // 4, 0)
        known = episodes[:, :5]
        queries = split_episodes(episodes, shots)[1]
        members, unseen = np.split(method.answers(name, known, shots, queries)[1], [5 * 8], 1)
        picks = np.random.default_rng(0).integers(len(sets[other]), size=unseen.shape)
        foreign = method.answers(name, known, shots, picks, other)[1]
        flagged = [100 * np.mean(each > UNFAMILIAR_ABOVE) for each in (members, unseen, foreign)]
        figures.append([*flagged, auroc(members, unseen), auroc(members, foreign)])
    named = zip((*TARGETS, "mean"), (*figures, np.mean(figures, 0)), strict=True)
    return [
        (name, str(shots), *(f"{x:.1f}%" for x in row[:3]), *(f"{x:.3f}" for x in row[3:]))
        for name, row in named
    ]


def report(name, method, baseline, sets, count):
    methods = {"dinov2-small, proto": baseline, name: method}
    for shots in (1, 5):
        rows = accuracy_rows(methods, sets, shots, count)
        table(f"5-way {shots}-shot accuracy, %", ("Set", *methods, "Gain"), rows)
    cases = ((2, 5), (5, 5), (10, 5), (20, 5), (5, 1))
    rows = [calibration_row(method, sets, *case, count) for case in cases]
    table(f"Calibration error of {name}", ("Ways", "Shots", *TARGETS, "Mean"), rows)
    rows = [row for shots in (1, 5, 12) for row in unfamiliarity_rows(method, sets, shots, count)]
    flagged = ("Members flagged", "Unseen classes flagged", "Other domain flagged")
    columns = ("Set", "Shots", *flagged, "AUROC, unseen classes", "AUROC, other domain")
    table(f"Unfamiliarity of {name}", columns, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--classes", type=int, default=20, help="the last ones of each set")
    parser.add_argument("--images", type=int, default=20, help="the last ones of each class")
    parser.add_argument("--episodes", type=int, default=300)
    given = parser.parse_args()
    sets = {k: last_images(given.data / f"{k}.zip", given.classes, given.images) for k in TARGETS}
    universal = embed("universal", sets)
    baseline = prototypes(universal)
    report("universal", universal, baseline, sets, given.episodes)
    report("fast", embed("fast", sets), baseline, sets, given.episodes)


if __name__ == "__main__":
    main()
