"""A linear layer fused with its bias, shortcut and ReLU; and max pooling over neighbours.

An array with no rows represents an absent argument, so each kernel compiles once.
"""

import numpy as np

from lcpseg.geometry.jit import kernel
from lcpseg.geometry.simd import LANES, advance, load, maximum, pointer, store, where_at_least
from lcpseg.nn.cpu.matmul import multiply

BLOCK = 64  # rows handled together, so that every pass over them stays in the first-level cache


@kernel
def dense_forward(
    start: int,
    stop: int,
    inputs: np.ndarray,  # (rows, in)
    weight: np.ndarray,  # (in, out)
    bias: np.ndarray,
    shortcut: np.ndarray,  # (any, out)
    shortcut_rows: np.ndarray,  # (rows,): the row of `shortcut` for each row; absent: the same row
    minimum: float,  # 0 for a ReLU, else -inf
    outputs: np.ndarray,
) -> None:
    depth, width = weight.shape
    for first in range(start, stop, BLOCK):
        row_count = min(BLOCK, stop - first)
        out = advance(pointer(outputs), first * width)
        initial = (pointer(bias), width * 0)
        if len(shortcut):
            for row in range(row_count):
                source = shortcut_rows[first + row] if len(shortcut_rows) else first + row
                for column in range(0, width, LANES):
                    shortcut_values = load(pointer(shortcut), source * width + column)
                    store(out, row * width + column, shortcut_values + load(pointer(bias), column))
            initial = (out, width)
        left = (advance(pointer(inputs), first * depth), depth, 1)
        multiply((out, width), left, (pointer(weight), width), (row_count, depth, width), initial, minimum)


@kernel
def dense_backward(
    inputs: np.ndarray,
    weight: np.ndarray,  # (out, in)
    shortcut_rows: np.ndarray,
    minimum: float,
    outputs: np.ndarray,
    d_outputs: np.ndarray,
    workspace: np.ndarray,  # (BLOCK, out)
    d_inputs: np.ndarray,
    d_weight: np.ndarray,  # (in, out), zeroed
    d_bias: np.ndarray,  # zeroed
    d_shortcut: np.ndarray,  # zeroed
) -> None:
    width, depth = weight.shape
    gated, d_w, d_b, d_residual = pointer(workspace), pointer(d_weight), pointer(d_bias), pointer(d_shortcut)
    for first in range(0, len(inputs), BLOCK):
        row_count = min(BLOCK, len(inputs) - first)
        for row in range(row_count):
            source = shortcut_rows[first + row] if len(shortcut_rows) else first + row
            for column in range(0, width, LANES):
                index = (first + row) * width + column
                output = load(pointer(outputs), index)
                gradient = where_at_least(minimum, output, 0.0, load(pointer(d_outputs), index))
                store(gated, row * width + column, gradient)
                store(d_b, column, load(d_b, column) + gradient)
                if len(d_shortcut):
                    store(
                        d_residual,
                        source * width + column,
                        load(d_residual, source * width + column) + gradient,
                    )
        transposed = (advance(pointer(inputs), first * depth), 1, depth)
        multiply((d_w, width), transposed, (gated, width), (depth, row_count, width), (d_w, width), None)
        if len(d_inputs):
            out = (advance(pointer(d_inputs), first * depth), depth)
            multiply(out, (gated, width, 1), (pointer(weight), depth), (row_count, width, depth), None, None)


@kernel
def pool_forward(
    start: int, stop: int, inputs: np.ndarray, neighbours: np.ndarray, outputs: np.ndarray
) -> None:
    width, source = inputs.shape[1], pointer(inputs)
    for row in range(start, stop):
        for column in range(0, width, LANES):
            max_values = load(source, neighbours[row, 0] * width + column)
            for rank in range(1, neighbours.shape[1]):
                max_values = maximum(max_values, load(source, neighbours[row, rank] * width + column))
            store(pointer(outputs), row * width + column, max_values)


@kernel
def pool_backward(
    inputs: np.ndarray,
    neighbours: np.ndarray,
    outputs: np.ndarray,
    d_outputs: np.ndarray,
    d_inputs: np.ndarray,
) -> None:
    """Add to the zeroed `d_inputs`. Among equal maxima, the nearest neighbour takes the gradient."""
    width, d_source = inputs.shape[1], pointer(d_inputs)
    for row in range(len(outputs)):
        for column in range(0, width, LANES):
            max_values = load(pointer(outputs), row * width + column)
            remaining = load(pointer(d_outputs), row * width + column)
            for rank in range(neighbours.shape[1]):
                index = neighbours[row, rank] * width + column
                routed = where_at_least(load(pointer(inputs), index), max_values, remaining, 0.0)
                remaining = remaining - routed
                store(d_source, index, load(d_source, index) + routed)
