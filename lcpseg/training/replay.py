"""Replay: train on simulated scenes labelled by the starting model, to retain classes that the scans lack."""

import hashlib
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.classes import GROUND_CODE, NOISE_CODES, SHIPPED_CODES, UNCLASSIFIED, find_ground_indices
from lcpseg.geometry.preprocessing import COLOUR_FIELDS, INTENSITY_FIELD
from lcpseg.geometry.pyramid import concatenate
from lcpseg.inference.segmenter import Segmenter
from lcpseg.io.label_sources import DEFAULT_READ_OPTIONS, LabelledChunks, LabelSource
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.options import PredictOptions
from lcpseg.progress import Progress
from lcpseg.simulation import DISTRICTS, LANDSCAPES, SimulatedScan, simulate_airborne, simulate_street
from lcpseg.training.cache import ScanCache
from lcpseg.training.dataset import Dataset, LabelledScan
from lcpseg.training.inheritance import find_new_classes
from lcpseg.training.labels import UNLABELLED
from lcpseg.training.task import DrawFunction, TrainingBatch
from lcpseg.training.transfer import match_classes

REPLAY_SHARE = 0.3  # of each batch's cost, unless the recipe sets `replay`
MIN_CLASS_POINTS = 500  # a class with fewer labels in the scans is replayed
PALETTE_SCANS, PALETTE_POINTS = 4, 50_000  # sampled for colours; points per scan
MIN_STREET_VOXEL, MIN_AIRBORNE_VOXEL = 0.08, 0.3  # metres
SCENES_PER_CLASS, MIN_SCENE_POINTS = 3, 100  # a scene counts for a class of which it has that many points
MAX_SIMULATIONS = 24
AIRBORNE_POINTS, AIRBORNE_DENSITY = 70_000, (4.0, 16.0)  # per scene; points per m²
FIRST_SEED = 900_000  # above the seeds of the shipped models' training scenes
# Tried first, since they most often contain wires, towers, bridges and water.
PREFERRED_LANDSCAPES = ("power_corridor", "viaduct", "waterside")


class MemorySource(LabelSource):
    """One labelled chunk. It has no file, which a resumed run could mistake for a training scan."""

    def __init__(self, chunk: PointChunk, codes: np.ndarray) -> None:
        arrays = (chunk.x, chunk.z, codes, *chunk.fields.values())
        digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
        super().__init__(Path("simulated scene"), [], digest, {}, DEFAULT_READ_OPTIONS)
        self._chunk, self._codes = chunk, codes.astype(np.int64)

    def has_field(self, name: str) -> bool:
        return name in self._chunk.fields

    def read(self, fields: Sequence[str] = ()) -> LabelledChunks:
        yield self._chunk, self._codes


def prepare_replay(
    dataset: Dataset, start: Model, cache_directory: Path, threads: int, progress: Progress
) -> list[LabelledScan]:
    """Return simulated scans with the classes that `dataset` inherits from `start` but rarely labels."""
    classes = dataset.settings.classes
    preprocessing = dataset.settings.preprocessing
    start_codes = start.settings.classes
    label_table = np.full(256, UNLABELLED, np.uint8)  # by the code that `start` predicts
    for label, index in enumerate(match_classes(classes, start_codes, match_codes=True), 1):
        if index >= 0:
            label_table[list(start_codes)[index]] = label
    missing = {
        code: name
        for code, name in start_codes.items()
        if label_table[code] != UNLABELLED
        and dataset.label_map.counts[label_table[code]] < MIN_CLASS_POINTS
        and code not in NOISE_CODES  # the augmenter generates them
    }
    if UNCLASSIFIED not in missing and find_new_classes(classes, start.settings):
        label_table[UNCLASSIFIED] = UNLABELLED  # the new classes were probably part of it

    cache = ScanCache(cache_directory, [], preprocessing.colour != "none", preprocessing.intensity)
    scans, replayed_codes = [], set[int]()
    simulated_codes = missing.keys() & list_simulated_codes(start.settings)
    for chunk, codes in generate_scenes(start, simulated_codes, threads) if simulated_codes else ():
        if preprocessing.colour != "none" and COLOUR_FIELDS[0] not in chunk.fields:
            chunk = _add_colours(chunk, label_table[codes], dataset.training)
        cached = cache.get_scan(MemorySource(chunk, codes), preprocessing.voxel)
        scans.append(
            LabelledScan("replay", cached, label_table[cached.statistics.codes], np.empty((0, 2, 2)))
        )
        replayed_codes.update(np.flatnonzero(np.bincount(codes) >= MIN_SCENE_POINTS).tolist())
    if names := [name for code, name in missing.items() if code in replayed_codes]:
        progress.say(f"Replay: {len(scans)} simulated scenes retain {', '.join(names)}")
    if names := [name for code, name in missing.items() if code not in replayed_codes]:
        progress.say(f"Too few labels and no simulated scenes, so these may be forgotten: {', '.join(names)}")
    return scans


