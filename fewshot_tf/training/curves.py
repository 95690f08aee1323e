"""The picture of a run's history."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..storage import staged
from .run_folder import History

NOT_DRAWN = ("epoch", "seconds", "val_ci95")
LABELS = {"accuracy": "training", "val_accuracy": "validation episodes", "loss": "total"}


def draw_curves(history: History, path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    losses, accuracies = figure.subplots(1, 2)
    epochs = [row["epoch"] for row in history]
    for name in history[0]:
        if name not in NOT_DRAWN:
            axes = accuracies if name.endswith("accuracy") else losses
            label = LABELS.get(name, name.replace("_", " "))
            axes.plot(epochs, [row[name] for row in history], marker=".", label=label)
    for axes, title in ((losses, "Loss"), (accuracies, "Accuracy, %")):
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    with staged(path) as draft:
        figure.savefig(draft, dpi=110)
