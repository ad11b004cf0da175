"""Count the available cores, and distribute work over threads.

Every kernel releases the GIL, so plain threads are enough and nothing depends on `fork`.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

ROW_ALIGNMENT = 64  # ranges start on a multiple of every kernel's block, so results ignore the split
MIN_ROWS_PER_THREAD = 2048  # below this, waking a thread costs more than it saves
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, v1

_thread_state = threading.local()


def count_available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the number of cores that the affinity mask and the CPU quota under `cgroup` allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


@contextmanager
def limit_kernel_threads(count: int) -> Iterator[None]:
    """Let each kernel called from this thread use up to `count` cores (outside the block: all of them)."""
    previous = getattr(_thread_state, "cores", None)
    _thread_state.cores = max(1, count)
    try:
        yield
    finally:
        _thread_state.cores = previous


@cache
def _get_kernel_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count_available_cores(), "lcpseg-kernel")


if hasattr(os, "register_at_fork"):  # a forked child inherits the pool without its threads
    os.register_at_fork(after_in_child=_get_kernel_pool.cache_clear)


def run_in_ranges(kernel: Callable[..., None], row_count: int, *arguments: Any) -> None:
    """Call `kernel(start, stop, *arguments)` on ranges that cover `row_count` rows, one per core."""
    cores = getattr(_thread_state, "cores", None) or count_available_cores()
    range_count = max(1, min(cores, row_count // MIN_ROWS_PER_THREAD))
    starts = [row_count * i // range_count // ROW_ALIGNMENT * ROW_ALIGNMENT for i in range(range_count)]
    first, *rest = pairwise([*starts, row_count])
    futures = [_get_kernel_pool().submit(kernel, *bounds, *arguments) for bounds in rest]
    kernel(*first, *arguments)
    for future in futures:
        future.result()


def prefetch_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    abort: Callable[[], None] = lambda: None,
) -> Generator[Result, None, None]:
    """Yield `function(item)` for `items` in order, prefetching up to two results for each of `workers`.

    On an exception or an early close, call `abort` and then wait for the running calls.
    """
    pool = ThreadPoolExecutor(workers, "lcpseg-worker")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BaseException:
        abort()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
