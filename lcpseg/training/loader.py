"""Draw batches in worker processes and transfer them to the device ahead of the step that uses them.

Worker `i` of `n` draws every `n`th batch. It owns one slot of shared memory, and draws its next batch while
the previous one occupies the slot. A thread of the training process reads the slots in order.
"""

import ctypes
import gc
import itertools
import multiprocessing
import os
import pickle
import signal
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from multiprocessing.connection import wait
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lcpseg.errors import TrainingError
from lcpseg.nn.scoring import rotate_pyramid
from lcpseg.threads import prefetch_map
from lcpseg.training.buffers import BatchLayout, TensorBatch, compute_layout, view_batch, write_batch
from lcpseg.training.task import TrainingBatch

SLOT_SIZE_RATIO = 1.75  # times the size of the first batch; a larger batch is sent through the pipe
ECHO_BUFFER_SIZE = 24  # batches; an echo follows its original by at least half as many steps
WORKER_NICENESS = 5  # the process that launches the GPU's kernels has priority

IndexedDrawFunction = Callable[[int], TrainingBatch]


def load_batches(
    draw: IndexedDrawFunction,
    first_index: int,
    worker_count: int,
    device: torch.device,
    echoes_batches: bool = False,
) -> Generator[TensorBatch, None, None]:
    """Yield `draw(first_index)`, `draw(first_index + 1)` and so on. `draw` must be picklable.

    `echoes_batches` enables data echoing (unrelated to lidar echoes): whenever the next batch is not ready,
    a recent one is yielded a second time, rotated.
    """
    # Drawing one batch here sizes the slots and loads the numba kernels before any fork.
    layout, data = _serialise_batch(draw(first_index))
    slot_size = int(SLOT_SIZE_RATIO * layout.byte_count)
    with closing(WorkerPool()) as pool:
        pool.start_workers(draw, first_index + 1, worker_count, slot_size)
        uploader = Uploader(device, slot_size)
        messages = itertools.chain([(layout, data)], pool.receive_batches())

        loaded_count = 0
        recent: deque[TensorBatch] = deque(maxlen=ECHO_BUFFER_SIZE if echoes_batches else 0)
        rng = np.random.default_rng(first_index)

        def load_next_batch(_: int) -> tuple[Tensor, TensorBatch]:
            nonlocal loaded_count
            layout, data = next(messages)
            buffer = uploader.upload_bytes(data)
            loaded_count += 1
            return buffer, view_batch(layout, buffer)

        with closing(prefetch_map(load_next_batch, itertools.count(), 1, pool.terminate_workers)) as loaded:
            for yielded_count, (buffer, batch) in enumerate(loaded, 1):
                if buffer.is_cuda:  # or the allocator could reuse it while the step still reads it
                    buffer.record_stream(torch.cuda.current_stream(buffer.device))
                yield batch
                recent.append(batch)
                while len(recent) > ECHO_BUFFER_SIZE // 2 and loaded_count == yielded_count:
                    echoed = recent.popleft()
                    yield echoed._replace(pyramid=rotate_pyramid(echoed.pyramid, rng.uniform(0, 2 * np.pi)))


class Uploader:
    """Copies bytes to a GPU through one pinned buffer, on a stream that overlaps the training step."""

    def __init__(self, device: torch.device, capacity: int) -> None:
        is_cuda = device.type == "cuda"
        self.stream = torch.cuda.Stream(device) if is_cuda else None
        self.staging = torch.empty(capacity if is_cuda else 0, dtype=torch.uint8, pin_memory=is_cuda)

    def upload_bytes(self, data: np.ndarray) -> Tensor:
        """Return a copy of `data` on the device. Blocks the calling thread until the copy is complete."""
        if self.stream is None:
            return torch.from_numpy(data.copy())
        if len(data) > len(self.staging):
            source = torch.from_numpy(data)
        else:
            source = self.staging[: len(data)]
            np.copyto(source.numpy(), data)
        with torch.cuda.device(self.stream.device), torch.cuda.stream(self.stream):
            buffer = source.to(self.stream.device, non_blocking=True)
            self.stream.synchronize()
        return buffer


