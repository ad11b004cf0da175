"""The peak throughput of one core of this machine: arithmetic, copying and decoding LAZ."""

import io
import time
from functools import partial

import laspy
import numba
import numpy as np
import torch
from harness import measure_seconds

from lcpseg.geometry.simd import pointer
from lcpseg.nn.cpu.matmul import multiply

MATRIX_SIZE = 32  # three such matrices fit in the first-level cache
REPEAT_COUNT = 5


@numba.njit
def _accumulate_products(out, left, right, count):
    size = len(out)
    total = (pointer(out), size)
    for _ in range(count):
        multiply(total, (pointer(left), size, 1), (pointer(right), size), (size, size, size), total, None)


def _measure_min_seconds(function, *arguments):
    return min(measure_seconds(function, *arguments) for _ in range(REPEAT_COUNT))


def measure_flop_rate(count=50_000):
    """Return float32 operations per second; a multiply-add counts as two."""
    matrices = torch.rand(3, MATRIX_SIZE, MATRIX_SIZE).numpy()  # torch aligns them to a cache line
    return 2 * MATRIX_SIZE**3 * count / _measure_min_seconds(_accumulate_products, *matrices, count)


def measure_copy_rate(size=2**28):
    """Return the bytes read plus written per second, in a copy whose `size` exceeds the caches."""
    return 2 * size / _measure_min_seconds(np.copyto, *np.ones((2, size), np.uint8))


def measure_decoding_seconds(scan, *layers):
    """Core-seconds to decode x, y, the returns and the named `layers`; old point formats decode fully."""
    selection = laspy.DecompressionSelection.base()
    for layer in layers:
        selection |= laspy.DecompressionSelection[layer]
    with laspy.open(scan, decompression_selection=selection) as reader:
        return measure_seconds(sum, map(len, reader.chunk_iterator(1_000_000)), clock=time.process_time)


def measure_encoding_seconds(scan):
    """Core-seconds that laspy takes to compress the whole scan."""
    points = laspy.read(scan)
    return measure_seconds(partial(points.write, io.BytesIO(), do_compress=True), clock=time.process_time)
