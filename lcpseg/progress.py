"""Progress reporting and message formatting. `Progress` is a no-op; the CLI's subclass draws bars."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

AdvanceCallback = Callable[[float], None]


def escape_unprintable(text: str) -> str:
    """Escape line breaks and control characters in `text`, which file and class names may contain."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def format_first_and_count(names: Sequence[object]) -> str:
    return f"{names[0]} and {len(names) - 1:,} more" if len(names) > 1 else str(names[0])


def format_percentage(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}"


class Progress:
    @contextmanager
    def stage(self, name: str, total: float, unit: str = "points") -> Iterator[AdvanceCallback]:
        """Open a stage of `total` work, measured in `unit`. Yield a callback that takes each increment."""
        yield lambda amount: None

    def say(self, message: str) -> None:
        """Show `message` as one line."""

    def status(self, text: str) -> None:
        """Replace the status line of the current stage with `text`."""


SILENT = Progress()
