"""A batch as tensors, and its serialisation into one byte buffer, which takes one copy to transfer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lcpseg.geometry.levels import Level
from lcpseg.geometry.pyramid import Pyramid
from lcpseg.training.task import TrainingBatch

ALIGNMENT = 256  # bytes; as in a GPU allocation, so that kernels can use vector loads


class TensorBatch(NamedTuple):
    """The fields of `TrainingBatch`, on the training device."""

    pyramid: Pyramid[Tensor]
    labels: Tensor
    weights: Tensor
    scans: list[Path]


class ArrayLayout(NamedTuple):
    start: int  # byte offset in the buffer
    stop: int
    shape: tuple[int, ...]
    dtype: str


class BatchLayout(NamedTuple):
    arrays: list[ArrayLayout]
    byte_count: int
    scans: list[Path]


def copy_to_device(batch: TrainingBatch, device: torch.device) -> TensorBatch:
    """Return `batch` as tensors on `device`. Synchronous on a GPU; no copy on the CPU."""
    return _assemble_batch([torch.from_numpy(array).to(device) for array in _list_arrays(batch)], batch.scans)


def compute_layout(batch: TrainingBatch) -> BatchLayout:
    arrays, offset = [], 0
    for array in _list_arrays(batch):
        arrays.append(ArrayLayout(offset, offset + array.nbytes, array.shape, array.dtype.name))
        offset += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
    return BatchLayout(arrays, offset, batch.scans)


def write_batch(batch: TrainingBatch, layout: BatchLayout, buffer: np.ndarray) -> None:
    for array, (start, stop, shape, dtype) in zip(_list_arrays(batch), layout.arrays, strict=True):
        buffer[start:stop].view(dtype).reshape(shape)[...] = array


def view_batch(layout: BatchLayout, buffer: Tensor) -> TensorBatch:
    tensors = [
        buffer[start:stop].view(getattr(torch, dtype)).view(shape)
        for start, stop, shape, dtype in layout.arrays
    ]
    return _assemble_batch(tensors, layout.scans)


def _list_arrays(batch: TrainingBatch) -> list[np.ndarray]:
    pyramid = batch.pyramid
    level_arrays = [array for level in pyramid.levels for array in level]
    return [*level_arrays, pyramid.voxel_features, pyramid.point_features, batch.labels, batch.weights]


def _assemble_batch(tensors: Sequence[Any], scans: list[Path]) -> TensorBatch:
    *level_tensors, voxel_features, point_features, labels, weights = tensors
    field_count = len(Level._fields)
    levels = [Level(*level_tensors[i : i + field_count]) for i in range(0, len(level_tensors), field_count)]
    return TensorBatch(Pyramid(levels, voxel_features, point_features), labels, weights, scans)
