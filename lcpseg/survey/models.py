"""The models of a run, each loaded once, and the model selection and unit check for a group of tiles."""

import threading
from collections import ChainMap, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

from lcpseg.boxes import SortedBoxes
from lcpseg.chunks import PointChunk
from lcpseg.errors import ScanError, SettingsError
from lcpseg.inference import choice
from lcpseg.inference.inputs import list_input_fields
from lcpseg.inference.scale import UNIT_CHECK_TILE_COUNT, validate_survey_unit
from lcpseg.inference.scoring import PillarScorer
from lcpseg.io import Scan
from lcpseg.nn.model import Model, load_model
from lcpseg.options import PredictOptions
from lcpseg.shipped import list_shipped_models
from lcpseg.survey.tiles import Tile

MODEL_SELECTION_TILE_COUNT = 3
POOLED_WIDTH = 40  # metres; narrower tiles are sampled together
MAX_POOLED_POINTS = 4_000_000
IN_MEMORY_KEY = "<in-memory model>"
_MODEL_SPECIFIC_OPTIONS = {"only", "map", "pillar", "overlap"}  # their validity depends on the model


class ScorerCache:
    """Thread-safe. A key is a shipped model's name, a path, or IN_MEMORY_KEY for `model`."""

    def __init__(self, options: PredictOptions, model: Model | None = None) -> None:
        self.options, self.shipped_names = options, list_shipped_models().keys()
        self._scorers: dict[str | Path, PillarScorer] = {}
        self._load_model = cache(load_model)  # cached separately, since `options` may be invalid for it
        self._lock = threading.Lock()
        if model:
            self._scorers[IN_MEMORY_KEY] = PillarScorer(model, options)

    def get_scorer(self, key: str | Path) -> PillarScorer:
        with self._lock:
            if key not in self._scorers:
                self._scorers[key] = PillarScorer(self._load_model(key), self.options)
            return self._scorers[key]

    def validate_options(self, key: str | Path) -> None:
        """Raise SettingsError if the options are invalid for the model `key`; for AUTO, for every model."""
        needs_model = self.options.to_json().keys() & _MODEL_SPECIFIC_OPTIONS
        if key == choice.AUTO and not needs_model:
            return
        errors = []
        for candidate in self.shipped_names if key == choice.AUTO else [key]:
            try:
                self.get_scorer(candidate)
                return
            except SettingsError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def get_class_names(self) -> dict[int, str]:
        """Return the class names of the loaded models, by output code."""
        return dict(ChainMap(*(scorer.class_names for scorer in self._scorers.values())))


def read_input_chunks(scan: Scan, scorer: PillarScorer) -> Iterator[PointChunk]:
    chunks = scan.read_chunks(list_input_fields(scorer.preprocessing, scan.has_field))
    return chunks if scan.has_las_classes else (replace(chunk, classification=None) for chunk in chunks)


class GroupSampler:
    """Samples the largest of a group's `tiles`, and ignores those that cannot be read."""

    def __init__(self, tiles: Iterable[Tile], options: PredictOptions) -> None:
        self._tiles = sorted(tiles, key=lambda tile: (-tile.point_count, tile.sample_digest))
        self._options = options
        self._is_unit_known = any(tile.units_stated for tile in self._tiles)  # the others adjoin that tile

    def validate_unit(self) -> None:
        while not self._is_unit_known:
            opened_tiles: list[Tile] = []
            try:
                validate_survey_unit(
                    islice(self._open_scans(opened_tiles), UNIT_CHECK_TILE_COUNT), self._options
                )
                self._is_unit_known = True
            except ScanError:
                if not self._drop_unreadable(opened_tiles[-1:]):
                    raise

    def choose_model(self) -> choice.Choice:
        while True:
            opened_tiles: list[Tile] = []
            try:
                return choice.choose_model(
                    list(islice(self._open_scans(opened_tiles), MODEL_SELECTION_TILE_COUNT))
                )
            except ScanError:
                if not self._drop_unreadable(opened_tiles):
                    # A town in another unit, or a tile a few metres wide, can resemble a single object.
                    self.validate_unit()
                    with suppress(ScanError):
                        if len(self._tiles) > 1 and self._tiles[0].bounds.length < POOLED_WIDTH:
                            return choice.choose_model_for_chunks(self._read_pooled_chunks())
                    raise

    def _read_pooled_chunks(self) -> Iterator[PointChunk]:
        search, point_count = SortedBoxes([tile.bounds for tile in self._tiles]), 0
        for index in sorted(search.find_intersecting(self._tiles[0].bounds.expand(POOLED_WIDTH / 2))):
            for chunk in choice.read_colour_chunks(self._tiles[index].open_scan(self._options)):
                point_count += len(chunk)
                yield replace(chunk, number_of_returns=None)
            if point_count > MAX_POOLED_POINTS:
                return

    def _open_scans(self, opened: list[Tile]) -> Iterator[Scan]:
        """Yield the tiles' scans, largest first, and append each tile to `opened` before opening it."""
        for tile in self._tiles:
            opened.append(tile)
            yield tile.open_scan(self._options)

    def _drop_unreadable(self, candidates: list[Tile]) -> bool:
        """Remove the unreadable `candidates`, but never the last tile. Return whether any was removed."""
        original_count = len(self._tiles)
        for tile in candidates:
            try:
                if len(self._tiles) > 1:
                    deque(tile.open_scan(self._options).read_chunks(), maxlen=0)
            except ScanError:
                self._tiles.remove(tile)
        return len(self._tiles) < original_count
