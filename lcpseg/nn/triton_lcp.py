"""`LCP.aggregate` as Triton kernels, forward and backward. Importing this module imports triton.

A program is one warp. It iterates over supports and keeps each (16, 16) assignment matrix in registers.
Products are TF32 and sums are float32. Sizes are run-time arguments, so a kernel compiles once per dtype.
"""

import os
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd import Function

TILE = tl.constexpr(16)  # neighbours, kernel elements and channels per chunk: the minimum for `tl.dot`

# Element offsets in `LCP.pack_weights()`. The first layer has one row per axis, then its bias.
SECOND_LAYER = tl.constexpr(4 * 16)
THIRD_LAYER = tl.constexpr(37 * 16)
WINDOW = tl.constexpr(70 * 16)

# Tensor cores truncate float32 to TF32, which would shrink every product. Adding half of the lowest retained
# bit makes that round to nearest. The interpreter multiplies in float32, so it adds nothing.
ROUNDING_OFFSET = tl.constexpr(0 if os.environ.get("TRITON_INTERPRET") == "1" else 0x1000)

LAUNCH_OPTIONS = {"num_warps": 1, "num_stages": 1}
PROGRAMS_PER_MULTIPROCESSOR = 16
INTERPRETER_PROGRAM_COUNT = 3


@cache
def get_max_program_count(device: torch.device) -> int:
    if device.type != "cuda":
        return INTERPRETER_PROGRAM_COUNT
    return PROGRAMS_PER_MULTIPROCESSOR * torch.cuda.get_device_properties(device).multi_processor_count


class TritonAggregate(Function):
    """Returns (supports, 16 * channels) in the dtype of `features`."""

    @staticmethod
    def forward(
        context: Any,
        features: Tensor,  # (points, channels), with channels a multiple of 16
        packed: Tensor,  # (71, 16) float32
        positions: Tensor,  # (points, 3) float32, metres
        supports: Tensor,  # (supports, 3) float32, metres
        neighbours: Tensor,  # (supports, 16)
        radius: Tensor,  # () float32, metres; a tensor, since reading its value would synchronise
    ) -> Tensor:
        operands = [t.contiguous() for t in (features, packed, positions, supports, neighbours, radius)]
        context.save_for_backward(*operands)
        support_count, channel_count = supports.shape[0], features.shape[1]
        assigned = features.new_empty(support_count, TILE.value * channel_count)
        if program_count := min(support_count, get_max_program_count(features.device)):
            with torch.cuda.device_of(features):  # Triton launches on the current device
                aggregate_forward[(program_count,)](
                    *operands, assigned, support_count, channel_count // TILE.value, **LAUNCH_OPTIONS
                )
        return assigned

    @staticmethod
    def backward(context: Any, d_assigned: Tensor) -> Any:
        operands = context.saved_tensors
        features, packed, _, supports, *_ = operands
        support_count, chunk_count = supports.shape[0], features.shape[1] // TILE.value
        program_count = min(support_count, get_max_program_count(features.device))
        d_features = torch.zeros_like(features, dtype=torch.float32)
        partial_sums = packed.new_empty(program_count, *packed.shape)
        gradients = d_assigned.contiguous(), d_features, partial_sums
        if program_count:
            with torch.cuda.device_of(features):
                aggregate_backward[(program_count,)](
                    *operands, *gradients, support_count, chunk_count, **LAUNCH_OPTIONS
                )
        return d_features.to(features.dtype), partial_sums.sum(dim=0), None, None, None, None


@triton.jit(do_not_specialize=["support_count", "chunk_count"])
def aggregate_forward(
    features: tl.tensor,
    packed: tl.tensor,
    positions: tl.tensor,
    supports: tl.tensor,
    neighbours: tl.tensor,
    radius: tl.tensor,
    assigned: tl.tensor,
    support_count: tl.tensor,
    chunk_count: tl.tensor,
) -> None:
    lanes = tl.arange(0, TILE)
    channel_count = chunk_count * TILE
    support = tl.program_id(0).to(tl.int64)  # rows times channels can exceed 2**31
    while support < support_count:
        indices = tl.load(neighbours + support * TILE + lanes).to(tl.int64)
        x, y, z = _load_offsets(positions + 3 * indices, supports + 3 * support, radius)
        _, _, _, weights = _compute_window(x, y, z, packed)
        _, _, third = _compute_activations(x, y, z, weights, packed)
        assignment = tl.trans(weights[:, None] * third)  # (elements, k)

        inputs = indices[:, None] * channel_count + lanes[None, :]
        outputs = (support * TILE + lanes)[:, None] * channel_count + lanes[None, :]
        for chunk in range(chunk_count):
            gathered = tl.load(features + inputs + chunk * TILE).to(tl.float32)
            product = _multiply_matrices(assignment, gathered)
            tl.store(assigned + outputs + chunk * TILE, product.to(assigned.dtype.element_ty))
        support += tl.num_programs(0)


