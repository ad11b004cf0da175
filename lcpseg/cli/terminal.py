"""Print messages and progress bars on stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from lcpseg.progress import AdvanceCallback, Progress, escape_unprintable

NAME_WIDTH = 16
SPEED_WINDOW_SECONDS = 600  # for the remaining time; long, because tiles finish in bursts


def print_error(error: Exception | str) -> None:
    print_message(f"Error: {error}")


def print_message(message: str) -> None:
    # While bars are shown, rich replaces `sys.stderr` to keep lines above them; click.echo would bypass it.
    print(escape_unprintable(message), file=sys.stderr, flush=True)


class TerminalProgress(Progress):
    """Prints messages and, if stderr is a terminal, draws a bar for each open stage."""

    def __init__(self) -> None:
        from rich import console, progress

        self._console = console.Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._status = ""
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(24),
            progress.TaskProgressColumn(),
            "{task.fields[rate]}",
            progress.TimeRemainingColumn(compact=True),
            "left",
            console=self._console,
            speed_estimate_period=SPEED_WINDOW_SECONDS,
        )

    def say(self, message: str) -> None:
        print_message(message)

    def status(self, text: str) -> None:
        self._status = escape_unprintable(text)

    @contextmanager
    def stage(self, name: str, total: float, unit: str = "points") -> Iterator[AdvanceCallback]:
        self._status, bars = "", self._bars
        if not self._console.is_terminal:
            yield lambda amount: None
            return
        from rich.console import Group
        from rich.live import Live

        if is_outermost := not bars.tasks:
            self._live = Live(
                console=self._console,
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
                get_renderable=lambda: Group(bars, self._status) if self._status else bars,
            )
        name = escape_unprintable(name)
        name = name.ljust(NAME_WIDTH) if len(name) <= NAME_WIDTH else "…" + name[1 - NAME_WIDTH :]
        task_id, task = bars.add_task(name, total=total, rate=""), bars.tasks[-1]

        def advance(amount: float) -> None:
            bars.advance(task_id, amount)
            if unit == "points" and task.elapsed:
                task.fields["rate"] = f"{task.completed / task.elapsed:,.0f} points/s"

        try:
            with self._live if is_outermost else nullcontext():
                self._live.refresh()
                yield advance
        finally:
            bars.remove_task(task_id)
