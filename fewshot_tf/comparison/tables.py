"""A benchmark's results as Markdown, CSV, LaTeX and a plot."""

import csv
import io
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..evaluation.intervals import mean_interval
from ..explain.lettering import label
from ..storage import staged
from ..text import in_csv, in_latex, in_markdown
from .benchmark import OUTPUTS, Cell, Table

Rows = list[list[str]]
MARKS = {
    "†": "transductive",
    "‡": "fine-tunes the backbone",
    "§": "the paper's batch mode, which uses the other queries, and in a GNN their labels",
}
LATEX_SIGNS = {"±": r"$\pm$", "†": r"$\dagger$", "‡": r"$\ddagger$", "§": r"\S{}"}


def _name(row: list[Cell]) -> str:
    result = row[0].result
    flags = (result.transductive, result.fine_tuned, result.protocol == "paper")
    return row[0].label + "".join(f" {m}" for m, flag in zip(MARKS, flags, strict=True) if flag)


def by_shots(table: Table) -> dict[int, Table]:
    counts = dict.fromkeys(cell.result.shots for cell in table[0])
    return {k: [[c for c in row if c.result.shots == k] for row in table] for k in counts}


def pooled(row: list[Cell], baseline: list[Cell] | None = None) -> tuple[float, float]:
    """The mean over the data sets, or its paired difference. Each set has episodes of its own."""
    parts = [cell.result.per_episode for cell in row]
    if baseline:
        parts = [own - cell.result.per_episode for own, cell in zip(parts, baseline, strict=True)]
    means, halves = np.transpose([mean_interval(part) for part in parts])
    return float(means.mean()), float(np.linalg.norm(halves) / len(parts))


def _accuracy(cell: Cell) -> str:
    published = "" if cell.published is None else f" (published {cell.published:.2f})"
    return f"{cell.result.accuracy:.2f} ± {cell.result.ci95:.2f}{published}"


def sections(table: Table) -> Iterator[tuple[str, Rows]]:
    """Each table's title and cells, the header first."""
    for shots, part in by_shots(table).items():
        first = part[0][0].result
        header = ["Method", "Head", *(cell.result.data for cell in part[0]), "Mean"]
        rows = [
            [_name(r), r[0].result.head, *map(_accuracy, r), "{:.2f} ± {:.2f}".format(*pooled(r))]
            for r in part
        ]
        queries = f"{first.ways * first.queries} {'im' * first.imbalanced}balanced queries"
        task = f"{first.ways}-way {shots}-shot"
        yield f"{task} accuracy, %: {first.episodes} episodes of {queries}", [header, *rows]
        leads = [
            [*(a.lead_over(b) for a, b in zip(row, part[0], strict=True)), pooled(row, part[0])]
            for row in part[1:]
        ]
        rows = [
            [_name(row), row[0].result.head, *("{:+.2f} ± {:.2f}".format(*lead) for lead in own)]
            for row, own in zip(part[1:], leads, strict=True)
        ]
        if rows:
            yield f"{task}: paired difference from {part[0][0].label}, points", [header, *rows]


def legend(table: Table) -> str:
    used = [f"{m} {text}." for m, text in MARKS.items() if any(m in _name(row) for row in table)]
    return " ".join(["Intervals are 95%, over episodes.", *used])


def markdown(table: Table) -> str:
    def block(title: str, rows: Rows) -> str:
        cells = [list(map(in_markdown, row)) for row in rows]
        cells.insert(1, ["---"] * len(rows[0]))
        lines = "".join(f"| {' | '.join(row)} |\n" for row in cells)
        return f"## {in_markdown(title)}\n\n{lines}\n"

    return "".join(block(*section) for section in sections(table)) + legend(table) + "\n"


def latex(table: Table) -> str:
    def text(plain: str) -> str:
        return "{" + in_latex(plain).translate(str.maketrans(LATEX_SIGNS)) + "}"

    def block(title: str, rows: Rows) -> str:
        header, *body = (" & ".join(map(text, row)) + r" \\" for row in rows)
        lines = [r"\begin{table}", rf"\caption{text(f'{title}. {legend(table)}')}"]
        lines += [rf"\begin{{tabular}}{{l{'c' * (len(rows[0]) - 1)}}}", r"\hline", header]
        return "\n".join(
            [*lines, r"\hline", *body, r"\hline", r"\end{tabular}", r"\end{table}", ""]
        )

    return "\n".join(block(*section) for section in sections(table))


def as_csv(table: Table) -> str:
    rows = []
    for row in table:
        for cell, baseline in zip(row, table[0], strict=True):
            figures = {k: v for k, v in asdict(cell.result).items() if k != "per_episode"}
            figures |= dict(
                zip(("difference", "difference_ci95"), cell.lead_over(baseline), strict=True)
            )
            figures = {"method": cell.label, **figures, "published": cell.published}
            rows.append(
                {k: round(v, 3) if type(v) is float else in_csv(v) for k, v in figures.items()}
            )
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def plot(table: Table) -> Figure:
    """A panel for each data set and number of shots, with the first row as a line."""
    parts = by_shots(table)
    columns = len(table[0]) // len(parts)
    size = (2.4 + 1.9 * columns, (1.0 + 0.24 * len(table)) * len(parts))
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(parts), columns, sharey=True, squeeze=False)

    for panels, (shots, part) in zip(grid, parts.items(), strict=True):
        for axes, cells in zip(panels, zip(*part, strict=True), strict=True):
            means, halves = np.transpose([(c.result.accuracy, c.result.ci95) for c in cells])
            axes.axvline(means[0], color="0.6", linewidth=1)
            axes.errorbar(means, range(len(cells)), xerr=halves, fmt="o", markersize=4)
            axes.set(yticks=range(len(cells)), yticklabels=[], ylim=(len(cells) - 0.5, -0.5))
            axes.grid(axis="y", alpha=0.25)
            axes.tick_params(labelsize=8)
            label(axes.set_title, cells[0].result.data, 9)
            axes.set_xlabel(f"{shots}-shot accuracy, %", size=9)
        for place, row in enumerate(part):
            beside = {"ha": "right", "va": "center", "xycoords": ("axes fraction", "data")}
            label(partial(panels[0].annotate, xy=(-0.06, place), **beside), _name(row), 9)
    return figure


def write_results(table: Table, folder: Path) -> None:
    *texts, picture = (folder / name for name in OUTPUTS)
    for path, render in zip(texts, (markdown, as_csv, latex), strict=True):
        with staged(path) as draft:
            draft.write_text(render(table), encoding="utf-8")
    with staged(picture) as draft:
        plot(table).savefig(draft, dpi=110)
