"""`fstf eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from fewshot_tf.locations import MANIFEST, model_folder
from fewshot_tf.storage import read_manifest

from .common import checked_data, chosen_model, episode_options, skip_bad_option
from .completion import MODEL
from .terminal import load_tensorflow, print_table

if TYPE_CHECKING:
    from fewshot_tf.evaluation.episodic import EpisodicResult
    from fewshot_tf.evaluation.holdout import HoldoutResult

EPISODE_OPTIONS = (
    "head",
    "ways",
    "shots",
    "queries",
    "episodes",
    "image_size",
    "transductive",
    "imbalanced",
    "seed",
)
MAX_MATRIX_CLASSES = 20


def _is_fitted(model: str) -> bool:
    folder = model_folder(model)
    return folder == Path(model) and "support" in read_manifest(folder / MANIFEST)


@click.command("eval")
@click.option(
    "--model",
    "models",
    type=MODEL,
    multiple=True,
    metavar="MODEL",
    help="Repeat to compare models.",
)
@episode_options
@click.option("--image-size", type=click.IntRange(16, 4096), metavar="PX")
@click.option("--transductive", is_flag=True, help="Refine with the queries' pseudo-labels.")
@click.option("--no-cache", is_flag=True, help="Neither read nor store features on disk.")
@click.option("--json", "as_json", is_flag=True)
@skip_bad_option
@click.pass_context
def command(
    context: click.Context,
    models: tuple[str, ...],
    data: tuple[str, ...],
    more_data: tuple[str, ...],
    no_cache: bool,
    as_json: bool,
    skip_bad: bool,
    **options: Any,
) -> None:
    """Measure accuracy over random episodes, the same ones for every model.

    A fitted classifier is scored on every image of --data against its own classes, unless an
    option asks for episodes.

    \b
    fstf eval --model runs/ldpnet --model runs/ldpnet/pretrain --data eurosat.zip
    fstf eval --model classifier --data test-photos/
    """
    names = [chosen_model(model) for model in models or [None]]
    sets = [checked_data(each, skip_bad) for each in (*data, *more_data)]
    asked = any(context.get_parameter_source(o) != ParameterSource.DEFAULT for o in EPISODE_OPTIONS)
    load_tensorflow()
    from fewshot_tf.classifier import Classifier
    from fewshot_tf.evaluation.episodic import evaluate

    results: list[Any]
    if not asked and all(map(_is_fitted, names)):
        fitted = map(Classifier.load, names)
        results = [each.evaluate(images, cache=not no_cache) for each in fitted for images in sets]
        show: Any = _show_holdout
    else:
        results = [
            row for name in names for row in evaluate(name, sets, cache=not no_cache, **options)
        ]
        show = _show_episodic
    if as_json:
        rows = [{k: v for k, v in asdict(row).items() if k != "per_episode"} for row in results]
        click.echo(json.dumps(rows, indent=2))
    else:
        show(results)


def _show_episodic(results: "list[EpisodicResult]") -> None:
    def protocol(row: "EpisodicResult") -> str:
        if row.protocol == "paper":
            seen = "paper: uses the other queries" + " and their labels" * (row.head == "gnn")
            return seen + ", transductive" * row.transductive
        return "transductive" if row.transductive else "inductive"

    def remarks(row: "EpisodicResult") -> str:
        return ", fine-tuned" * row.fine_tuned + ", imbalanced queries" * row.imbalanced

    print_table(
        ("Model", "Data", "Head", "Task", "Accuracy, % (95% interval)", "Protocol"),
        [
            (
                *(row.model, row.data, row.head, f"{row.ways}-way {row.shots}-shot"),
                f"{row.accuracy:.2f} ± {row.ci95:.2f}",
                f"{protocol(row)}{remarks(row)}, {row.episodes} episodes, {row.image_size} px",
            )
            for row in results
        ],
    )


def _show_holdout(results: "list[HoldoutResult]") -> None:
    for row in results:
        low, high = row.interval
        click.echo(
            f"{row.model} on {row.data}: {row.accuracy:.1f}% of {row.images} images "
            f"(95% interval {low:.1f}–{high:.1f}%), inductive, {row.head} head\n"
        )
        matrix = len(row.classes) <= MAX_MATRIX_CLASSES
        columns = [f"as {n}" for n in range(1, len(row.classes) + 1)] if matrix else []
        print_table(
            ("", "Class", "Images", "Recall, %", *columns),
            [
                (
                    *(number, name, sum(counts)),
                    "–" if row.recall[name] is None else f"{row.recall[name]:.1f}",
                    *counts[: len(columns)],
                )
                for number, (name, counts) in enumerate(
                    zip(row.classes, row.confusion, strict=True), 1
                )
            ],
        )
        if not matrix:
            click.echo("--json gives the confusion matrix.")
