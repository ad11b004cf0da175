"""Print results on stdout, as tables or as JSON."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

import click

from lcpseg.cli.terminal import print_error
from lcpseg.errors import LcpsegError, SettingsError
from lcpseg.progress import escape_unprintable

Input = TypeVar("Input", str, Path)


def format_table(rows: Sequence[Sequence[str]], alignments: str, indent: int = 0) -> list[str]:
    """Return `rows` as lines. `alignments` has `<` or `>` for each column, and its last one repeats."""
    from rich.console import Console
    from rich.table import Table

    table = Table.grid(padding=(0, 2))
    for alignment in alignments.ljust(len(rows[0]), alignments[-1])[: len(rows[0])] if rows else "":
        table.add_column(justify="left" if alignment == "<" else "right")
    for row in rows:
        table.add_row(*map(escape_unprintable, row))
    console = Console(width=1_000_000, height=1, markup=False, emoji=False)  # never wrap or truncate a cell
    lines = console.render_lines(table, pad=False)
    return [" " * indent + "".join(segment.text for segment in line).rstrip() for line in lines]


def format_percent(score: float | None) -> str:
    return "-" if score is None else f"{score:.1f}"


def print_result(text: str) -> None:
    """Print `text`, escaping the characters that stdout cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(text.encode(encoding, "backslashreplace").decode(encoding))


def run_for_each(
    inputs: Iterable[Input],
    compute: Callable[[Input], Any],
    format_lines: Callable[[Input, Any], Iterable[str]],
    as_json: bool,
    expand: Callable[[Input], list[Input]] = lambda item: [item],
) -> None:
    """Print the dataclass that `compute` returns for each of `inputs`, then exit, with 1 if any failed.

    `expand` maps an input to several, such as a directory to its scans.
    """
    failures, separator = [], ""

    @contextmanager
    def report_failure(item: Input) -> Iterator[None]:
        try:
            yield
        except SettingsError:
            raise
        except LcpsegError as error:
            failures.append(item)
            print_error(error)
            if as_json:
                click.echo(json.dumps({"input": str(item), "status": "failed", "error": str(error)}))

    items: list[Input] = []
    for item in inputs:
        with report_failure(item):
            items += expand(item)
    for item in items:
        with report_failure(item):
            result = compute(item)
            if as_json:
                line = {"input": str(item), "status": "done", **asdict(result)}
                print_result(json.dumps(line, default=str))
            else:
                print_result(separator + "\n".join(map(escape_unprintable, format_lines(item, result))))
                separator = "\n"
    sys.exit(1 if failures else 0)
