"""The LCP layer in one pass: assignment, gather and product, 16 supports at a time.

Neither the assignment matrices nor the gathered features leave the cache. The backward pass computes
them again, which is cheaper than storing them. A "tile" is 16 x 16: one row per neighbour.
"""

import numpy as np

from lcpseg.geometry.jit import Lanes, Pointer, inlined, kernel
from lcpseg.geometry.simd import (
    advance,
    load,
    maximum,
    minimum,
    pointer,
    square_root,
    store,
    sum_lanes,
    where_at_least,
    zeros,
)
from lcpseg.nn.cpu.matmul import multiply, transpose

BLOCK = 16  # supports
TILE = 256

# The assignment network, packed in rows of 16: the first layer's (3, 16) matrix and its bias; for each
# later layer a tile for the neighbour, a tile for the pooled vector and the bias; then alpha and beta.
FIRST_BIAS = 3 * 16
LATER_LAYERS = 4 * 16
LAYER_SIZE = 2 * TILE + 16
WINDOW = LATER_LAYERS + 2 * LAYER_SIZE

# The workspace, for one block.
OFFSETS = 0  # (BLOCK, 3, 16): neighbour minus support, in radii
WEIGHTS = OFFSETS + BLOCK * 48  # (BLOCK, 16): the distance weights
POOLED = WEIGHTS + TILE  # (2, BLOCK, 16): the maxima after the first two layers
BASE = POOLED + 2 * TILE  # (BLOCK, 16): bias plus pooled term; backward, its gradient
HIDDEN = BASE + TILE  # (3, BLOCK, 16, 16): each layer's output
D_HIDDEN = HIDDEN + 3 * BLOCK * TILE  # (2, BLOCK, 16, 16)
D_WEIGHTS = D_HIDDEN + 2 * BLOCK * TILE  # (BLOCK, 16, 16): terms whose row sums are the weights' gradients
D_POOLED = D_WEIGHTS + BLOCK * TILE  # (BLOCK, 16)
TRANSPOSED = D_POOLED + TILE  # one transposed tile
GATHERED = (
    TRANSPOSED + TILE
)  # (16, channels), followed by (BLOCK, 16 channels + 16) for the assigned features


def get_workspace_size(channels: int) -> int:
    return GATHERED + 16 * channels + BLOCK * (16 * channels + 16)


@inlined
def _sigmoid(x: Lanes) -> Lanes:
    """exp(-x) is a Taylor polynomial of -x / 64, squared six times: good to float32, with no library call."""
    y = minimum(maximum(x, -30.0), 30.0) * (-1 / 64)
    power = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    for _ in range(6):
        power = power * power
    return 1 / (1 + power)


@inlined
def _compute_distances(work: Pointer, support: int) -> Lanes:
    index = OFFSETS + support * 48
    x, y, z = load(work, index), load(work, index + 16), load(work, index + 32)
    return square_root(x * x + y * y + z * z)


@kernel
def _assign(
    first: int,
    count: int,
    positions: np.ndarray,
    supports: np.ndarray,
    neighbours: np.ndarray,
    radius: float,
    packed: np.ndarray,
    workspace: np.ndarray,
) -> None:
    """Run the assignment network for `count` supports; its last layer is left unweighted."""
    work, mlp, position = pointer(workspace), pointer(packed), pointer(positions)
    for s in range(count):
        x, y, z = supports[first + s, 0], supports[first + s, 1], supports[first + s, 2]
        for j in range(16):
            index = 3 * neighbours[first + s, j]
            work[OFFSETS + s * 48 + j] = position[index] - x
            work[OFFSETS + s * 48 + 16 + j] = position[index + 1] - y
            work[OFFSETS + s * 48 + 32 + j] = position[index + 2] - z
    for row in range(3 * count):
        store(work, OFFSETS + row * 16, load(work, OFFSETS + row * 16) * (1 / radius))
    for s in range(count):
        closeness = _sigmoid(mlp[WINDOW + 1] - mlp[WINDOW] * _compute_distances(work, s))
        store(work, WEIGHTS + s * 16, 16 * closeness / (sum_lanes(closeness) + 1e-6))
    for s in range(count):
        offsets, bias = (advance(work, OFFSETS + s * 48), 1, 16), (advance(mlp, FIRST_BIAS), 0)
        multiply((advance(work, HIDDEN + s * TILE), 16), offsets, (mlp, 16), (16, 3, 16), bias, 0.0)
    for layer in range(2):
        matrices = advance(mlp, LATER_LAYERS + layer * LAYER_SIZE)
        hidden, pooled = advance(work, HIDDEN + layer * BLOCK * TILE), advance(work, POOLED + layer * TILE)
        for s in range(count):
            max_values = zeros(work)
            for j in range(16):
                max_values = maximum(max_values, load(hidden, s * TILE + j * 16) * work[WEIGHTS + s * 16 + j])
            store(pooled, s * 16, max_values)
        base, bias = advance(work, BASE), (advance(matrices, 2 * TILE), 0)
        multiply((base, 16), (pooled, 16, 1), (advance(matrices, TILE), 16), (count, 16, 16), bias, None)
        for s in range(count):
            out, previous = (advance(hidden, (BLOCK + s) * TILE), 16), (advance(hidden, s * TILE), 16, 1)
            multiply(out, previous, (matrices, 16), (16, 16, 16), (advance(base, s * 16), 0), 0.0)


