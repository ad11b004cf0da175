"""Process-wide settings. Only the CLI applies them, since a library must not alter its host process."""

import ctypes
import gc
import logging
import os
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lcpseg.progress import Progress
from lcpseg.threads import count_available_cores

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
SIGPIPE_EXIT_STATUS = 141


@contextmanager
def configure_process(threads: int | None, progress: Progress) -> Iterator[None]:
    """Configure the process for `threads`. Import heavy libraries in the block: they size pools on import."""
    os.environ["RAYON_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(threads or count_available_cores())
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        # Keep freed memory for the next pillar: faulting in fresh pages costs as much as the arithmetic.
        mallopt = ctypes.CDLL(None).mallopt
        for setting, value in [(M_TRIM_THRESHOLD, 2**30), (M_MMAP_MAX, 0), (M_ARENA_MAX, 1)]:
            mallopt(setting, value)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwinds, and so cleans up
    logging.getLogger("distributed.client").disabled = True  # a lost scheduler is one line, not tracebacks
    gc.disable()  # imports make a million objects that all stay, and collections would only scan them
    try:
        yield
        _report_compilation(progress)
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def exit_on_broken_pipe() -> Iterator[None]:
    """Exit with SIGPIPE's status on a broken pipe, after the block has removed its partial outputs."""
    try:
        yield
    except BrokenPipeError:
        with suppress(OSError):  # otherwise Python flushes to the pipe again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(SIGPIPE_EXIT_STATUS)


def _report_compilation(progress: Progress) -> None:
    from numba.core import event

    class CompilationListener(event.Listener):
        has_reported = False

        def on_start(self, _: event.Event) -> None:
            if not self.has_reported:
                self.has_reported = True
                progress.say("Compiling for this processor. This happens once and takes under half a minute.")

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", CompilationListener())
