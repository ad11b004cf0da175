"""The lines that `lcpseg predict` prints for each scan and for the whole run."""

import json
import time
from collections import Counter

import lcpseg
from lcpseg.cli.terminal import print_error, print_message
from lcpseg.errors import SettingsError
from lcpseg.progress import Progress


class RunSummary:
    def __init__(self, progress: Progress, as_json: bool) -> None:
        self._progress, self._as_json, self._start_time = progress, as_json, time.perf_counter()
        self._statuses: Counter[str] = Counter()
        self._point_count = self._stale_count = self._usage_error_count = 0

    def add_result(self, result: "lcpseg.TileResult") -> None:
        self._statuses[result.status] += 1
        self._point_count += result.points if result.status in ("done", "planned") else 0
        self._stale_count += result.stale
        self._usage_error_count += isinstance(result.error, SettingsError)
        if result.error:
            print_error(result.error)
        elif result.stale:
            remedy = "pass --refresh-stale to label it again"
            print_message(f"{result.output}: is stale, as its neighbouring tiles have changed; {remedy}")
        else:
            self._progress.say(_format_result(result))
        if self._as_json:
            print(json.dumps(result.as_json()), flush=True)

    def finish(self) -> int:
        """Print the totals unless there was exactly one scan, and return the exit status."""
        statuses, seconds = self._statuses, time.perf_counter() - self._start_time
        if statuses.total() != 1:
            counts = ", ".join(f"{count:,} {status}" for status, count in sorted(statuses.items()))
            stale_suffix = f" ({self._stale_count:,} stale)" if self._stale_count else ""
            self._progress.say(
                f"{counts or 'No scans'}{stale_suffix}; {self._point_count:,} points in {seconds:.1f} s"
            )
        return 2 if 0 < self._usage_error_count == statuses.total() else int(statuses["failed"] > 0)


def _format_result(result: "lcpseg.TileResult") -> str:
    if result.status == "skipped":
        return f"{result.output}: skipped, as it is already done"
    if result.status == "planned":
        return f"{result.input}: would be written to {result.output}"
    noun = "point" if result.points == 1 else "points"
    counts = {
        "kept their class": result.kept,
        "had their class replaced": result.replaced,
        "have non-finite coordinates": result.not_finite,
    }
    details = "".join(f"; {count:,} {description}" for description, count in counts.items() if count)
    return f"{result.output}: {result.points:,} {noun} in {result.seconds:.1f} s{details}"
