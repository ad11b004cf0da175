"""The top view, rasterised one batch at a time. Memory is proportional to the pixel count."""

from collections.abc import Iterator

import numpy as np

from lcpseg.evaluation.sampling import ScalarCloud
from lcpseg.plotting.colouring import NAN_INDEX, Colouring
from lcpseg.plotting.footprint import Footprint

_EMPTY = np.iinfo(np.int64).min
# For each pass, the filled neighbours needed to fill an empty pixel. With 4, a straight edge does not grow.
_FILL_THRESHOLDS = (3, 4, 4)
_OCCLUSION_RADII = (1, 3, 7)  # pixel distances at which ambient occlusion is sampled
_BAND_PIXELS = 500_000  # the image is shaded in bands of rows of about this size, to limit memory


class TopViewRaster:
    """A grid over `footprint`, with cells of `pixel_size` metres."""

    def __init__(self, footprint: Footprint, pixel_size: float, colouring: Colouring) -> None:
        self.footprint, self.pixel_size, self.colouring = footprint, pixel_size, colouring
        self.row_count = int(footprint.height / pixel_size) + 1
        self.column_count = int(footprint.width / pixel_size) + 1
        self.outside_count = 0
        # Packed as (height in mm) << 8 | palette index, so the maximum is the highest point and its colour.
        self._top_points = np.full(self.row_count * self.column_count, _EMPTY)
        self._sums, self._counts = np.zeros(
            (2, len(self._top_points) if colouring.is_averaged else 0), np.int64
        )

    def add_points(self, points: ScalarCloud) -> None:
        """Add `points`, whose values are palette indices."""
        column, row = np.floor(
            np.divide(self.footprint.transform.to_local(points.x, points.y), self.pixel_size)
        )
        inside = (column >= 0) & (column < self.column_count) & (row >= 0) & (row < self.row_count)
        pixel_indices = (row * self.column_count + column)[inside].astype(np.intp)
        heights, palette_indices = points.z[inside], points.values[inside]
        self.outside_count += len(points) - len(pixel_indices)
        np.maximum.at(
            self._top_points, pixel_indices, (heights * 1000).astype(np.int64) << 8 | palette_indices
        )
        if self.colouring.is_averaged:
            has_value = palette_indices != NAN_INDEX
            np.add.at(self._sums, pixel_indices[has_value], palette_indices[has_value].astype(np.int64))
            np.add.at(self._counts, pixel_indices[has_value], 1)

    def render_image(self) -> np.ndarray:
        """Return a (row_count, column_count, 3) uint8 image, with the bottom row first."""
        averaged_pixels = np.flatnonzero(self._counts)
        means = np.rint(self._sums[averaged_pixels] / self._counts[averaged_pixels]).astype(np.int64)
        self._top_points[averaged_pixels] = self._top_points[averaged_pixels] & ~255 | means
        top_points = self._top_points.reshape(self.row_count, self.column_count)
        image = np.empty((*top_points.shape, 3), np.uint8)
        band_height = max(_BAND_PIXELS // self.column_count, 32)
        margin = len(_FILL_THRESHOLDS) + max(_OCCLUSION_RADII)
        for start in range(0, self.row_count, band_height):
            first = max(start - margin, 0)
            band = _fill_gaps(top_points[first : start + band_height + margin])
            heights = np.where(band == _EMPTY, np.nan, (band >> 8) / 1000).astype(np.float32)
            colours = (
                self.colouring.palette[band & 255] * _compute_hillshade(heights, self.pixel_size)[..., None]
            )
            pixels = np.rint(255 * np.fmin(colours, 1))
            image[start : start + band_height] = pixels[start - first :][:band_height]
        return image


def _fill_gaps(top_points: np.ndarray) -> np.ndarray:
    """Return `top_points` with the gaps between scan lines filled, but not voids such as lakes."""
    top_points = top_points.copy()
    for threshold in _FILL_THRESHOLDS:
        is_empty = top_points == _EMPTY
        neighbour_counts = sum(
            _shift_grid((~is_empty).view(np.uint8), 0), np.zeros(top_points.shape, np.uint8)
        )
        gaps = np.nonzero(is_empty & (neighbour_counts >= threshold))
        neighbours = np.sort(np.column_stack([shifted[gaps] for shifted in _shift_grid(top_points, _EMPTY)]))
        median_columns = 7 - neighbour_counts[gaps] // 2  # empty neighbours sort first
        top_points[gaps] = neighbours[np.arange(len(neighbours)), median_columns]
    return top_points


def _shift_grid(grid: np.ndarray, fill_value: float, distance: int = 1) -> Iterator[np.ndarray]:
    """Yield the eight neighbours at `distance` of each cell of `grid`, from lower left to upper right."""
    padded = np.pad(grid, distance, constant_values=fill_value)
    for row in (0, distance, 2 * distance):
        for column in (0, distance, 2 * distance):
            if (row, column) != (distance, distance):
                yield padded[row : row + grid.shape[0], column : column + grid.shape[1]]


def _compute_hillshade(heights: np.ndarray, pixel_size: float) -> np.ndarray:
    """Return the brightness of `heights`: lit from the upper left, with ambient occlusion. NaN if empty."""

    def iter_slopes(distance: int) -> Iterator[np.ndarray]:
        return (
            (neighbour - heights) / (distance * pixel_size)
            for neighbour in _shift_grid(heights, np.nan, distance)
        )

    south_west, south, south_east, west, east, north_west, north, north_east = (
        np.nan_to_num(slope.clip(-2, 2)) for slope in iter_slopes(1)
    )
    x_gradient = (north_east + east + south_east - north_west - west - south_west) / 6
    y_gradient = (north_west + north + north_east - south_west - south - south_east) / 6
    light = (0.6 * x_gradient - 0.45 * y_gradient + 0.66) / np.sqrt(1 + x_gradient**2 + y_gradient**2)
    horizon_angles = (
        np.arctan(np.fmax(slope, 0)) for radius in _OCCLUSION_RADII for slope in iter_slopes(radius)
    )
    occlusion = sum(horizon_angles) / (8 * len(_OCCLUSION_RADII))
    return np.where(np.isnan(heights), np.nan, (0.55 + 0.7 * light.clip(0)) * (1 - 0.42 * occlusion))
