"""ConvPoint's sampling (Boulch, 2020): each support is drawn from the least visited points."""

import numba
import numpy as np

from lcpseg.geometry.neighbours import find_nearest_neighbours


def sample_by_rejection(points, count, k, rng):
    """Indices of `count` distinct points, and their (count, k) neighbours, which count as visited.

    Each pick needs the neighbours of the one before. The search works on eight queries at a time, so at the
    paper's one support in two it is quicker to search around every point first, and look the picks up.
    """
    if count > len(points):
        raise ValueError("cannot take more supports than there are points")
    neighbours = find_nearest_neighbours(points, points, k)
    visit_counts, selected = np.zeros(len(points), np.int32), np.empty(count, np.int64)
    selected_count = 0
    while selected_count < count:
        selected_count = _select_round(
            rng.permutation(np.flatnonzero(visit_counts == visit_counts.min())),
            neighbours,
            visit_counts,
            selected,
            selected_count,
        )
    return selected, neighbours.take(selected, axis=0)


@numba.njit  # not cached, since the tests import this module by another name
def _select_round(candidates, neighbours, visit_counts, selected, selected_count):
    """Select each of `candidates` that no earlier one has visited. Return the new `selected_count`."""
    min_visit_count = visit_counts[candidates[0]]
    for point in candidates:
        if visit_counts[point] == min_visit_count and selected_count < len(selected):
            for neighbour in neighbours[point]:
                visit_counts[neighbour] += 1
            visit_counts[point] = 2**30  # never the minimum again
            selected[selected_count] = point
            selected_count += 1
    return selected_count
