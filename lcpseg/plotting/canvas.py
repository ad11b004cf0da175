"""Create and save figures, and draw their text, legend, scale bar and north arrow. Sizes are in inches."""

import math
from contextlib import AbstractContextManager
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.patches import Rectangle
from matplotlib.text import Text

from lcpseg.files import atomic_output
from lcpseg.plotting.colouring import NAN_INDEX, Colouring, GradientColouring, LegendEntry
from lcpseg.plotting.page_map import choose_scale_bar

GREY = "#30343a"
ImageSize = tuple[int, int | None]  # width and height in pixels; None derives the height from the content
FIGURE_WIDTH, LEGEND_WIDTH = 12.0, 2.6  # the DPI is derived from the image size
LEFT_MARGIN, RIGHT_MARGIN, TITLE_HEIGHT = 0.95, LEGEND_WIDTH + 0.35, 0.7
_LINE_HEIGHT, _SWATCH_SIZE, _COLOUR_BAR_HEIGHT = 0.27, 0.15, 2.4


def use_default_style() -> AbstractContextManager[None]:
    """Return a context that ignores the user's matplotlib settings, and does not parse `$` as math."""
    return matplotlib.style.context(["default", {"text.parse_math": False}])


def save_figure(figure: Figure, title: str, destination: Path) -> None:
    width, height = figure.get_size_inches()
    draw_text(figure, LEFT_MARGIN, height - 0.42, title, width - LEFT_MARGIN - 0.3, 15)
    with atomic_output(destination) as temporary_path:
        figure.savefig(temporary_path, format="png", pil_kwargs={"compress_level": 4})


def create_figure(pixels: tuple[int, int], dpi: float | None = None) -> Figure:
    dpi = dpi or pixels[0] / FIGURE_WIDTH
    # Matplotlib truncates the size in pixels; 0.01 absorbs the floating-point error.
    figure = Figure(((pixels[0] + 0.01) / dpi, (pixels[1] + 0.01) / dpi), dpi=dpi)
    FigureCanvasAgg(figure)
    return figure


def create_fitted_figure(size: ImageSize, height: float) -> Figure:
    """Return a figure of `size` pixels that measures at least FIGURE_WIDTH by `height` inches."""
    pixels = size[0], size[1] or round(size[0] * height / FIGURE_WIDTH)
    return create_figure(pixels, min(pixels[0] / FIGURE_WIDTH, pixels[1] / height))


def add_axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    figure_width, figure_height = figure.get_size_inches()
    return figure.add_axes(
        (left / figure_width, bottom / figure_height, width / figure_width, height / figure_height)
    )


def escape_missing_glyphs(label: str) -> str:
    """Escape the characters of `label` that the font lacks."""
    glyphs = get_font(findfont(FontProperties())).get_charmap()
    return "".join(c if c.isprintable() and ord(c) in glyphs else ascii(c)[1:-1] for c in label)


def draw_text(figure: Figure, x: float, y: float, label: str, max_width: float, size: float = 10) -> Text:
    """Draw `label` at (x, y), eliding its middle if it exceeds `max_width`. `size` is in points."""
    label = escape_missing_glyphs(label)
    text = figure.text(x, y, label, transform=figure.dpi_scale_trans, va="center", color=GREY, size=size)
    length = min(len(label), 400)
    while length > 4 and (width_ratio := text.get_window_extent().width / (max_width * figure.dpi)) > 1:
        length = min(int(length / width_ratio), length - 1)
        text.set_text(f"{label[: length // 2]}\N{HORIZONTAL ELLIPSIS}{label[length // 2 - length :]}")
    return text


def draw_legend(
    figure: Figure, left: float, top: float, colouring: Colouring, point_counts: np.ndarray
) -> None:
    if isinstance(colouring, GradientColouring) and colouring.get_scale_ticks():
        draw_text(figure, left, top - _LINE_HEIGHT / 2, colouring.name, LEGEND_WIDTH, 11)
        top -= 1.5 * _LINE_HEIGHT + _COLOUR_BAR_HEIGHT
        colour_scale = ScalarMappable(
            Normalize(*colouring.limits), ListedColormap(colouring.palette[:NAN_INDEX])
        )
        bar = figure.colorbar(colour_scale, add_axes(figure, left, top, 0.22, _COLOUR_BAR_HEIGHT))
        bar.ax.ticklabel_format(useOffset=False, scilimits=(-5, 12))
        bar.ax.tick_params(colors=GREY)
        top -= _LINE_HEIGHT
    entries, max_line_count = colouring.build_legend(point_counts), int(top / _LINE_HEIGHT) - 1
    visible_entries = (
        _select_most_frequent(entries, max_line_count - 1) if len(entries) > max_line_count else entries
    )
    for entry in visible_entries:
        top -= _LINE_HEIGHT
        xy = (left, top + (_LINE_HEIGHT - _SWATCH_SIZE) / 2)
        colour = tuple(colouring.palette[entry.palette_index])
        figure.add_artist(
            Rectangle(xy, _SWATCH_SIZE, _SWATCH_SIZE, color=colour, transform=figure.dpi_scale_trans)
        )
        max_width = LEGEND_WIDTH - 0.25 - 0.075 * len(entry.suffix)
        text = draw_text(figure, left + 0.25, top + _LINE_HEIGHT / 2, entry.name, max(max_width, 1.4))
        text.set_text(text.get_text() + entry.suffix)
    if omitted_count := len(entries) - len(visible_entries):
        draw_text(figure, left + 0.25, top - _LINE_HEIGHT / 2, f"and {omitted_count} rarer", LEGEND_WIDTH)


def _select_most_frequent(entries: list[LegendEntry], count: int) -> list[LegendEntry]:
    most_frequent = sorted(entries, key=lambda entry: -entry.fraction)[:count]
    return [entry for entry in entries if entry in most_frequent]


def draw_scale_bar(axes: Axes, max_length: float) -> None:
    length, label = choose_scale_bar(max_length)
    bar_axis = axes.secondary_xaxis("bottom")
    bar_axis.spines["bottom"].set(position=("outward", 14), bounds=(0, length), linewidth=2, color=GREY)
    bar_axis.set_xticks([0, length], ["0", label])
    bar_axis.tick_params(direction="in", colors=GREY, width=1.5)


def draw_north_arrow(figure: Figure, x: float, y: float, angle: float) -> None:
    """Draw a north arrow centred on (x, y), for a top view that is rotated by `angle`."""
    arrow = add_axes(figure, x - 0.25, y - 0.25, 0.5, 0.5)
    arrow.set(xlim=(-1, 1), ylim=(-1, 1))
    arrow.set_axis_off()
    dx, dy = math.sin(angle), math.cos(angle)
    vector = (-0.9 * dx, -0.9 * dy, 1.2 * dx, 1.2 * dy)
    arrow.arrow(*vector, width=0.05, head_width=0.3, color=GREY, linewidth=0, length_includes_head=True)
    arrow.text(0.7 * dx, 0.7 * dy, "N", ha="center", va="center_baseline", color=GREY)
