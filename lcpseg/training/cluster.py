"""Training in several processes, as `torchrun` starts them. A single process is a group of size 1."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module

import torch
from torch import distributed, nn

from lcpseg.errors import LcpsegError, TrainingError
from lcpseg.nn.devices import choose_device
from lcpseg.threads import count_available_cores

COLLECTIVE_TIMEOUT = timedelta(hours=12)  # other ranks wait while rank 0 fills the cache or validates


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    cores: int  # of this process
    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        """Only rank 0 prints, validates and writes."""
        return self.rank == 0

    def broadcast_scalar(self, value: float) -> float:
        """Return rank 0's `value`. Blocks until all ranks call it."""
        if self.size == 1:
            return value
        tensor = torch.tensor([value if self.is_rank_zero else 0], dtype=torch.float64, device=self.device)
        distributed.all_reduce(tensor)
        return tensor.item()

    def broadcast_weights(self, network: nn.Module) -> None:
        for tensor in network.state_dict().values() if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

    def replicate(self, network: nn.Module) -> nn.Module:
        """Wrap `network` so that the backward pass averages its gradients over the processes."""
        return nn.parallel.DistributedDataParallel(network) if self.size > 1 else network

    @contextmanager
    def run_rank_zero_first(self) -> Iterator[None]:
        """The other ranks run the block after rank 0, and only if it succeeded."""
        if not self.is_rank_zero and self.broadcast_scalar(False):
            raise TrainingError(f"process {self.rank}: stopped; see the error from process 0")
        try:
            yield
        except LcpsegError:
            if self.is_rank_zero:
                self.broadcast_scalar(True)
            raise
        if self.is_rank_zero:
            self.broadcast_scalar(False)


@contextmanager
def join_process_group(device_name: str | None, threads: int | None) -> Iterator[ProcessGroup]:
    device = choose_device(device_name)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
        yield ProcessGroup(device, threads or count_available_cores())
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    cores = threads or max(1, count_available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    # The optimisers import this. If a group existed, its default arguments would keep that group alive.
    import_module("torch.distributed.nn")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=COLLECTIVE_TIMEOUT)
    try:
        yield ProcessGroup(device, cores, distributed.get_rank(), distributed.get_world_size())
        # The backend's threads take the GIL to release a tensor, and abort the process if Python is exiting
        # by then. So the last exchange has no tensor, and the group is freed here, which joins those threads.
        distributed.barrier()
    finally:
        gc.collect()
        distributed.destroy_process_group()