class WorkerPool:
    def __init__(self) -> None:
        self.processes: list[Any] = []
        self.connections: list[Any] = []
        self.slots: list[np.ndarray] = []

    def start_workers(
        self, draw: IndexedDrawFunction, first_index: int, worker_count: int, slot_size: int
    ) -> None:
        context = multiprocessing.get_context()
        # `RawArray` falls back to the temporary directory if /dev/shm is too small.
        shared_arrays = [context.RawArray(ctypes.c_uint8, slot_size) for _ in range(worker_count)]
        for index, shared_array in enumerate(shared_arrays):
            connection, worker_connection = context.Pipe()
            arguments = draw, first_index + index, worker_count, shared_array, worker_connection
            process = context.Process(target=_run_worker, args=arguments, name="lcpseg-sampler", daemon=True)
            process.start()
            self.processes.append(process)
            self.connections.append(connection)
            self.slots.append(np.frombuffer(memoryview(shared_array), np.uint8))
            worker_connection.close()

    def receive_batches(self) -> Iterator[tuple[BatchLayout, np.ndarray]]:
        """Yield each batch's layout and bytes in order. The bytes are valid until the next is requested."""
        for process, connection, slot in itertools.cycle(
            zip(self.processes, self.connections, self.slots, strict=True)
        ):
            try:
                message = connection.recv()
            except (EOFError, OSError):
                process.join()
                raise TrainingError(
                    f"batch worker {process.pid} exited with code {process.exitcode}; "
                    "if it ran out of memory, lower --threads"
                ) from None
            if isinstance(message, Exception):
                raise message
            layout, data = message
            yield layout, slot[: layout.byte_count] if data is None else data
            with suppress(OSError):  # the next `recv` reports a worker that has exited
                connection.send(None)  # releases the slot

    def terminate_workers(self) -> None:
        for process in self.processes:
            process.kill()  # workers hold no resources that need cleanup

    def close(self) -> None:
        self.terminate_workers()
        for process in self.processes:
            process.join()
        for connection in self.connections:
            connection.close()


def _serialise_batch(batch: TrainingBatch, slot: np.ndarray | None = None) -> tuple[BatchLayout, Any]:
    """Write `batch` to `slot` if it fits. Return its layout, and a new buffer if it does not, else None."""
    layout = compute_layout(batch)
    buffer = (
        slot if slot is not None and layout.byte_count <= len(slot) else np.empty(layout.byte_count, np.uint8)
    )
    write_batch(batch, layout, buffer)
    return layout, None if buffer is slot else buffer


def _run_worker(
    draw: IndexedDrawFunction, first_index: int, stride: int, shared_array: Any, connection: Any
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent handles it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # after a fork, collecting the parent's CUDA tensors would call the driver
    with suppress(AttributeError, OSError):
        os.nice(WORKER_NICENESS)
    slot, parent = np.frombuffer(shared_array, np.uint8), multiprocessing.parent_process()
    assert parent is not None
    with suppress(EOFError, OSError):  # the parent has exited
        for batch_index in itertools.count(first_index, stride):
            result: TrainingBatch | Exception
            try:
                result = draw(batch_index)
            except Exception as error:
                result = _make_picklable(error, batch_index)
            if batch_index != first_index:
                if parent.sentinel in wait([connection, parent.sentinel]):
                    return
                connection.recv()
            connection.send(result if isinstance(result, Exception) else _serialise_batch(result, slot))


def _make_picklable(error: Exception, batch_index: int) -> Exception:
    """A copy of `error` with its traceback as a note, since pickling drops tracebacks."""
    try:
        copy = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"In the worker for batch {batch_index}:\n{''.join(traceback.format_exception(error))}")
    return copy
