"""The engine: chunks of points in, labels out, in bounded memory."""

from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from lcpseg.boxes import Box
from lcpseg.chunks import PointChunk
from lcpseg.errors import ScanError
from lcpseg.geometry.pillars import GridIndex
from lcpseg.inference.decoding import ClassRules
from lcpseg.inference.inputs import PointSource, ScanInputs, list_input_fields
from lcpseg.inference.results import ConfidenceStatistics, LabelStore, compute_sample_stride
from lcpseg.inference.scoring import PillarScorer
from lcpseg.inference.spill import SpillStore, concatenate_entries
from lcpseg.inference.tiling import GridCell, ScoreAccumulator, Tiling, compute_buffered_box
from lcpseg.nn.devices import use_one_torch_thread
from lcpseg.nn.model import Model
from lcpseg.options import SPILL_MEMORY_FRACTION, PredictOptions
from lcpseg.progress import SILENT, Progress
from lcpseg.threads import limit_kernel_threads

MIN_PILLARS_PER_THREAD = 4  # scoring waits for this many ready pillars, to keep every thread busy


class SourceSpec(NamedTuple):
    name: str  # for messages
    expected_count: int = 0  # points, for the progress bar
    rules: ClassRules | None = None  # None for a context source, which gets no labels
    tile_index: int = 0  # in the Segmenter's `tile_bounds`
    rank: int = 0  # see `PointSource.rank`
    region: Box | None = None  # only points inside it join the tiling
    samples_confidence: bool = False  # whether to collect ConfidenceStatistics


def create_spill_store(options: PredictOptions) -> SpillStore:
    return SpillStore(options.compute_memory_budget(SPILL_MEMORY_FRACTION), options.temp_dir)


