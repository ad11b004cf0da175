"""Plot the learning curve of a training run."""

from itertools import groupby
from math import nan
from pathlib import Path
from statistics import fmean
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from lcpseg.files import atomic_output
from lcpseg.plotting.canvas import escape_missing_glyphs

MAX_CLASS_LINES = 20  # with more classes, only their mean is drawn


def draw_learning_curve(history: list[dict[str, Any]], key: str, score_name: str, destination: Path) -> None:
    """Plot the loss and the validation `score_name`, stored under `key` in `history`, against time."""
    validated = [entry for entry in history if key in entry]
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(12 if validated else 6.5, 4.5), layout="constrained")
        loss_axes, *score_axes = figure.subplots(1, 2 if validated else 1, squeeze=False)[0]
        for stage, group in groupby(history, lambda entry: entry["stage"]):
            minutes, losses = zip(*((entry["minutes"], entry["loss"]) for entry in group), strict=True)
            loss_axes.plot(minutes, losses, label=stage)
        loss_axes.set(title="Training loss", xlabel="minutes", ylim=(0, None))
        if len(loss_axes.lines) > 1:
            loss_axes.legend(title="stage")
        for axes in score_axes:
            names = list(dict.fromkeys(name for entry in validated for name in entry[key]))
            names = names if len(names) <= MAX_CLASS_LINES else []
            minutes = tuple(entry["minutes"] for entry in validated)
            means = [fmean(entry[key].values()) for entry in validated]
            axes.plot(minutes, means, "o-", color="black", linewidth=2.5, zorder=3)
            for name in names:
                axes.plot(minutes, [entry[key].get(name, nan) for entry in validated], ".-", linewidth=1)
            axes.set(title=f"Validation {score_name}, %", xlabel="minutes", xlim=(0, None), ylim=(0, 101))
            labels = ["mean", *map(escape_missing_glyphs, names)]
            axes.legend(axes.lines, labels, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        for axes in figure.axes:
            axes.grid(alpha=0.3)
        with atomic_output(destination) as temporary_path:
            figure.savefig(temporary_path, format="png", dpi=110)
