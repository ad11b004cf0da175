"""Options that several commands share, and their grouping under headings in the help."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
from click import option

from lcpseg.read_options import ReadOptions

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

PATH = click.Path(path_type=Path, readable=False)  # the library reports missing and unreadable files
RAW_PATH = click.Path(readable=False)  # a string, which keeps the trailing separator that marks a directory
DEFAULT_HEADING = "Other options"


class GroupedCommand(click.Command):
    """A command whose help lists the options of each `group` under its heading, and the rest last."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(context):
            if isinstance(parameter, click.Option) and (row := parameter.get_help_record(context)):
                sections.setdefault(getattr(parameter, "heading", DEFAULT_HEADING), []).append(row)
        for heading in sorted(sections, key=lambda heading: heading == DEFAULT_HEADING):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])


def group(heading: str, *options: Decorator) -> Decorator:
    """Return a decorator that adds `options` under `heading`. A nested group keeps its own heading."""

    def add_options(command: Any) -> Any:
        first_index = len(getattr(command, "__click_params__", ()))
        for add_option in reversed(options):
            command = add_option(command)
        for parameter in command.__click_params__[first_index:]:
            vars(parameter).setdefault("heading", heading)
        return command

    return add_options


def split_commas(values: Iterable[str]) -> list[str]:
    """Flatten the `values` of a repeatable option, each of which may be a comma-separated list."""
    return [token.strip() for value in values for token in value.split(",")]


def parse_codes(option_name: str, tokens: Iterable[str]) -> list[int]:
    try:
        return list(map(int, tokens))
    except ValueError:
        raise click.BadParameter("expected class codes, such as 2,6", param_hint=option_name) from None


def parse_with(parse: Callable[[Any], Any], expected: str) -> Callable[..., Any]:
    """Return a click callback that applies `parse`, and reports a ValueError as "expected `expected`"."""

    def callback(_: click.Context, __: click.Parameter, value: Any) -> Any:
        try:
            return None if value is None else parse(value)
        except ValueError:
            raise click.BadParameter(f"expected {expected}") from None

    return callback


def _parse_code_map(values: tuple[str, ...]) -> dict[int, int]:
    return {int(old): int(new) for old, new in (token.split("=") for token in split_commas(values))}


def code_map_option(name: str, help_text: str) -> Decorator:
    callback = parse_with(_parse_code_map, "OLD=NEW, such as 9=2,17=1")
    return option(name, multiple=True, callback=callback, metavar="OLD=NEW", help=help_text)


def pop_read_options(arguments: dict[str, Any]) -> ReadOptions:
    """Remove the options of the `reading` group from `arguments`, and return them."""
    return ReadOptions(*map(arguments.pop, ("units", "crs", "columns")))


device = option("--device", metavar="NAME", help="cpu, cuda or cuda:N.  [default: CUDA if available]")
threads = option("--threads", type=click.IntRange(min=1), metavar="N", help="Cores to use.  [default: all]")
overwrite = option("--overwrite", is_flag=True, help="Replace an existing output.")
upgrade = option("--upgrade", is_flag=True, help="Write LAS 1.4, which allows class codes above 31.")
as_json = option("--json", "as_json", is_flag=True, help="Print a line of JSON for each input.")
reading = group(
    "Input",
    option("--units", metavar="UNIT[,UNIT]", help="m, cm, mm, ft, usft or degrees.  [default: the file's]"),
    option("--crs", help="The scan's CRS, such as EPSG:2263.  [default: the file's]"),
    option("--columns", metavar="NAMES", help="The columns of a text file, such as x,y,z,-,class."),
)