class Segmenter:
    """Labels one source, or one source for each box in `tile_bounds`, as a single scan.

    Call `add_source` and then `pop_completed` for each source in order. `add_source` may run ahead in
    another thread. Segmenters may share a PillarScorer, passed as `model`, and a `store`.
    """

    def __init__(
        self,
        model: Model | PillarScorer,
        options: PredictOptions,
        store: SpillStore | None = None,
        tile_bounds: Sequence[Box] = (),
    ) -> None:
        self.scorer = model if isinstance(model, PillarScorer) else PillarScorer(model, options)
        self._options, self._grid, self._thread_count = options, self.scorer.grid, options.thread_count
        self._store, self._owns_store = store or create_spill_store(options), store is None
        self._tile_bounds = tile_bounds
        self._tiling = Tiling(self._grid, self._store, tile_bounds)
        self._accumulator = ScoreAccumulator(self._tiling)
        self._queued_sources: deque[tuple[int, PointSource]] = deque()  # with their tile indices
        self._incomplete_sources: dict[PointSource, int] = {}  # the last tile index in each one's buffer

    def add_source(self, chunks: Iterable[PointChunk], spec: SourceSpec, progress: Progress) -> PointSource:
        """Read `chunks` into the store. If this raises, the Segmenter is unchanged."""
        inputs, labels = ScanInputs(self.scorer.preprocessing), None
        if spec.rules:
            confidence = ConfidenceStatistics(self._grid.tick) if spec.samples_confidence else None
            labels = LabelStore(self._store, spec.rules, len(self.scorer.decoder.extra_names), confidence)
        source = PointSource(self._grid, self._store, labels, inputs, spec.rank)
        if labels and self._tile_bounds:
            source.outliers = PointSource(self._grid, self._store, labels, inputs)
        try:
            with progress.stage("Reading", spec.expected_count) as advance:
                with limit_kernel_threads(self._thread_count):
                    for chunk in chunks:
                        self._add_chunk(source, chunk, inputs, spec)
                        advance(len(chunk))
                self._validate_inputs(source, inputs, spec.name)
        except Exception:
            source.close()
            raise
        self._queued_sources.append((spec.tile_index, source))
        return source

    def pop_completed(
        self, tile_index: int = 0, progress: Progress = SILENT, stage_name: str = "Labelling"
    ) -> Generator[PointSource, None, None]:
        """Score what no tile after `tile_index` can affect. Yield each source once its labels are final."""
        self._add_queued_sources(tile_index)
        is_last = tile_index >= len(self._tile_bounds) - 1
        min_pillar_count = MIN_PILLARS_PER_THREAD * self._thread_count
        if is_last or self._tiling.count_ready_pillars(tile_index) >= min_pillar_count:
            ready_pillars = self._tiling.pop_ready_pillars(tile_index, self._thread_count)
            output_counts = self._skip_context_pillars(ready_pillars)
            with (
                progress.stage(stage_name, sum(output_counts.values())) as advance,
                use_one_torch_thread(),
                closing(self.scorer.score_pillars(self._tiling, list(output_counts))) as scored_pillars,
            ):
                for pillar, (scores, weights) in scored_pillars:
                    for cell, mean_scores in self._accumulator.add_scores(pillar, scores, weights):
                        self._store_predictions(cell, mean_scores)
                    advance(output_counts[pillar])
                    yield from self._pop_labelled_sources(tile_index)
        yield from self._pop_labelled_sources(tile_index)

    def label_outliers(self, outliers: PointSource, chunks: Iterable[PointChunk], spec: SourceSpec) -> None:
        """Label a tile's `outliers` with only its own `chunks` as context, since no other job reads them."""
        with closing(Segmenter(self.scorer, self._options, self._store)) as segmenter:
            segmenter._queued_sources.append((0, outliers))
            region = self._tile_bounds[spec.tile_index]
            segmenter.add_source(chunks, SourceSpec(spec.name, rank=1, region=region), SILENT)
            list(segmenter.pop_completed())

    def label(
        self, chunks: Iterable[PointChunk], expected_count: int, name: str, progress: Progress = SILENT
    ) -> np.ndarray:
        """Return a uint8 code for each point in `chunks`, labelled as a separate scan called `name`."""
        with closing(Segmenter(self.scorer, self._options)) as segmenter:
            source = segmenter.add_source(
                chunks, SourceSpec(name, expected_count, self.scorer.rules), progress
            )
            for warning in source.warnings:
                progress.say(warning)
            list(segmenter.pop_completed(0, progress))
            assert source.labels
            return source.labels.get_labels()[:]

    def list_chunk_fields(self, has_field: Callable[[str], bool]) -> list[str]:
        """Return the fields that chunks must contain, for a scan whose fields satisfy `has_field`."""
        return list_input_fields(self.scorer.preprocessing, has_field)

    def close(self) -> None:
        """Free the tiling. The sources' labels stay readable only if the caller supplied the store."""
        self._tiling.close()
        while self._queued_sources:
            self._queued_sources.pop()[1].close()
        if self._owns_store:
            self._store.close()

    def _add_chunk(
        self, source: PointSource, chunk: PointChunk, inputs: ScanInputs, spec: SourceSpec
    ) -> None:
        if source.labels:
            source.labels.register_chunk(chunk)
        columns = chunk.x, chunk.y, chunk.z, *inputs.extract_inputs(chunk)
        excluded = self.scorer.rules.mask_excluded(chunk)
        if source.outliers:
            is_inside = self._tile_bounds[spec.tile_index].contains(chunk.x, chunk.y)
            source.outliers.add_points(*columns, excluded | is_inside)
        if spec.region:
            excluded |= ~spec.region.contains(chunk.x, chunk.y)
        source.add_points(*columns, excluded)

    def _validate_inputs(self, source: PointSource, inputs: ScanInputs, name: str) -> None:
        if source.labels and not inputs.has_plausible_returns:
            cause = "its counts of first and last returns disagree"
            source.warnings.append(f"{name}: {cause}, so return numbers are ignored")
        if source.has_colour or not any(each and each.point_counts for each in (source, source.outliers)):
            return
        if not self.scorer.is_fusion and self.scorer.preprocessing.colour == "required":
            raise ScanError(f"{name}: has no colour, which this model needs; train one with --colour dropout")
        if self.scorer.is_fusion and source.labels:
            source.warnings.append(f"{name}: no colour, so the fusion model's geometry branch is used")

    def _add_queued_sources(self, tile_index: int) -> None:
        while self._queued_sources and self._queued_sources[0][0] <= tile_index:
            index, source = self._queued_sources.popleft()
            self._tiling.add_source(source)
            if source.labels and self._tile_bounds:
                buffered_box = compute_buffered_box(self._tile_bounds[index], self._grid)
                self._incomplete_sources[source] = self._tiling.find_last_tile(buffered_box)
            elif source.labels:
                self._incomplete_sources[source] = 0

    def _skip_context_pillars(self, pillars: list[GridIndex]) -> dict[GridIndex, float]:
        """Skip the `pillars` with only context points. Return the others' fractional output point counts."""
        output_counts = {}
        for pillar in pillars:
            cells = self._tiling.pillars[pillar]
            if count := sum(
                cell.output_count / self._grid.count_covering_pillars(cell.index) for cell in cells
            ):
                output_counts[pillar] = count
            else:
                self._accumulator.skip_pillar(pillar)
        return output_counts

    def _store_predictions(self, cell: GridCell, scores: np.ndarray) -> None:
        class_indices, extras = self.scorer.decoder.decode_scores(scores)
        stride, samples = compute_sample_stride(cell.point_count), defaultdict(list)
        for source, chunk, indices in cell.read_indexed_chunks():
            if source.labels is None:
                continue
            source.labels.add_predictions(chunk.rows, class_indices[indices], extras[indices])
            if source.labels.confidence and len(rows := np.flatnonzero(chunk.rows & (stride - 1) == 0)):
                score_rows = rows + indices.start if isinstance(indices, slice) else indices[rows]
                samples[source.labels.confidence].append((chunk.lattice.take(rows, axis=0), score_rows))
        for statistics, entries in samples.items():
            ticks, score_rows = concatenate_entries(entries)
            confidence = self.scorer.decoder.compute_confidence(scores.take(score_rows, axis=0))
            statistics.add_sample(ticks + self._grid.get_corner(cell.index), confidence, stride)

    def _pop_labelled_sources(self, tile_index: int) -> Iterator[PointSource]:
        for source, last_tile_index in list(self._incomplete_sources.items()):
            if not source.point_counts and last_tile_index <= tile_index:
                del self._incomplete_sources[source]
                yield source
