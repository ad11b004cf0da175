"""Draw one whole object: from two sides and from above, all at one scale."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lcpseg.evaluation.sampling import ReservoirSampler, ScalarCloud, compute_robust_bounds
from lcpseg.plotting.canvas import (
    GREY,
    LEFT_MARGIN,
    RIGHT_MARGIN,
    TITLE_HEIGHT,
    ImageSize,
    add_axes,
    create_fitted_figure,
    draw_legend,
    save_figure,
    use_default_style,
)
from lcpseg.plotting.colouring import Colouring
from lcpseg.plotting.scan_figure import MAX_SCATTER_POINTS

# The horizontal axis, the vertical axis, and the direction towards the viewer.
_VIEWS = {"Front": (0, 2, (0, -1, 0)), "Side": (1, 2, (1, 0, 0)), "Top": (0, 1, (0, 0, 1))}
_FIGURE_HEIGHT, _AXES_GAP, _BOTTOM_MARGIN = 5.0, 0.75, 0.6  # inches
_MIN_SIDE_RATIO = 0.2  # of the longest side, so that the view of a pole is wide enough for its labels


def draw_object(
    points: ScalarCloud, colouring: Colouring, destination: Path, title: str, size: ImageSize
) -> int:
    """Save a PNG of the finite `points` to `destination`. Return the number omitted as outliers."""
    sampler = ReservoirSampler(MAX_SCATTER_POINTS)
    sampler.add_points(points)
    sample = sampler.get_sample()
    colouring.fit(sample.values)
    sample = replace(sample, values=colouring.compute_palette_indices(sample.values))
    low, high = compute_robust_bounds(sample.xyz)
    max_extent = (high - low).max()
    centre = (low + high) / 2
    extents = np.maximum(high - low + 0.06 * max_extent, _MIN_SIDE_RATIO * max_extent)
    xyz = sample.xyz - centre

    with use_default_style():
        figure = create_fitted_figure(size, _FIGURE_HEIGHT)
        left, top = LEFT_MARGIN, figure.get_figheight() - TITLE_HEIGHT - 0.25
        available_width = figure.get_figwidth() - LEFT_MARGIN - RIGHT_MARGIN - 2 * _AXES_GAP
        inches_per_metre = min(
            available_width / (2 * extents[0] + extents[1]), (top - _BOTTOM_MARGIN) / extents[1:].max()
        )
        # In squared typographic points. Without overlap, the dots would cover 60% of the largest view.
        dot_area = np.clip(
            0.6 * (72 * inches_per_metre) ** 2 * np.sort(extents)[1:].prod() / len(sample), 1, 30
        )
        for name, (x, y, view_direction) in _VIEWS.items():
            width, height = inches_per_metre * extents[[x, y]]
            axes = add_axes(figure, left, top - height, width, height)
            rows = np.argsort(xyz @ view_direction)  # the nearest are drawn last
            colours = colouring.palette[sample.values[rows]]
            axes.scatter(xyz[rows, x], xyz[rows, y], s=dot_area, c=colours, linewidths=0)
            axes.set(xlim=(-extents[x] / 2, extents[x] / 2), ylim=(-extents[y] / 2, extents[y] / 2))
            axes.set(title=name, xlabel=f"{'xyz'[x]}, m", ylabel=f"{'xyz'[y]}, m")
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(colors=GREY, labelsize=8)
            left += width + _AXES_GAP
        point_counts = np.bincount(sample.values, minlength=256)
        draw_legend(figure, left - _AXES_GAP + 0.3, top + 0.25, colouring, point_counts)
        save_figure(figure, title, destination)
    return int(np.count_nonzero((abs(points.xyz - centre) > extents / 2).any(axis=1)))
