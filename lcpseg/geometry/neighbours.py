"""Exact k nearest neighbours, eight queries at a time.

Points in Morton order form an implicit tree: each run of eight is a leaf, and a node is the bounding box
of its two children. Eight successive queries lie close together, so they traverse the tree together, one
per SIMD lane. A candidate is one float64, its squared distance with the point's index in the low mantissa
bits, so maintaining a sorted list takes only min and max, and ties go to the lower index.
"""

import numpy as np

from lcpseg.geometry.jit import Lanes, Pointer, inlined, kernel
from lcpseg.geometry.simd import (
    allocate_stack,
    any_less,
    load_eight,
    maximum,
    minimum,
    pointer,
    replace_low_bits,
    store,
)
from lcpseg.geometry.voxels import compute_voxel_codes
from lcpseg.threads import run_in_ranges

GROUP_SIZE = 8  # points in a leaf, and queries in a traversal
INDEX_MASK = 2**29 - 1  # leaves the distance the 23 mantissa bits of a float32
MAX_RADIUS = 1e150  # a radius whose square is still finite


def find_nearest_neighbours(points: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    """(queries, k) indices into `points`, nearest first. With fewer than k points, the nearest repeats."""
    if len(points) == 0:
        raise ValueError("cannot search an empty cloud")
    # Sorting by a grid fitted to the bulk of the points keeps an outlier from putting them all in one cell.
    low, centre, high = np.quantile(points[:: max(1, len(points) // 1024)], [0.05, 0.5, 0.95], axis=0)
    cell = float(np.max(high - low)) / 2**14 or 1.0
    points, queries = _centre_points(points, centre), _centre_points(queries, centre)
    point_codes, query_codes = compute_voxel_codes(points, cell), compute_voxel_codes(queries, cell)
    point_order, query_order = _argsort_stable(point_codes), np.argsort(query_codes)
    starts = np.searchsorted(point_codes[point_order], query_codes[query_order]).clip(max=len(points) - 1)
    sorted_points = points.take(point_order, axis=0)
    result = _search_tree(sorted_points, queries.take(query_order, axis=0), starts, k, MAX_RADIUS)
    row_of_query = np.empty_like(query_order)
    row_of_query[query_order] = np.arange(len(queries))
    return point_order.astype(np.int32).take(result.take(row_of_query, axis=0))


def _centre_points(points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """`points - centre` in float32. One axis at a time, since numpy is slow along rows of three."""
    centred = np.empty((len(points), 3), np.float32)
    for axis in range(3):
        np.subtract(points[:, axis], centre[axis], out=centred[:, axis])
    return centred


def _argsort_stable(codes: np.ndarray) -> np.ndarray:
    """A stable argsort from two unstable sorts, which numpy vectorises. The second orders equal codes."""
    permutation = np.argsort(codes)
    ranks = np.cumsum(np.diff(codes[permutation], prepend=0) != 0)
    return np.sort(ranks << 32 | permutation) & 0xFFFFFFFF


def find_neighbours_in_order(points: np.ndarray, k: int, radius: float = MAX_RADIUS) -> np.ndarray:
    """Each point's `k` nearest within `radius`. The point itself comes first, and fills unused entries.

    Correct for any order of float32 `points`, and fast for the Morton order that `thin_voxels` gives.
    """
    return _search_tree(points, points, np.arange(len(points)), k, radius)


def _search_tree(
    points: np.ndarray, queries: np.ndarray, starts: np.ndarray, k: int, radius: float
) -> np.ndarray:
    """`starts` holds, for each query, the index of a point that is probably near it."""
    leaf_count = 1 << (max(len(points) - 1, 0) // GROUP_SIZE).bit_length()
    boxes = np.empty((2 * leaf_count, 6), np.float64)  # a heap: node n has children 2n and 2n + 1
    _fill_boxes(points, boxes)
    result = np.empty((len(queries), k), np.int32)
    run_in_ranges(_traverse_tree, len(queries), points, boxes, queries, starts, float(radius), result)
    return result


@kernel
def _fill_boxes(points: np.ndarray, boxes: np.ndarray) -> None:
    leaf_count = len(boxes) // 2
    for node in range(2 * leaf_count - 1, 0, -1):
        for axis in range(3):
            if node >= leaf_count:
                low, high = np.float32(np.inf), np.float32(-np.inf)
                first = (node - leaf_count) * GROUP_SIZE
                for i in range(first, min(first + GROUP_SIZE, len(points))):
                    low, high = min(low, points[i, axis]), max(high, points[i, axis])
            else:
                low = min(boxes[2 * node, axis], boxes[2 * node + 1, axis])
                high = max(boxes[2 * node, axis + 3], boxes[2 * node + 1, axis + 3])
            boxes[node, axis], boxes[node, axis + 3] = low, high


@inlined
def _compute_squared_distance(box: Pointer, offset: int, x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    dx = x - minimum(maximum(x, box[offset]), box[offset + 3])
    dy = y - minimum(maximum(y, box[offset + 1]), box[offset + 4])
    dz = z - minimum(maximum(z, box[offset + 2]), box[offset + 5])
    return dx * dx + dy * dy + dz * dz


@inlined
def _compute_centre_distance(box: Pointer, offset: int, query: Pointer) -> float:
    """Twice the L1 distance from the group's middle `query` to the centre of the `box` at `offset`."""
    distance = 0.0
    for axis in range(3):
        distance += abs(
            box[offset + axis] + box[offset + axis + 3] - 2 * query[axis * GROUP_SIZE + GROUP_SIZE // 2]
        )
    return distance


@kernel
def _traverse_tree(
    start: int,
    stop: int,
    points: np.ndarray,
    boxes: np.ndarray,
    queries: np.ndarray,
    starts: np.ndarray,
    radius: float,
    result: np.ndarray,
) -> None:
    k, leaf_count = result.shape[1], len(boxes) // 2
    candidates = np.empty(
        (k, GROUP_SIZE), np.float64
    )  # the best candidates, nearest first; one column per query
    best, point, box = pointer(candidates), pointer(points), pointer(boxes)
    query, accepted = allocate_stack(best, 24), allocate_stack(best, 72)
    stack = allocate_stack(pointer(starts), 64)
    sentinel = radius * radius
    for first in range(start, stop, GROUP_SIZE):
        for lane in range(GROUP_SIZE):
            for axis in range(3):
                query[axis * GROUP_SIZE + lane] = queries[min(first + lane, stop - 1), axis]
        x, y, z = load_eight(query, 0), load_eight(query, GROUP_SIZE), load_eight(query, 2 * GROUP_SIZE)
        for i in range(k * GROUP_SIZE):
            best[i] = sentinel
        worst = load_eight(best, 0)

        # Visit the starting leaf first, then its sibling, then its parent's sibling, and so on.
        start_leaf = leaf_count + starts[first] // GROUP_SIZE
        depth = 0
        while start_leaf >> depth > 1:
            depth += 1
        for height in range(depth):
            stack[depth - 1 - height] = (start_leaf >> height) ^ 1
        stack[depth] = start_leaf
        while depth >= 0:
            node = stack[depth]
            depth -= 1
            if not any_less(_compute_squared_distance(box, 6 * node, x, y, z), worst):
                continue
            if node < leaf_count:
                left_distance = _compute_centre_distance(box, 12 * node, query)
                right_first = _compute_centre_distance(box, 12 * node + 6, query) < left_distance
                stack[depth + 1], stack[depth + 2] = 2 * node + 1 - right_first, 2 * node + right_first
                depth += 2
                continue
            accepted_count = 0
            for i in range(
                (node - leaf_count) * GROUP_SIZE, min((node - leaf_count + 1) * GROUP_SIZE, len(points))
            ):
                dx, dy, dz = x - point[3 * i], y - point[3 * i + 1], z - point[3 * i + 2]
                # The small constant keeps a zero distance from becoming a denormal number.
                candidate = replace_low_bits(1e-200 + dx * dx + dy * dy + dz * dz, INDEX_MASK, i)
                store(accepted, accepted_count * GROUP_SIZE, candidate)
                accepted_count += any_less(candidate, worst)
            for i in range(accepted_count):
                # With the minimum outermost, LLVM would emit masked stores, which are slow on AMD's AVX2.
                inserted, previous = load_eight(accepted, i * GROUP_SIZE), x * 0.0
                for rank in range(k):
                    current = load_eight(best, rank * GROUP_SIZE)
                    worst = maximum(previous, minimum(current, inserted))
                    store(best, rank * GROUP_SIZE, worst)
                    previous = current

        indices = candidates.view(np.int64)
        for lane in range(min(GROUP_SIZE, stop - first)):
            for rank in range(k):
                source = rank if candidates[rank, lane] < sentinel else 0
                result[first + lane, rank] = indices[source, lane] & INDEX_MASK
