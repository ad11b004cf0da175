"""Where reads and writes run: in the caller's thread, or in two threads that overlap with the network."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from lcpseg.progress import AdvanceCallback, Progress
from lcpseg.survey.status import TileResult
from lcpseg.threads import prefetch_map

MAX_UNWRITTEN_POINTS = 50_000_000  # beyond this many labelled points, the network waits for the writer

Result = TypeVar("Result")
IoTask = Callable[[Progress], Result]


class TaskCancelled(BaseException):
    """Unwinds a background thread after the run was interrupted."""


class BufferedProgress(Progress):
    """For a background thread: queues its messages, and raises at its next step once `cancelled` is set."""

    def __init__(self) -> None:
        self.messages: deque[str] = deque()
        self.cancelled = threading.Event()

    def say(self, message: str) -> None:
        self.messages.append(message)

    @contextmanager
    def stage(self, name: str, total: float, unit: str = "points") -> Iterator[AdvanceCallback]:
        def advance(_: float) -> None:
            if self.cancelled.is_set():
                raise TaskCancelled

        advance(0)
        yield advance


class SerialExecutor:
    """Runs every task in the caller's thread; a write runs when `pop_results` is iterated."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self._deferred_writes: deque[IoTask[TileResult]] = deque()

    def map_reads(self, tasks: Iterable[IoTask[Result]]) -> Generator[Result, None, None]:
        return (task(self.progress) for task in tasks)

    def submit_write(self, task: IoTask[TileResult], point_count: int) -> None:
        self._deferred_writes.append(task)

    def pop_results(self, wait: bool) -> Iterator[TileResult]:
        """Yield the results of finished writes in submission order; with `wait`, of all writes."""
        while self._deferred_writes:
            yield self._deferred_writes.popleft()(self.progress)

    def close(self) -> None:
        """Cancel unfinished tasks."""


class ThreadedExecutor(SerialExecutor):
    """Prefetches reads in one thread, and writes in another."""

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._task_progress, self._writer = BufferedProgress(), ThreadPoolExecutor(1, "lcpseg-writer")
        self._writes: deque[tuple[Future[TileResult], int]] = deque()

    def map_reads(self, tasks: Iterable[IoTask[Result]]) -> Generator[Result, None, None]:
        return prefetch_map(
            lambda task: task(self._task_progress), tasks, 1, self._task_progress.cancelled.set
        )

    def submit_write(self, task: IoTask[TileResult], point_count: int) -> None:
        self._writes.append((self._writer.submit(task, self._task_progress), point_count))

    def pop_results(self, wait: bool) -> Iterator[TileResult]:
        writes = self._writes
        while writes and (wait or writes[0][0].done() or sum(n for _, n in writes) > MAX_UNWRITTEN_POINTS):
            result = writes.popleft()[0].result()
            while self._task_progress.messages:
                self.progress.say(self._task_progress.messages.popleft())
            yield result

    def close(self) -> None:
        self._task_progress.cancelled.set()
        self._writer.shutdown(cancel_futures=True)


def create_executor(progress: Progress, thread_count: int) -> SerialExecutor:
    return ThreadedExecutor(progress) if thread_count > 1 else SerialExecutor(progress)
