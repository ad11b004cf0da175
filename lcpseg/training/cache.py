"""An on-disk cache of labelled scans, sorted spatially for cropping. Only one scan is in memory at a time."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lcpseg.files import atomic_output
from lcpseg.geometry.attributes import rank_intensity
from lcpseg.geometry.boxes import BoxIndex
from lcpseg.geometry.features import count_echoes, has_plausible_echoes
from lcpseg.geometry.preprocessing import COLOUR_FIELDS, INTENSITY_FIELD, MAX_LEVELS
from lcpseg.geometry.pyramid import FLOOR_CELL
from lcpseg.geometry.voxels import thin_columns, thin_voxels
from lcpseg.io.label_sources import LabelSource
from lcpseg.training.scan_statistics import ScanStatistics, compute_scan_statistics, read_valid_points

LAYOUT_VERSION = 1  # part of every key, so entries in another layout are simply not found
BLOCK_VOXELS = 64  # the side of a block, the unit of area that can be held out
MAX_POINTS_PER_VOXEL = 48  # denser voxels are thinned to this mean; more points would only slow cropping
ANCHORS_PER_CODE = 2048  # sampled rows, on which crops are centred


def compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr((LAYOUT_VERSION, parts)).encode()).hexdigest()[:32]


class SpatialIndexes(NamedTuple):
    record_index: BoxIndex
    floor: np.ndarray  # (m, 3) the lowest point of each cell, in the order of `floor_index`
    floor_index: BoxIndex
    anchors: np.ndarray  # (codes, ANCHORS_PER_CODE): rows that have each code


@dataclass(frozen=True, eq=False)
class CachedScan:
    """A scan's cache entry.

    Its records hold `xyz` (float32 metres from `origin`), `echo`, `code` (indexes `statistics.codes`) and
    `values` (the named fields, the intensity rank if `has_intensity`, then any red, green and blue).
    """

    path: Path  # of the scan itself
    entry_path: Path  # the .npz file of indexes; the records are in the .npy file of the same name
    statistics: ScanStatistics
    origin: np.ndarray  # metres, at the corner of a block
    point_count: int
    area: float  # m²
    voxel_counts: np.ndarray  # at each level
    blocks: np.ndarray  # (b, 2) int64 grid indices, from the origin of the CRS
    block_counts: np.ndarray  # (b, codes) point counts
    has_intensity: bool  # `values` has an intensity column, which is NaN if the scan has no intensity

    @property
    def density(self) -> float:
        """Points per m²."""
        return self.point_count / self.area

    def open_records(self) -> np.ndarray:
        """Return a new memory map. Its pages are released with it, and no file stays open."""
        return np.load(self.entry_path.with_suffix(".npy"), mmap_mode="r").view(np.ndarray)

    def load_indexes(self) -> SpatialIndexes:
        return _load_indexes(self.entry_path)


@lru_cache(maxsize=2048)
def _load_indexes(entry_path: Path) -> SpatialIndexes:
    with np.load(entry_path) as stored:
        cell = float(stored["cell"])
        floor_index, permutation = BoxIndex.build(floor := stored["floor"], 4 * cell)
        return SpatialIndexes(
            BoxIndex(cell, stored["keys"], stored["starts"]),
            floor[permutation],
            floor_index,
            stored["anchors"],
        )


class ScanCache:
    """Entries are keyed by the content of the scan and by the settings that they depend on."""

    def __init__(self, directory: Path, fields: Sequence[str], colour: bool, intensity: bool = False) -> None:
        self.directory, self.fields, self.colour, self.intensity = directory, list(fields), colour, intensity
        self._keys: dict[LabelSource, str] = {}

    def get_key(self, source: LabelSource) -> str:
        if source not in self._keys:
            contents = []
            for path in source.files:
                with path.open("rb") as file:
                    contents.append(hashlib.file_digest(file, "sha256").digest())
            self._keys[source] = compute_digest(contents, source.identity, self.fields, self.colour)
        return self._keys[source]

    def has_statistics(self, source: LabelSource) -> bool:
        return self._get_statistics_path(source).exists()

    def _get_statistics_path(self, source: LabelSource) -> Path:
        return self.directory / f"{self.get_key(source)}.json"

    def get_statistics(self, source: LabelSource) -> ScanStatistics:
        entry_path = self._get_statistics_path(source)
        if not entry_path.exists():
            statistics = compute_scan_statistics(source, self.fields, self.colour)
            with atomic_output(entry_path) as temporary_path:
                temporary_path.write_text(json.dumps(statistics.serialise()))
        return ScanStatistics.parse(json.loads(entry_path.read_text()))

    def get_scan(self, source: LabelSource, voxel: float) -> CachedScan:
        """Return the entry of `source`, building it if absent. `source` must have a valid point."""
        key = compute_digest(self.get_key(source), voxel, *([INTENSITY_FIELD] if self.intensity else []))
        statistics, entry_path = self.get_statistics(source), self.directory / f"{key}.npz"
        origin = np.floor(np.array(statistics.centre) / (BLOCK_VOXELS * voxel)) * (BLOCK_VOXELS * voxel)
        if not (entry_path.exists() and entry_path.with_suffix(".npy").exists()):
            _write_entry(
                entry_path, self._read_records(source, statistics, origin), len(statistics.codes), voxel
            )
        with np.load(entry_path) as stored:
            blocks = stored["blocks"] + np.round(origin[:2] / (BLOCK_VOXELS * voxel)).astype(np.int64)
            point_count, area = int(stored["starts"][-1]), len(stored["floor"]) * float(stored["cell"]) ** 2
            counts = stored["voxel_counts"], blocks, stored["block_counts"]
        return CachedScan(
            source.path, entry_path, statistics, origin, point_count, area, *counts, self.intensity
        )

    def _read_records(
        self, source: LabelSource, statistics: ScanStatistics, origin: np.ndarray
    ) -> np.ndarray:
        reads_intensity = self.intensity and source.has_field(INTENSITY_FIELD)
        intensity_column = len(self.fields)
        fields = [*self.fields, INTENSITY_FIELD] if reads_intensity else list(self.fields)
        fields += COLOUR_FIELDS if statistics.colour_scale else ()
        column_count = len(fields) + (self.intensity and not reads_intensity)
        record_type = np.dtype(
            [("xyz", "f4", (3,)), ("values", "f4", (column_count,)), ("echo", "u1"), ("code", "u1")],
            align=True,
        )
        records, end = np.zeros(sum(statistics.counts), record_type), 0
        for points in read_valid_points(source, fields):
            chunk_records = records[end : (end := end + len(points.xyz))]
            values = points.values
            if column_count > len(fields):
                values = np.insert(values, intensity_column, np.nan, axis=1)
            chunk_records["xyz"], chunk_records["values"] = points.xyz - origin, values
            chunk_records["echo"] = points.echoes
            chunk_records["code"] = np.searchsorted(statistics.codes, points.codes)
        if not has_plausible_echoes(count_echoes(records["echo"])):  # as in prediction
            records["echo"] = 0
        if self.intensity:  # one scale for all scans, so that their crops can be mixed
            records["values"][:, intensity_column] = rank_intensity(
                np.ascontiguousarray(records["values"][:, intensity_column])
            )
        return records


def _write_entry(entry_path: Path, records: np.ndarray, code_count: int, voxel: float) -> None:
    points, rng = np.ascontiguousarray(records["xyz"]), np.random.default_rng(0)
    voxels = thin_voxels(points, voxel)
    probability = (MAX_POINTS_PER_VOXEL / np.bincount(voxels.voxel_indices)).astype(np.float32)
    is_kept = rng.random(len(points), np.float32) < probability[voxels.voxel_indices]
    is_kept[voxels.lowest] = True
    index, permutation = BoxIndex.build(points[is_kept], FLOOR_CELL * voxel)
    level_points, records = points[voxels.lowest], records.take(np.flatnonzero(is_kept)[permutation])
    floor, voxel_counts = level_points[thin_columns(level_points, index.cell).lowest], []
    for depth in range(MAX_LEVELS):
        level_points = level_points[thin_voxels(level_points, voxel * 2**depth).lowest]
        voxel_counts.append(len(level_points))

    points, code_indices = np.ascontiguousarray(records["xyz"]), np.ascontiguousarray(records["code"])
    columns = thin_columns(points, BLOCK_VOXELS * voxel)
    blocks = np.floor(points[columns.lowest, :2].astype(float) / (BLOCK_VOXELS * voxel)).astype(np.int64)
    block_counts = np.bincount(
        columns.voxel_indices * np.int64(code_count) + code_indices, minlength=len(blocks) * code_count
    )
    rows_by_code = (np.flatnonzero(code_indices == value) for value in range(code_count))
    anchors = np.stack([rng.choice(rows if len(rows) else 1, ANCHORS_PER_CODE) for rows in rows_by_code])
    with atomic_output(entry_path.with_suffix(".npy")) as temporary_path, temporary_path.open("wb") as file:
        np.save(file, records)
    # Written last, since its presence marks the entry as complete.
    with atomic_output(entry_path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(
            file,
            cell=index.cell,
            keys=index.keys,
            starts=index.starts,
            floor=floor,
            anchors=anchors,
            voxel_counts=voxel_counts,
            blocks=blocks,
            block_counts=block_counts.reshape(-1, code_count),
        )
