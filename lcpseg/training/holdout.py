"""Choose the blocks of area to hold out for validation."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lcpseg.training.cache import CachedScan
from lcpseg.training.labels import UNLABELLED

MAX_BLOCKS, MAX_POINTS = 48, 400_000  # enough to rank checkpoints, and quick to score
MAX_SHARE = 0.3  # of any label and of any scan, unless the requested share is higher
SMALL_SCAN_BLOCKS = 9  # in a scan with at most this many, every block may exceed MAX_SHARE


def choose_blocks(
    scans: Sequence[CachedScan],
    label_tables: Sequence[np.ndarray],
    label_count: int,
    share: float,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return, for each of `scans`, the rows of its `blocks` that hold out about `share` of the labels.

    `label_tables` map each scan's code indices to labels. All scans use one grid of blocks, so an area that
    two scans cover is held out of both.
    """
    block_rows = defaultdict(list)
    counts = []
    for scan_index, (scan, table) in enumerate(zip(scans, label_tables, strict=True)):
        counts.append(
            scan.block_counts @ ((table[:, None] == np.arange(label_count)) & (table != UNLABELLED)[:, None])
        )
        for row in np.flatnonzero(counts[-1].any(axis=1)):
            block_rows[tuple(scan.blocks[row].tolist())].append((scan_index, row))
    max_share = max(share, MAX_SHARE)
    label_capacity = max_share * np.sum([table.sum(axis=0) for table in counts], axis=0)
    pools = _assign_pools(scans)
    pool_capacity = max_share * np.bincount(pools, [table.sum() for table in counts])
    capacity = min(share * label_capacity.sum() / max_share, MAX_POINTS)

    # A random order, in which a block with more of any label's points tends to come first: slivers at
    # a scan's edge are noisy, and model selection ignores a class that has too few held-out points.
    blocks = list(block_rows.values())
    block_label_counts = np.array(
        [sum(counts[scan_index][row] for scan_index, row in block) for block in blocks]
    )
    sizes = block_label_counts.sum(axis=1)
    priority = block_label_counts @ (1 / np.maximum(block_label_counts.sum(axis=0), 1))
    chosen: list[list[int]] = [[] for _ in scans]
    chosen_count = 0
    for index in np.argsort(rng.exponential(size=len(blocks)) / np.sqrt(priority)):
        if sizes[index] > capacity or np.any(block_label_counts[index] > label_capacity):
            continue
        block_pools, inverse = np.unique(
            pools[[scan_index for scan_index, _ in blocks[index]]], return_inverse=True
        )
        pool_cost = np.bincount(inverse, [counts[scan_index][row].sum() for scan_index, row in blocks[index]])
        if np.any(pool_cost > pool_capacity[block_pools]):
            continue
        capacity, label_capacity = capacity - sizes[index], label_capacity - block_label_counts[index]
        chosen_count += 1
        pool_capacity[block_pools] -= pool_cost
        for scan_index, row in blocks[index]:
            chosen[scan_index].append(row)
        if chosen_count == MAX_BLOCKS:
            break
    return [np.array(rows, np.int64) for rows in chosen]


def _assign_pools(scans: Sequence[CachedScan]) -> np.ndarray:
    """Return the pool index of each of `scans`. The scans of a pool share one limit on held-out points.

    A large scan has its own pool. Small scans share one, or another if they have colour, so that some can be
    held out entirely.
    """
    return np.array(
        [
            2 + scan_index if len(scan.blocks) > SMALL_SCAN_BLOCKS else int(scan.statistics.colour_scale > 0)
            for scan_index, scan in enumerate(scans)
        ]
    )
