"""Plot the radius and the distance weighting that each layer learned."""

import math
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from lcpseg.plotting.canvas import (
    GREY,
    TITLE_HEIGHT,
    ImageSize,
    create_fitted_figure,
    save_figure,
    use_default_style,
)

ALPHA, BETA = "\N{GREEK SMALL LETTER ALPHA}", "\N{GREEK SMALL LETTER BETA}"
_BLUE, _RED = "#2b62ad", "#c8362b"
_MAX_DISTANCE = 2.0  # radii; the radius is a mean, so many neighbours lie beyond it
_MAX_COLUMNS, _MAX_TICKS = 8, 36
_CHARTS_HEIGHT, _ROW_HEIGHT, _CAPTIONS_HEIGHT = 4.2, 1.3, 0.8  # inches


class DistanceWeighting(NamedTuple):
    """The parameters of a layer's distance weighting. The defaults are their values before training."""

    alpha: float = 1.0
    beta: float = 1.0

    def compute_weights(self, distances: np.ndarray) -> np.ndarray:
        """Return sigmoid(beta - alpha * `distances`) scaled to a peak of 1; a layer normalises weights."""
        log_weights = -np.logaddexp(0, self.alpha * distances - self.beta)
        return np.asarray(np.exp(log_weights - log_weights.max()))


class LearnedLayer(NamedTuple):
    stage: str  # of the network, such as "encoder"
    channels: int
    radius: float
    window: DistanceWeighting


def draw_layers(
    layers: Sequence[LearnedLayer], unit: str, destination: Path, title: str, size: ImageSize
) -> None:
    """Save a PNG of `layers` to `destination`. `unit` is the name of the unit of their radii."""
    row_count = math.ceil(len(layers) / _MAX_COLUMNS)
    heights = _CHARTS_HEIGHT, _CAPTIONS_HEIGHT + row_count * _ROW_HEIGHT
    with use_default_style():
        figure = create_fitted_figure(size, TITLE_HEIGHT + sum(heights))
        figure.set_layout_engine("constrained", w_pad=0.1)
        grid = figure.add_gridspec(3, height_ratios=(TITLE_HEIGHT, *heights))
        _draw_parameter_charts(figure.add_subfigure(grid[1]), layers, unit)
        _draw_weight_curves(figure.add_subfigure(grid[2]), layers, row_count)
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        save_figure(figure, title, destination)


def _draw_parameter_charts(figure: SubFigure, layers: Sequence[LearnedLayer], unit: str) -> None:
    radius_axes, window_axes = figure.subplots(2, sharex=True)
    layer_numbers = np.arange(1, len(layers) + 1)
    radius_axes.plot(layer_numbers, [layer.radius for layer in layers], "o-", color=GREY)
    radius_axes.set(ylabel=f"Radius, {unit}", yscale="log", xlim=(0.5, len(layers) + 0.5))
    radius_axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    radius_axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    radius_axes.yaxis.set_minor_formatter(NullFormatter())
    radius_axes.margins(y=0.18)
    for number, layer in enumerate(layers if len(layers) <= _MAX_TICKS else (), 1):
        label, position = f"{layer.radius:.2g}", (number, layer.radius)
        radius_axes.annotate(
            label, position, (0, 6), textcoords="offset points", ha="center", color=GREY, size=9
        )
    _label_stages(radius_axes, window_axes, layers)

    alphas, betas = zip(*(layer.window for layer in layers), strict=True)
    window_axes.plot(layer_numbers, alphas, "o-", color=_RED, label=f"{ALPHA}, slope")
    window_axes.plot(layer_numbers, betas, "s-", color=_BLUE, label=f"{BETA}, offset")
    window_axes.axhline(
        DistanceWeighting().alpha, color=GREY, linewidth=1, linestyle="--", label="before training"
    )
    window_axes.set(xlabel="Layer", ylabel=f"{ALPHA} and {BETA}")
    window_axes.xaxis.set_major_locator(MaxNLocator(_MAX_TICKS, integer=True))
    window_axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3, frameon=False, borderaxespad=0)
    for axes in (radius_axes, window_axes):
        axes.grid(alpha=0.3)


def _label_stages(upper: Axes, lower: Axes, layers: Sequence[LearnedLayer]) -> None:
    end = 0.5
    for index, (stage, group) in enumerate(groupby(layer.stage for layer in layers)):
        start, end = end, end + len(list(group))
        transform = upper.get_xaxis_transform()
        upper.text((start + end) / 2, 1.03, stage, ha="center", va="bottom", color=GREY, transform=transform)
        for axes in (upper, lower) if index % 2 else ():
            axes.axvspan(start, end, color=GREY, alpha=0.07, linewidth=0)


def _draw_weight_curves(figure: SubFigure, layers: Sequence[LearnedLayer], row_count: int) -> None:
    distances, column_count = np.linspace(0, _MAX_DISTANCE, 60), math.ceil(len(layers) / row_count)
    for index, layer in enumerate(layers):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        axes.plot(
            distances, DistanceWeighting().compute_weights(distances), color=GREY, linewidth=1, linestyle="--"
        )
        axes.plot(distances, layer.window.compute_weights(distances), color=_RED, linewidth=2)
        axes.set(xlim=(0, _MAX_DISTANCE), ylim=(0, 1.05), xticks=[0, 1, _MAX_DISTANCE], yticks=[0, 1])
        axes.set_title(f"Layer {index + 1}\n{layer.channels} channels", size=10, color=GREY, pad=3)
    formula = f"sigmoid({BETA} \N{MINUS SIGN} {ALPHA}x)"
    figure.suptitle(
        f"A neighbour's weight, {formula}, scaled to a peak of 1; dashed before training", size=11
    )
    figure.supxlabel("x, its distance in radii of the layer", size=10)
