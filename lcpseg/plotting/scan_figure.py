"""Draw any number of points: a hillshaded top view, a profile and a legend."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from lcpseg.evaluation.sampling import ReservoirSampler, ScalarCloud, TwoPassReader, compute_robust_bounds
from lcpseg.plotting.canvas import (
    FIGURE_WIDTH,
    GREY,
    LEFT_MARGIN,
    RIGHT_MARGIN,
    TITLE_HEIGHT,
    ImageSize,
    add_axes,
    create_figure,
    draw_legend,
    draw_north_arrow,
    draw_scale_bar,
    draw_text,
    save_figure,
    use_default_style,
)
from lcpseg.plotting.colouring import Colouring
from lcpseg.plotting.footprint import (
    STRIP_ASPECT_RATIO,
    Footprint,
    Point2D,
    ProfileStrip,
    choose_profile_line,
)
from lcpseg.plotting.raster import TopViewRaster

DEFAULT_SIZE = (1800, None)
MAX_SCATTER_POINTS = 60_000
_MIN_HEIGHT, _AXES_GAP, _BOTTOM_MARGIN = 7.5, 0.9, 0.7  # inches
_MIN_WIDTH_RATIO = 0.4  # the profile uses at least this fraction of the available width


def draw_scan(
    read_batches: Callable[[], Iterable[ScalarCloud]],
    colouring: Colouring,
    destination: Path,
    title: str = "",
    size: ImageSize = DEFAULT_SIZE,
    line: Callable[[Footprint], tuple[Point2D, Point2D]] | None = None,
    strip_width: float | None = None,
) -> int:
    """Save a PNG of the points, in metres, that `read_batches` yields. It may be called twice.

    `line` returns the endpoints of the profile; the default is `choose_profile_line`.
    Return the number of points that are omitted as outliers or for non-finite coordinates.
    """
    sampler, reader, drawn_count = ReservoirSampler(), TwoPassReader(read_batches), 0
    for batch in reader.read_first_pass():
        sampler.add_points(batch)
    with use_default_style():
        if sampler.added_count:
            sample = sampler.get_sample()
            colouring.fit(sample.values)
            footprint = Footprint.from_sample(sample, sampler.added_count)
            layout = _FigureLayout.from_footprint(footprint, size)
            raster = TopViewRaster(footprint, layout.compute_pixel_size(footprint), colouring)
            endpoints = line(footprint) if line else choose_profile_line(sample, footprint)
            strip = ProfileStrip(
                *endpoints,
                strip_width or max(4 * footprint.spacing, math.dist(*endpoints) / STRIP_ASPECT_RATIO),
            )
            figure = _draw_figure(layout, raster, strip, reader.read_second_pass())
            drawn_count = sampler.added_count - raster.outside_count
        else:
            figure = create_figure((size[0], size[1] or size[0] // 6))
            draw_text(figure, LEFT_MARGIN, figure.get_figheight() / 2 - 0.2, "No points", FIGURE_WIDTH)
        save_figure(figure, title, destination)
    return reader.point_count - drawn_count


@dataclass(frozen=True)
class _FigureLayout:
    pixels: tuple[int, int]
    dpi: float
    scale: float  # inches per metre in the top view
    profile_height: float  # inches

    @classmethod
    def from_footprint(cls, footprint: Footprint, size: ImageSize) -> "_FigureLayout":
        pixel_width, pixel_height = size
        dpi = min(pixel_width / FIGURE_WIDTH, (pixel_height or pixel_width) / _MIN_HEIGHT)
        width = pixel_width / dpi - LEFT_MARGIN - RIGHT_MARGIN
        margins = TITLE_HEIGHT + _AXES_GAP + _BOTTOM_MARGIN
        profile_height = float(np.clip(1.15 * width * footprint.relief / footprint.width, 1.5, 3))
        if pixel_height is None:
            scale = width / max(footprint.width, footprint.height)
            pixel_height = round(dpi * (max(scale * footprint.height, 1.5) + profile_height + margins))
        else:
            profile_height = min(profile_height, 0.3 * (pixel_height / dpi - margins))
            scale = min(
                width / footprint.width, (pixel_height / dpi - margins - profile_height) / footprint.height
            )
        return cls((pixel_width, pixel_height), dpi, scale, profile_height)

    def compute_pixel_size(self, footprint: Footprint) -> float:
        """Return metres per raster cell: about the point spacing, and no finer than the image's pixels."""
        max_size = max(footprint.width, footprint.height) / 60
        return max(min(1.1 * footprint.spacing, max_size), 1 / (self.scale * self.dpi))


