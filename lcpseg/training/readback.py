"""Read the results of training steps from a GPU without draining its queue."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor


class StepResult(NamedTuple):
    step: int
    is_finite: bool  # the gradient
    losses: list[float]  # of each batch
    scans: list[list[Path]]  # of each batch


class ResultQueue:
    def __init__(self) -> None:
        self._pending: deque[tuple[int, list[list[Path]], Tensor, torch.cuda.Event | None]] = deque()

    def add_result(
        self, step: int, is_finite: Tensor, losses: Sequence[Tensor], scans: list[list[Path]]
    ) -> None:
        values, event = torch.stack([is_finite.float(), *losses]), None
        if values.is_cuda:
            stream = torch.cuda.current_stream(values.device)
            values = values.to("cpu", non_blocking=True)  # into pinned memory
            event = stream.record_event()
        self._pending.append((step, scans, values, event))

    def pop_results(self, pending_count: int) -> Iterator[StepResult]:
        """Remove and yield all results except the latest `pending_count`, blocking until each is ready."""
        while len(self._pending) > pending_count:
            step, scans, values, event = self._pending.popleft()
            if event is not None:
                event.synchronize()
            is_finite, *losses = values.tolist()
            yield StepResult(step, bool(is_finite), losses, scans)