@triton.jit(do_not_specialize=["support_count", "chunk_count"])
def aggregate_backward(
    features: tl.tensor,
    packed: tl.tensor,
    positions: tl.tensor,
    supports: tl.tensor,
    neighbours: tl.tensor,
    radius: tl.tensor,
    d_assigned: tl.tensor,
    d_features: tl.tensor,  # float32, zeroed
    partial_sums: tl.tensor,  # (programs, 71, 16): each program's gradient of `packed`
    support_count: tl.tensor,
    chunk_count: tl.tensor,
) -> None:
    lanes = tl.arange(0, TILE)
    channel_count = chunk_count * TILE
    vector, matrix = tl.zeros((TILE,), tl.float32), tl.zeros((TILE, TILE), tl.float32)
    d_first, d_alpha, d_beta = matrix, vector, vector
    d_second_own, d_second_pooled, d_second_bias = matrix, matrix, vector
    d_third_own, d_third_pooled, d_third_bias = matrix, matrix, vector

    support = tl.program_id(0).to(tl.int64)
    while support < support_count:
        indices = tl.load(neighbours + support * TILE + lanes).to(tl.int64)
        x, y, z = _load_offsets(positions + 3 * indices, supports + 3 * support, radius)
        distances, closeness, total, weights = _compute_window(x, y, z, packed)
        first, second, third = _compute_activations(x, y, z, weights, packed)
        assignment = weights[:, None] * third  # (k, elements)

        inputs = indices[:, None] * channel_count + lanes[None, :]
        outputs = (support * TILE + lanes)[:, None] * channel_count + lanes[None, :]
        d_assignment = tl.zeros((TILE, TILE), tl.float32)
        for chunk in range(chunk_count):
            gathered = tl.load(features + inputs + chunk * TILE).to(tl.float32)
            d_product = tl.load(d_assigned + outputs + chunk * TILE).to(tl.float32)
            d_assignment += _multiply_matrices(gathered, tl.trans(d_product))
            d_gathered = _multiply_matrices(assignment, d_product)
            tl.atomic_add(d_features + inputs + chunk * TILE, d_gathered, sem="relaxed")

        # Each `d_linear` is the gradient of a layer's output before its ReLU.
        d_weights = tl.sum(d_assignment * third, axis=1)
        d_linear = tl.where(third > 0, d_assignment * weights[:, None], 0.0)
        third_layer, second_layer = packed + THIRD_LAYER, packed + SECOND_LAYER
        d_linear, d_weights, d_third_own, d_third_pooled, d_third_bias = _backpropagate_layer(
            second, weights, third_layer, d_linear, d_weights, d_third_own, d_third_pooled, d_third_bias
        )
        d_linear, d_weights, d_second_own, d_second_pooled, d_second_bias = _backpropagate_layer(
            first, weights, second_layer, d_linear, d_weights, d_second_own, d_second_pooled, d_second_bias
        )
        row = lanes[:, None]
        coordinates = tl.where(row == 2, z[None, :], 1.0)  # rows x, y, z and 1; later rows are not stored
        coordinates = tl.where(row == 0, x[None, :], tl.where(row == 1, y[None, :], coordinates))
        d_first += _multiply_matrices(coordinates, d_linear)

        d_closeness = (TILE * d_weights - tl.sum(d_weights * weights, axis=0)) / total
        d_logits = d_closeness * closeness * (1 - closeness)
        d_alpha -= d_logits * distances
        d_beta += d_logits
        support += tl.num_programs(0)

    d_packed = partial_sums + tl.program_id(0) * (WINDOW + TILE)
    tile = lanes[:, None] * TILE + lanes[None, :]
    tl.store(d_packed + tile, d_first, mask=tile < SECOND_LAYER)
    _store_layer(d_packed + SECOND_LAYER, d_second_own, d_second_pooled, d_second_bias)
    _store_layer(d_packed + THIRD_LAYER, d_third_own, d_third_pooled, d_third_bias)
    d_window = tl.where(lanes == 1, tl.sum(d_beta, axis=0), 0.0)
    tl.store(d_packed + WINDOW + lanes, tl.where(lanes == 0, tl.sum(d_alpha, axis=0), d_window))


