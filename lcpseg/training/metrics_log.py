"""Report a run: the status line, the metrics log and the learning curve."""

import json
import statistics
from pathlib import Path
from typing import Any

from lcpseg.files import atomic_output
from lcpseg.progress import Progress
from lcpseg.training.checkpoint import RunPosition
from lcpseg.training.task import ScoreNames

MAX_CLASSES_SHOWN = 16


class MetricsLogger:
    def __init__(self, log_path: Path, curve_path: Path, score_names: ScoreNames, progress: Progress) -> None:
        self.log_path, self.curve_path = log_path, curve_path
        self.score_names, self.progress = score_names, progress
        self.reports_throughput = False  # in the progress lines; the log always has it
        self._losses: list[float] = []  # since the last entry
        self._mean_loss = 0.0  # of the last entry, repeated if no step since had a finite loss
        self._voxel_count, self._seconds, self._wait_seconds = 0, 0.0, 0.0  # since the last entry
        self._score_text = ""

    def add_timing(self, voxel_count: int, seconds: float, wait_seconds: float) -> None:
        """Of a step's `seconds`, `wait_seconds` were spent waiting for its batches."""
        self._voxel_count += voxel_count
        self._seconds += seconds
        self._wait_seconds += wait_seconds

    def add_loss(self, loss: float) -> None:
        self._losses.append(loss)
        self.progress.status(f"loss {statistics.fmean(self._losses[-20:]):.3f}{self._score_text}")

    def add_entry(self, position: RunPosition, stage_name: str, scores: dict[str, float] | None) -> None:
        """`scores` is None between reports, and empty in a report with no validation data."""
        self._mean_loss = statistics.fmean(self._losses or [self._mean_loss])
        seconds = max(self._seconds, 1e-3)
        voxel_rate, wait_fraction = self._voxel_count / seconds, self._wait_seconds / seconds
        entry: dict[str, Any] = {
            "minutes": round(position.seconds / 60, 3),
            "step": position.step_count,
            "stage": stage_name,
            "loss": round(self._mean_loss, 5),
            "voxels_per_second": round(position.voxel_count / max(position.seconds, 1e-3)),
            "batch_wait_fraction": round(wait_fraction, 3),
        }
        self._voxel_count, self._seconds, self._wait_seconds = 0, 0.0, 0.0
        self._losses.clear()
        if scores:
            mean = statistics.fmean(scores.values())
            entry[self.score_names.mean_key] = round(mean, 2)
            entry[self.score_names.key] = {name: round(score, 2) for name, score in scores.items()}
            self._score_text = f", {self.score_names.mean_name} {mean:.1f}"
            if len(scores) <= MAX_CLASSES_SHOWN:
                self._score_text += ": " + ", ".join(f"{name} {score:.1f}" for name, score in scores.items())
        position.history.append(entry)
        with atomic_output(self.log_path) as temporary_path:
            temporary_path.write_text("".join(json.dumps(line) + "\n" for line in position.history))
        if scores is not None:
            score_text = self._score_text if scores else ""
            self.progress.say(
                f"{position.seconds / 60:5.1f} min, step {position.step_count}: "
                f"loss {entry['loss']:.3f}{score_text}"
            )
            if self.reports_throughput and voxel_rate:
                self.progress.say(
                    f"      {voxel_rate:,.0f} voxels/s, {wait_fraction:.0%} waiting for batches"
                )

    def write_curve(self, position: RunPosition) -> None:
        from lcpseg.plotting.curve import draw_learning_curve  # matplotlib is slow to import

        draw_learning_curve(position.history, self.score_names.key, self.score_names.name, self.curve_path)