@inlined
def _gather(work: Pointer, s: int, features: Pointer, channels: int, neighbours: Pointer) -> None:
    """Copy one support's neighbours' features, each times its distance weight."""
    for column in range(0, channels, 16):
        for j in range(16):
            weighted = load(features, neighbours[j] * channels + column) * work[WEIGHTS + s * 16 + j]
            store(work, GATHERED + j * channels + column, weighted)


@kernel
def _distribute(
    first: int, count: int, features: np.ndarray, neighbours: np.ndarray, workspace: np.ndarray
) -> None:
    """Distribute each support's gathered features over the 16 kernel elements."""
    work, channels = pointer(workspace), features.shape[1]
    gathered = advance(work, GATHERED)
    for s in range(count):
        _gather(work, s, pointer(features), channels, advance(pointer(neighbours), (first + s) * 16))
        out = (advance(gathered, 16 * channels + s * (16 * channels + 16)), channels)
        assignment = (advance(work, HIDDEN + (2 * BLOCK + s) * TILE), 1, 16)
        multiply(out, assignment, (gathered, channels), (16, 16, channels), None, None)


@kernel
def lcp_forward(
    start: int,
    stop: int,
    features: np.ndarray,  # (points, channels)
    positions: np.ndarray,  # (points, 3)
    supports: np.ndarray,  # (supports, 3)
    neighbours: np.ndarray,  # (supports, 16)
    radius: float,
    packed: np.ndarray,
    weight: np.ndarray,  # (16 channels, out)
    bias: np.ndarray,
    outputs: np.ndarray,  # (supports, out), after a ReLU
    workspace: np.ndarray,
) -> None:
    depth, width = weight.shape
    assigned = (advance(pointer(workspace), GATHERED + depth), depth + 16, 1)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        _assign(first, count, positions, supports, neighbours, radius, packed, workspace)
        _distribute(first, count, features, neighbours, workspace)
        out = (advance(pointer(outputs), first * width), width)
        multiply(out, assigned, (pointer(weight), width), (count, depth, width), (pointer(bias), 0), 0.0)


@kernel
def lcp_backward(
    features: np.ndarray,
    positions: np.ndarray,
    supports: np.ndarray,
    neighbours: np.ndarray,
    radius: float,
    packed: np.ndarray,
    weight: np.ndarray,  # (out, 16 channels)
    d_outputs: np.ndarray,  # before the ReLU
    workspace: np.ndarray,
    d_features: np.ndarray,  # this and the rest: zeroed
    d_packed: np.ndarray,
    d_weight: np.ndarray,  # (16 channels, out)
) -> None:
    width, depth = weight.shape
    assigned, d_w = advance(pointer(workspace), GATHERED + depth), (pointer(d_weight), width)
    for first in range(0, len(supports), BLOCK):
        count = min(BLOCK, len(supports) - first)
        _assign(first, count, positions, supports, neighbours, radius, packed, workspace)
        _distribute(first, count, features, neighbours, workspace)
        d_out = advance(pointer(d_outputs), first * width)
        multiply(d_w, (assigned, 1, depth + 16), (d_out, width), (depth, count, width), d_w, None)
        d_assigned, matrix = (assigned, depth + 16), (pointer(weight), depth)
        multiply(d_assigned, (d_out, width, 1), matrix, (count, width, depth), None, None)
        _distribute_backward(first, count, features, neighbours, workspace, d_features)
        _assign_backward(count, packed, workspace, d_packed)


@kernel
def _distribute_backward(
    first: int,
    count: int,
    features: np.ndarray,
    neighbours: np.ndarray,
    workspace: np.ndarray,
    d_features: np.ndarray,
) -> None:
    """From the gradient of the assigned features, which has replaced them, to D_HIDDEN and D_WEIGHTS."""
    work, channels, d_source = pointer(workspace), features.shape[1], pointer(d_features)
    gathered, transposed = advance(work, GATHERED), advance(work, TRANSPOSED)
    for s in range(count):
        indices = advance(pointer(neighbours), (first + s) * 16)
        d_assignment, d_weights = advance(work, D_HIDDEN + s * TILE), advance(work, D_WEIGHTS + s * TILE)
        assignment = (advance(work, HIDDEN + (2 * BLOCK + s) * TILE), 16, 1)
        _gather(work, s, pointer(features), channels, indices)
        for j in range(16):
            store(d_assignment, j * 16, zeros(work))
            store(d_weights, j * 16, zeros(work))
        for column in range(0, channels, 16):
            d_assigned = advance(gathered, 16 * channels + s * (16 * channels + 16) + column)
            transpose(transposed, d_assigned, channels)
            out = (d_assignment, 16)
            multiply(out, (advance(gathered, column), channels, 1), (transposed, 16), (16, 16, 16), out, None)
            multiply((transposed, 16), assignment, (d_assigned, channels), (16, 16, 16), None, None)
            for j in range(16):
                index, d_gathered = indices[j] * channels + column, load(transposed, j * 16)
                store(d_source, index, load(d_source, index) + d_gathered * work[WEIGHTS + s * 16 + j])
                feature = load(pointer(features), index)
                store(d_weights, j * 16, load(d_weights, j * 16) + d_gathered * feature)