def _add_colours(chunk: PointChunk, labels: np.ndarray, scans: list[LabelledScan]) -> PointChunk:
    """Return `chunk` with colours sampled from `scans`, from points with the same `labels` if any.

    If only the user's scans had colour, the network would learn that colour excludes the replayed classes.
    """
    rng, colour_arrays, label_arrays = np.random.default_rng(0), [], []
    for scan in [scan for scan in scans if scan.has_colour][:PALETTE_SCANS]:
        records = scan.cached.open_records()[:: 1 + scan.cached.point_count // PALETTE_POINTS]
        colour_arrays.append(records["values"][:, -3:] / scan.cached.statistics.colour_scale)
        label_arrays.append(scan.labels[records["code"]])
    if not colour_arrays:
        return chunk
    palette, palette_labels = np.concatenate(colour_arrays), np.concatenate(label_arrays)
    rows = rng.integers(len(palette), size=len(labels))
    for label in np.intersect1d(labels, palette_labels):
        rows[labels == label] = rng.choice(np.flatnonzero(palette_labels == label), np.sum(labels == label))
    return replace(chunk, fields={**chunk.fields, **dict(zip(COLOUR_FIELDS, palette[rows].T, strict=True))})


def draw_mixed_batch(
    draw_scans: DrawFunction, draw_replay: DrawFunction, share: float, cost: int, rng: np.random.Generator
) -> TrainingBatch:
    """A batch that spends `share` of its `cost` and of its loss weight on `draw_replay`."""
    real, replayed = draw_scans(round(cost * (1 - share)), rng), draw_replay(round(cost * share), rng)
    return TrainingBatch(
        concatenate([real.pyramid, replayed.pyramid]),
        np.concatenate([real.labels, replayed.labels]),
        np.concatenate([real.weights * (1 - share), replayed.weights * share]),
        real.scans + replayed.scans,
    )


def list_simulated_codes(start: ModelSettings) -> list[int]:
    """The class codes of `start` that simulated scenes may contain.

    Empty for a model with fields, with an indoor voxel size, or with codes that are not ASPRS.
    """
    codes, preprocessing = list(start.classes), start.preprocessing
    is_asprs = [codes[index] for index in find_ground_indices(start.classes)][:1] == [GROUND_CODE]
    if preprocessing.fields or preprocessing.voxel < MIN_STREET_VOXEL or not is_asprs:
        return []
    return [code for code in codes if code in SHIPPED_CODES]


def generate_scenes(
    start: Model, codes: Collection[int], threads: int
) -> Iterator[tuple[PointChunk, np.ndarray]]:
    """Yield scenes and the codes that `start` predicts, until each of `codes` is in SCENES_PER_CLASS of them.

    The simulator's labels only decide which scenes are worth classifying. The result is deterministic.
    """
    model = replace(start, settings=replace(start.settings, bands=()))
    segmenter = Segmenter(model, PredictOptions(device="cpu", threads=threads))
    is_street = start.settings.preprocessing.voxel < MIN_AIRBORNE_VOXEL
    kinds = deque(
        DISTRICTS if is_street else sorted(LANDSCAPES, key=lambda name: name not in PREFERRED_LANDSCAPES)
    )
    remaining = Counter(dict.fromkeys(codes, SCENES_PER_CLASS))
    for seed in range(FIRST_SEED, FIRST_SEED + MAX_SIMULATIONS):
        if not remaining:
            return
        kind = kinds.popleft()
        scan = simulate_street(seed, kind) if is_street else _simulate_landscape(seed, kind)
        found: set[int] = set()
        lacks_colour = scan.colours is None and model.needs_colour
        if not lacks_colour and _find_frequent_codes(scan.classification, remaining):
            chunk = _convert_scan(scan)
            predicted = segmenter.label([chunk], len(chunk), kind)
            if found := _find_frequent_codes(predicted, remaining):
                yield chunk, predicted
        remaining -= Counter(found)
        kinds.insert(2 if found else len(kinds), kind)  # a productive kind is retried sooner


def _simulate_landscape(seed: int, landscape: str) -> SimulatedScan:
    density = float(np.exp(np.random.default_rng([seed, 1]).uniform(*np.log(AIRBORNE_DENSITY))))
    return simulate_airborne(seed, (AIRBORNE_POINTS / density) ** 0.5, density, landscape)


def _find_frequent_codes(labels: np.ndarray, codes: Collection[int]) -> set[int]:
    counts = np.bincount(labels, minlength=256)
    return {code for code in codes if counts[code] >= MIN_SCENE_POINTS}


def _convert_scan(scan: SimulatedScan) -> PointChunk:
    fields = {} if scan.colours is None else dict(zip(COLOUR_FIELDS, scan.colours.T, strict=True))
    if scan.intensity is not None:
        fields[INTENSITY_FIELD] = scan.intensity
    x, y, z = np.ascontiguousarray(scan.xyz.T)
    return PointChunk(x, y, z, scan.return_number, scan.number_of_returns, fields=fields)