def _draw_figure(
    layout: _FigureLayout, raster: TopViewRaster, strip: ProfileStrip, batches: Iterable[ScalarCloud]
) -> Figure:
    colouring, footprint = raster.colouring, raster.footprint
    point_counts, profile_sampler = np.zeros(256, np.int64), ReservoirSampler(MAX_SCATTER_POINTS)
    for batch in batches:
        indexed = replace(batch, values=colouring.compute_palette_indices(batch.values))
        point_counts += np.bincount(indexed.values, minlength=256)
        raster.add_points(indexed)
        profile_sampler.add_points(strip.select_points(indexed))

    figure = create_figure(layout.pixels, layout.dpi)
    width, height = layout.scale * footprint.width, layout.scale * footprint.height
    top = figure.get_figheight() - TITLE_HEIGHT
    available_width = figure.get_figwidth() - LEFT_MARGIN - RIGHT_MARGIN
    _draw_top_view(add_axes(figure, LEFT_MARGIN, top - height, width, height), raster, strip)
    draw_north_arrow(
        figure, LEFT_MARGIN + max(width, 2.5) - 0.25, top - height - 0.35, footprint.transform.angle
    )
    draw_legend(figure, LEFT_MARGIN + max(width, 2.5) + 0.25, top, colouring, point_counts)
    profile_bottom = top - height - _AXES_GAP - layout.profile_height
    box = (LEFT_MARGIN, profile_bottom, available_width, layout.profile_height)
    draw_profile(figure, box, profile_sampler.get_sample(), colouring, strip)
    return figure


class _RasterArtist(Artist):
    """Copies the raster into the canvas a row at a time. `imshow` would need 70 bytes for each pixel."""

    def __init__(self, raster: TopViewRaster, axes: Axes) -> None:
        super().__init__()
        self._raster, self._box = raster, axes.bbox

    def draw(self, renderer: Any) -> None:
        raster, image = self._raster, self._raster.render_image()
        canvas = np.asarray(renderer.buffer_rgba())[::-1]
        left, bottom, right, top = np.rint(self._box.extents).astype(int)

        def find_cell_indices(pixel_count: int, extent: float) -> np.ndarray:
            return ((np.arange(pixel_count) + 0.5) / pixel_count * extent / raster.pixel_size).astype(np.intp)

        columns = find_cell_indices(right - left, raster.footprint.width)
        for canvas_row, row in enumerate(find_cell_indices(top - bottom, raster.footprint.height), bottom):
            canvas[canvas_row, left:right, :3] = image[row].take(columns, axis=0)


def _draw_top_view(axes: Axes, raster: TopViewRaster, strip: ProfileStrip) -> None:
    footprint = raster.footprint
    axes.add_artist(_RasterArtist(raster, axes))
    axes.set(xlim=(0, footprint.width), ylim=(0, footprint.height))
    axes.set_axis_off()
    draw_scale_bar(axes, min(max(footprint.width, footprint.height) / 4, footprint.width))
    x, y = footprint.transform.to_local(*np.transpose([strip.start, strip.end]))
    halo = [withStroke(linewidth=2, foreground="white", alpha=0.8)]
    axes.plot(x, y, color=GREY, linewidth=0.8, dashes=(6, 5), path_effects=halo)
    for letter, label_x, label_y in zip(
        "AB", x.clip(0, footprint.width), y.clip(0, footprint.height), strict=True
    ):
        circle = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": GREY, "linewidth": 0.8}
        axes.text(label_x, label_y, letter, ha="center", va="center", color=GREY, size=8, bbox=circle)


def draw_profile(
    figure: Figure,
    box: tuple[float, float, float, float],
    points: ScalarCloud,
    colouring: Colouring,
    strip: ProfileStrip,
) -> None:
    """Draw `points` from `strip.select_points` in `box`: left, bottom, width and height in inches."""
    left, bottom, width, height = box
    low, high = np.concatenate(compute_robust_bounds(points.z[:, None])) if points else (0.0, 0.0)
    relief = max(high - low, strip.length / 100)
    # True to scale where that suits the relief, and otherwise with a labelled vertical exaggeration.
    max_exaggeration = strip.length * height / width / (1.1 * relief)
    exaggeration: float = max(int(0.75 * max_exaggeration), 1)
    if max_exaggeration < _MIN_WIDTH_RATIO:
        exaggeration = 1 / math.ceil(_MIN_WIDTH_RATIO / max_exaggeration)
    width *= min(max_exaggeration / exaggeration, 1)
    z_span = strip.length * height / width / exaggeration

    axes = add_axes(figure, left, bottom, width, height)
    axes.set(xlim=(0, strip.length), ylim=(low - 0.04 * z_span, low + 0.96 * z_span))
    axes.set_xlabel(f"Metres from A to B, in a strip {float(f'{strip.width:.2g}'):g} m wide", color=GREY)
    label_suffix = f" (\N{MULTIPLICATION SIGN}{exaggeration:.2g})" if exaggeration != 1 else ""
    axes.set_ylabel(f"Height, m{label_suffix}", color=GREY)
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(colors=GREY)
    if not points:
        axes.text(0.5, 0.5, "No points in this strip", ha="center", color=GREY, transform=axes.transAxes)
        axes.set_yticks([])
        return
    points = points[np.argsort(-points.y)]  # the nearest are drawn last
    brightness = colouring.palette.mean(axis=1, keepdims=True).clip(0.1)
    darkened = colouring.palette * np.minimum(0.9, 0.66 / brightness)  # for contrast with white
    dot_area = float(np.clip(12_000 / len(points), 0.8, 12))
    axes.scatter(points.x, points.z, s=dot_area, c=darkened[points.values], linewidths=0)