@triton.jit
def _load_offsets(neighbour_xyz: tl.tensor, support_xyz: tl.tensor, radius: tl.tensor) -> Any:
    """The (k,) offsets along each axis, divided by `radius`."""
    scale = 1 / tl.load(radius)
    x = (tl.load(neighbour_xyz) - tl.load(support_xyz)) * scale
    y = (tl.load(neighbour_xyz + 1) - tl.load(support_xyz + 1)) * scale
    z = (tl.load(neighbour_xyz + 2) - tl.load(support_xyz + 2)) * scale
    return x, y, z


@triton.jit
def _compute_window(x: tl.tensor, y: tl.tensor, z: tl.tensor, packed: tl.tensor) -> Any:
    """The (k,) distance weights, preceded by the intermediate values that their gradient needs."""
    distances = tl.sqrt(x * x + y * y + z * z)
    closeness = tl.sigmoid(tl.load(packed + WINDOW + 1) - tl.load(packed + WINDOW) * distances)
    total = tl.sum(closeness, axis=0) + 1e-6
    return distances, closeness, total, closeness * TILE / total


@triton.jit
def _compute_activations(
    x: tl.tensor, y: tl.tensor, z: tl.tensor, weights: tl.tensor, packed: tl.tensor
) -> Any:
    """The (k, 16) output of each layer of the assignment network."""
    row = packed + tl.arange(0, TILE)[None, :]
    linear = x[:, None] * tl.load(row) + y[:, None] * tl.load(row + TILE)
    first = tl.maximum(linear + z[:, None] * tl.load(row + 2 * TILE) + tl.load(row + 3 * TILE), 0.0)
    second = _apply_layer(first, weights, packed + SECOND_LAYER)
    return first, second, _apply_layer(second, weights, packed + THIRD_LAYER)


@triton.jit
def _apply_layer(hidden: tl.tensor, weights: tl.tensor, layer: tl.tensor) -> tl.tensor:
    """`layer` points to the matrix for a neighbour's own vector, that for the pooled vector, and the bias."""
    lanes = tl.arange(0, TILE)
    matrix = layer + lanes[:, None] * TILE + lanes[None, :]
    pooled = tl.max(weights[:, None] * hidden, axis=0)
    shared = tl.sum(pooled[:, None] * tl.load(matrix + TILE * TILE), axis=0)
    shared += tl.load(layer + 2 * TILE * TILE + lanes)
    return tl.maximum(_multiply_matrices(hidden, tl.load(matrix)) + shared[None, :], 0.0)


@triton.jit
def _backpropagate_layer(
    hidden: tl.tensor,
    weights: tl.tensor,
    layer: tl.tensor,
    d_linear: tl.tensor,
    d_weights: tl.tensor,
    d_own_matrix: tl.tensor,
    d_pooled_matrix: tl.tensor,
    d_bias: tl.tensor,
) -> Any:
    """The backward pass of `_apply_layer`: the previous layer's `d_linear`, then the updated accumulators."""
    lanes = tl.arange(0, TILE)
    matrix = layer + lanes[:, None] * TILE + lanes[None, :]
    # Tied maxima are duplicate neighbours or zeros, so selecting one gives the same parameter gradients as
    # torch's equal split.
    pooled, argmax = tl.max(weights[:, None] * hidden, axis=0, return_indices=True)
    d_shared = tl.sum(d_linear, axis=0)
    d_pooled = tl.sum(tl.load(matrix + TILE * TILE) * d_shared[None, :], axis=1)
    d_weighted = tl.where(lanes[:, None] == argmax[None, :], d_pooled[None, :], 0.0)
    transposed = tl.load(layer + lanes[:, None] + lanes[None, :] * TILE)
    d_hidden = _multiply_matrices(d_linear, transposed) + d_weighted * weights[:, None]
    return (
        tl.where(hidden > 0, d_hidden, 0.0),
        d_weights + tl.sum(d_weighted * hidden, axis=1),
        d_own_matrix + _multiply_matrices(tl.trans(hidden), d_linear),
        d_pooled_matrix + pooled[:, None] * d_shared[None, :],
        d_bias + d_shared,
    )


@triton.jit
def _store_layer(layer: tl.tensor, own_matrix: tl.tensor, pooled_matrix: tl.tensor, bias: tl.tensor) -> None:
    lanes = tl.arange(0, TILE)
    matrix = layer + lanes[:, None] * TILE + lanes[None, :]
    tl.store(matrix, own_matrix)
    tl.store(matrix + TILE * TILE, pooled_matrix)
    tl.store(layer + 2 * TILE * TILE + lanes, bias)


@triton.jit
def _multiply_matrices(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    left = (left.to(tl.int32, bitcast=True) + ROUNDING_OFFSET).to(tl.float32, bitcast=True)
    right = (right.to(tl.int32, bitcast=True) + ROUNDING_OFFSET).to(tl.float32, bitcast=True)
    return tl.dot(left, right, input_precision="tf32")
