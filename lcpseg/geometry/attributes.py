"""Convert a scan's fields, intensity and colours to network inputs."""

import numpy as np

from lcpseg.geometry.jit import kernel
from lcpseg.geometry.preprocessing import INTENSITY_FEATURES, Preprocessing

FIELD_LIMIT = 5.0  # in units of `spread`, so that an outlier does not dominate the other inputs
INTENSITY_BINS = 65536  # one for each value of a LAS intensity


def infer_colour_scale(max_value: float) -> float:
    """The value of white in a scan whose largest channel value is `max_value`; 0 if it has no colour.

    Many LAS files keep 8-bit colour in their 16-bit fields, or leave those fields at zero.
    """
    return next((white for white in (0.0, 1.0, 255.0) if max_value <= white), 65535.0)


def standardise(scalars: np.ndarray, colours: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """(n, attributes) float32 from raw `scalars` (n, scalar_count) and `colours` (n, 3) between 0 and 1.

    Pure black marks a point outside every camera's view, so it counts as missing colour.
    """
    centres, spreads = np.array([field[1:] for field in preprocessing.fields]).reshape(-1, 2).T
    fields = scalars[:, : len(centres)]
    columns = [np.nan_to_num((fields - centres) / spreads).clip(-FIELD_LIMIT, FIELD_LIMIT)]
    if preprocessing.intensity:
        columns.append(_encode_ranks(rank_intensity(np.ascontiguousarray(scalars[:, -1], np.float32))))
    if preprocessing.colour != "none":
        has_colour = (colours @ np.ones((3, 1), np.float32)) > 0
        columns += [np.where(has_colour, 4 * colours.clip(0, 1) - 2, 0), has_colour]
    return np.concatenate(columns, axis=1, dtype=np.float32)


@kernel
def rank_intensity(intensity: np.ndarray) -> np.ndarray:
    """The mid-rank, from 0 to 1, of each float32 `intensity`. It is invariant to gain, offset and gamma.

    NaN for a value that is not finite, and for all if they are equal, as in a field that was never filled.
    """
    ranks = np.full(len(intensity), np.nan, np.float32)
    low, high = np.inf, -np.inf
    for value in intensity:
        if np.isfinite(value):
            low, high = min(low, value), max(high, value)
    if not low < high:
        return ranks
    table, scale = np.zeros(INTENSITY_BINS, np.float64), (INTENSITY_BINS - 1) / (high - low)
    for value in intensity:
        if np.isfinite(value):
            table[int((value - low) * scale + 0.5)] += 1
    cumulative_count = 0.0
    for index in range(INTENSITY_BINS):
        table[index], cumulative_count = cumulative_count + table[index] / 2, cumulative_count + table[index]
    for i in range(len(intensity)):
        if np.isfinite(intensity[i]):
            ranks[i] = table[int((intensity[i] - low) * scale + 0.5)] / cumulative_count
    return ranks


@kernel
def _encode_ranks(ranks: np.ndarray) -> np.ndarray:
    features = np.zeros((len(ranks), INTENSITY_FEATURES), np.float32)
    for i in range(len(ranks)):
        if not np.isnan(ranks[i]):
            features[i, 0], features[i, 1] = 3 * ranks[i] - 1.5, 1
    return features


@kernel
def average_attributes(
    attributes: np.ndarray, voxel_of_point: np.ndarray, weights: np.ndarray, point_features: np.ndarray
) -> np.ndarray:
    """The mean of `attributes` in each voxel. `weights` is 1 / the number of points in each voxel.

    Also copies `attributes` into the last columns of `point_features`.
    """
    column_count = attributes.shape[1]
    means, first_column = np.zeros((len(weights), column_count)), point_features.shape[1] - column_count
    for column in range(column_count):
        for i in range(len(attributes)):
            means[np.uint32(voxel_of_point[i]), column] += attributes[i, column]
            point_features[i, first_column + column] = attributes[i, column]
        for voxel in range(len(means)):
            means[voxel, column] *= weights[voxel]
    return means
