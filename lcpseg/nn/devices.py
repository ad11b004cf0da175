"""Choose a device, and move pyramids to it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lcpseg.errors import SettingsError
from lcpseg.geometry.pyramid import Pyramid


def choose_device(name: str | None) -> torch.device:
    """`name` is `cpu`, `cuda` or `cuda:N`; None selects CUDA if it is available."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    available_devices = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if name not in available_devices and f"{name}:0" not in available_devices:
        raise SettingsError(f"device {name!r} is not available; use {' or '.join(available_devices)}")
    return torch.device(name)


def to_tensors(pyramid: Pyramid[np.ndarray], device: torch.device) -> Pyramid[Tensor]:
    """Tensors on the host; for a GPU, in pinned memory so that the transfer can overlap other work."""
    tensors = pyramid.map(torch.from_numpy)
    return tensors if device.type == "cpu" else tensors.map(Tensor.pin_memory)


def send_to_device(pyramid: Pyramid[Tensor], device: torch.device) -> Pyramid[Tensor]:
    return pyramid.map(lambda tensor: tensor.to(device, non_blocking=True))


def use_reduced_precision(device: torch.device, training: bool = False) -> AbstractContextManager[Any]:
    """Matrix products with a 10-bit mantissa on a GPU. Positions, and offsets between them, stay float32.

    Prediction uses float16. Training uses TF32, so activations, gradients and atomic sums are float32 and no
    casts are launched. The context must include the backward pass.
    """
    if device.type == "cpu":
        return nullcontext()
    return set_tf32(True) if training else torch.autocast(device.type, torch.float16)


@contextmanager
def set_tf32(enabled: bool) -> Iterator[None]:
    """Applies to all threads. GPUs below compute capability 8 ignore it."""
    previous = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = enabled
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = previous


@contextmanager
def use_one_torch_thread() -> Iterator[None]:
    """Limit torch to one thread: lcpseg's own threads already use every core."""
    previous = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous)
