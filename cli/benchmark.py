"""`fstf benchmark`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from fewshot_tf.comparison.entries import parse_entries

from .common import checked_data, episode_options, overwrite_option, skip_bad_option
from .completion import MODEL, OUTPUT
from .terminal import load_tensorflow, note, print_table, printable


@click.command("benchmark")
@click.option(
    "--model", "models", type=MODEL, multiple=True, required=True, metavar="[LABEL=]MODEL",
    help="A row; repeat it. Runs with one label each serve the shots that they were trained for.",
)  # fmt: skip
@episode_options
@click.option("--transductive", is_flag=True, help="Add a transductive row where a head has one.")
@click.option("--out", type=OUTPUT, required=True, metavar="DIR")
@skip_bad_option
@overwrite_option
def command(
    models: tuple[str, ...],
    data: tuple[str, ...],
    more_data: tuple[str, ...],
    head: str | None,
    shots: list[int],
    transductive: bool,
    out: Path,
    skip_bad: bool,
    overwrite: bool,
    **protocol: Any,
) -> None:
    """Compare models on identical episodes. Repeat the command to resume it.

    \b
    fstf benchmark --model runs/ldpnet --model GNN=runs/gnn-1 --model GNN=runs/gnn-5 \\
        --data eurosat.zip isic.zip --out results
    """
    entries = parse_entries(models, head)
    sets = [checked_data(each, skip_bad) for each in (*data, *more_data)]
    load_tensorflow()
    from fewshot_tf.comparison import tables
    from fewshot_tf.comparison.benchmark import OUTPUTS, Protocol, run_benchmark
    from fewshot_tf.evaluation.episodic import can_refine, require_testable
    from fewshot_tf.models import load_model

    heads = [load_model(entry.models[0]).head(entry.head) for entry in entries]
    for own in heads:
        require_testable(own, protocol["ways"], False, protocol["imbalanced"])
    if transductive:
        refinable = (entry for entry, own in zip(entries, heads, strict=True) if can_refine(own))
        entries += [replace(entry, transductive=True) for entry in refinable]
    table = run_benchmark(entries, sets, shots, Protocol(**protocol), out, overwrite=overwrite)
    tables.write_results(table, out)
    for title, (header, *rows) in tables.sections(table):
        click.echo(printable(title))
        print_table(header, rows)
        click.echo()
    click.echo(tables.legend(table))
    note(f"Wrote {', '.join(OUTPUTS)} in {out}")
