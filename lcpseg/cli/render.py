"""`lcpseg render` and `lcpseg view`."""

from importlib import import_module
from pathlib import Path
from typing import Any

import click
from click import option

import lcpseg
from lcpseg.cli import label_options, options, process
from lcpseg.cli.terminal import TerminalProgress
from lcpseg.progress import escape_unprintable


def _parse_size(value: str) -> tuple[int, int | None]:
    width, separator, height = value.lower().partition("x")
    return int(width), int(height) if separator else None


@click.command(cls=options.GroupedCommand)
@click.argument("source", type=options.PATH, metavar="SCAN|MODEL")
@options.group(
    "Image",
    option("-o", "--output", type=options.PATH, help="The PNG.  [default: NAME.png in the scan's directory]"),
    options.overwrite,
    option(
        "--size",
        default="1800",
        show_default=True,
        callback=options.parse_with(_parse_size, "pixels, such as 3000 or 1920x1080"),
        metavar="WIDTH[xHEIGHT]",
        help="In pixels.",
    ),
    option("--title", help="The image's title.  [default: the scan's name]"),
    option("--profile", metavar="X1,Y1,X2,Y2", help="Its ends, in scan coordinates or in percent."),
    option("--strip", type=float, metavar="METRES", help="Width of the profile.  [default: from its length]"),
)
@label_options.colour_group(label_options.filter_response)
@options.reading
def render(source: Path, output: Path | None, profile: str | None, **arguments: Any) -> None:
    """Render a top view and a profile of SCAN, a file or a directory of tiles.

    For a MODEL, a file or a shipped name, plot each layer's learned radius and distance weighting.
    That plot shows the numbers for --layer and --channel.

    \b
    Examples:
      lcpseg render out.laz -o out.png
      lcpseg render labelled/ --by confidence --size 4000
      lcpseg render out.laz --truth truth.laz --profile 0%,30%,100%,30%
      lcpseg render airborne
      lcpseg render scan.laz --layer 3 --channel 5 --model airborne
    """
    progress = TerminalProgress()
    if arguments["layer"] is not None:
        with process.configure_process(None, progress):
            import_module("lcpseg.plotting.filters")
    read_options, colour_options = (
        options.pop_read_options(arguments),
        label_options.pop_colour_options(arguments),
    )
    profile_endpoints = None if profile is None else profile.split(",")
    path = lcpseg.render(
        source,
        output,
        colour_options,
        profile=profile_endpoints,
        reading=read_options,
        progress=progress,
        **arguments,
    )
    progress.say(f"{path}: an image of {source}")


@click.command(cls=options.GroupedCommand)
@click.argument("source", type=options.PATH, metavar="SCAN")
@option("--max-points", default=2_000_000, show_default=True, metavar="N", help="Thin a larger scan to this.")
@label_options.colour_group(label_options.model)
@options.reading
def view(source: Path, **arguments: Any) -> None:
    """Open SCAN in a 3D viewer. Needs Open3D.

    Drag to rotate, Ctrl-drag to pan and scroll to zoom. + and - size the points, and Q closes the window.

    \b
    Examples:
      lcpseg view out.laz
      lcpseg view labelled/ --by confidence
    """

    def print_legend(colour: tuple[int, int, int], label: str) -> None:
        click.echo(f"{click.style('  ', bg=colour)} {escape_unprintable(label)}", err=True)

    read_options, colour_options = (
        options.pop_read_options(arguments),
        label_options.pop_colour_options(arguments),
    )
    lcpseg.view(
        source,
        colour_options,
        reading=read_options,
        on_legend=print_legend,
        progress=TerminalProgress(),
        **arguments,
    )