@kernel
def _assign_backward(count: int, packed: np.ndarray, workspace: np.ndarray, d_packed: np.ndarray) -> None:
    work, mlp, d_mlp = pointer(workspace), pointer(packed), pointer(d_packed)
    d_base, d_pooled, transposed = advance(work, BASE), advance(work, D_POOLED), advance(work, TRANSPOSED)
    d_hidden, d_previous = advance(work, D_HIDDEN), advance(work, D_HIDDEN + BLOCK * TILE)
    for layer in range(2, -1, -1):
        hidden = advance(work, HIDDEN + layer * BLOCK * TILE)
        matrices = LATER_LAYERS + (layer - 1) * LAYER_SIZE
        bias = matrices + 2 * TILE if layer else FIRST_BIAS
        for s in range(count):
            if layer < 2:
                _pool_backward(work, s, hidden, load(work, POOLED + layer * TILE + s * 16), d_hidden)
            summed = zeros(work)
            for index in range(s * TILE, (s + 1) * TILE, 16):
                gated = where_at_least(0.0, load(hidden, index), 0.0, load(d_hidden, index))
                store(d_hidden, index, gated)
                summed = summed + gated
            store(d_base, s * 16, summed)
            store(d_mlp, bias, load(d_mlp, bias) + summed)
        if layer == 0:
            break
        previous, pooled = advance(hidden, -BLOCK * TILE), advance(work, POOLED + (layer - 1) * TILE)
        for half in range(2):  # the matrix for the neighbour, then the one for the pooled vector
            inputs, d_outputs = (pooled, d_base) if half else (previous, d_hidden)
            d_inputs = d_pooled if half else d_previous
            rows, d_matrix = count if half else count * 16, (advance(d_mlp, matrices + half * TILE), 16)
            multiply(d_matrix, (inputs, 1, 16), (d_outputs, 16), (16, rows, 16), d_matrix, None)
            transpose(transposed, advance(mlp, matrices + half * TILE), 16)
            multiply((d_inputs, 16), (d_outputs, 16, 1), (transposed, 16), (rows, 16, 16), None, None)
        d_hidden, d_previous = d_previous, d_hidden
    for s in range(count):
        offsets = (advance(work, OFFSETS + s * 48), 16, 1)
        multiply((d_mlp, 16), offsets, (advance(d_hidden, s * TILE), 16), (3, 16, 16), (d_mlp, 16), None)
    _window_backward(count, work, mlp, d_mlp)


@inlined
def _pool_backward(work: Pointer, s: int, hidden: Pointer, largest: Lanes, d_hidden: Pointer) -> None:
    remaining = load(work, D_POOLED + s * 16)
    for j in range(16):
        index, weight = s * TILE + j * 16, work[WEIGHTS + s * 16 + j]
        value = load(hidden, index)
        routed = where_at_least(value * weight, largest, remaining, 0.0)
        remaining = remaining - routed
        store(d_hidden, index, load(d_hidden, index) + routed * weight)
        store(work, D_WEIGHTS + index, load(work, D_WEIGHTS + index) + routed * value)


@inlined
def _window_backward(count: int, work: Pointer, mlp: Pointer, d_mlp: Pointer) -> None:
    """The gradients of alpha and beta, through the sigmoid and the scaling of the weights to a mean of 1."""
    transposed, d_alpha, d_beta = advance(work, TRANSPOSED), zeros(work), zeros(work)
    for s in range(count):
        transpose(transposed, advance(work, D_WEIGHTS + s * TILE), 16)
        d_weights = zeros(work)
        for row in range(16):
            d_weights = d_weights + load(transposed, row * 16)
        distances = _compute_distances(work, s)
        closeness = _sigmoid(mlp[WINDOW + 1] - mlp[WINDOW] * distances)
        d_sum = sum_lanes(d_weights * load(work, WEIGHTS + s * 16))
        d_closeness = (16 * d_weights - d_sum) / (sum_lanes(closeness) + 1e-6)
        d_argument = d_closeness * closeness * (1 - closeness)
        d_alpha, d_beta = d_alpha - d_argument * distances, d_beta + d_argument
    store(transposed, 0, sum_lanes(d_alpha))
    store(transposed, 16, sum_lanes(d_beta))
    d_mlp[WINDOW] += transposed[0]
    d_mlp[WINDOW + 1] += transposed[16]
