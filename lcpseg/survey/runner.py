"""Run jobs: read each tile into the job's Segmenter, and write it once its labels are complete."""

import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from lcpseg.boxes import Box, SortedBoxes
from lcpseg.errors import LcpsegError, ScanError
from lcpseg.inference.inputs import PointSource
from lcpseg.inference.scale import UnitCheck
from lcpseg.inference.scoring import PillarScorer
from lcpseg.inference.segmenter import Segmenter, SourceSpec, create_spill_store
from lcpseg.inference.spill import SpillStore
from lcpseg.inference.tiling import compute_buffered_box
from lcpseg.io import open_scan
from lcpseg.io.identity import compute_sample_digest
from lcpseg.options import READER_MEMORY_FRACTION
from lcpseg.progress import Progress
from lcpseg.survey.executors import SerialExecutor
from lcpseg.survey.jobs import Job, JobTile
from lcpseg.survey.models import ScorerCache, read_input_chunks
from lcpseg.survey.output import TileWriter
from lcpseg.survey.status import TileResult, create_failure


def run_jobs(
    jobs: Iterable[Job], scorers: ScorerCache, executor: SerialExecutor, shows_names: bool = True
) -> Generator[TileResult, None, None]:
    """Run `jobs` as one stream of tiles, so `executor` reads and writes across job boundaries.

    With `shows_names`, the labelling stage of the progress display is named after a tile.
    """
    retained_bytes: dict[TileState, int] = {}  # by each reader, until its tile is written
    with closing(create_spill_store(scorers.options)) as store, closing(executor):
        runners = (JobRunner(job, scorers.get_scorer(job.model), store, retained_bytes) for job in jobs)
        reads = (
            partial(runner.read_tile, index) for runner in runners for index in range(len(runner.job.tiles))
        )
        with closing(executor.map_reads(reads)) as states:
            for runner, state in states:
                for completed in runner.label_tile(state, executor.progress, shows_names):
                    executor.submit_write(partial(runner.write_tile, completed), completed.point_count)
                yield from executor.pop_results(wait=False)
        yield from executor.pop_results(wait=True)


@dataclass(eq=False)
class TileState:
    index: int  # in the job
    tile: JobTile
    source: PointSource | None = None  # None if the tile could not be read
    writer: TileWriter | None = None  # None for a context tile
    failure: TileResult | None = None
    unreadable: tuple[str, ...] = ()  # the sample digests of context tiles that could not be read
    point_count: int = 0
    seconds: float = 0.0

    def set_failure(self, error: Exception) -> None:
        self.failure = self.failure or create_failure(self.tile.source, self.tile.destination, error)


class JobRunner:
    """`read_tile` and `write_tile` may run in other threads. An error in `label_tile` fails the job."""

    def __init__(
        self, job: Job, scorer: PillarScorer, store: SpillStore, retained_bytes: dict[TileState, int]
    ) -> None:
        self.job, self._scorer, self._options = job, scorer, scorer.options
        self._retained_bytes = retained_bytes
        self._segmenter = Segmenter(scorer, self._options, store, [t.bounds for t in job.tiles if t.bounds])
        buffers = [compute_buffered_box(t.bounds, scorer.grid) for t in job.tiles if t.bounds and t.output]
        self._region = Box.union(buffers) if buffers else None
        self._pending: list[TileState] = []  # output tiles that are read, but not yet complete
        self._unreadable: list[JobTile] = []
        self._unassigned_seconds = 0.0  # labelling time not yet attributed to a tile
        self._last_update_time = 0.0  # of `_unassigned_seconds`
        self._error: Exception | None = None

    def read_tile(self, index: int, progress: Progress) -> tuple["JobRunner", TileState]:
        start_time, state = time.perf_counter(), TileState(index, self.job.tiles[index])
        try:
            if self._error is None:
                self._add_source(state, progress)
        except Exception as error:
            state.set_failure(error)
        state.seconds = time.perf_counter() - start_time
        return self, state

    def label_tile(self, state: TileState, progress: Progress, shows_names: bool) -> Iterator[TileState]:
        """Score the pillars that became ready with `state`. Yield the tiles ready for `write_tile`."""
        self._last_update_time = time.perf_counter()
        if state.tile.output:
            self._pending.append(state)
        if state.source is None:
            self._unreadable.append(state.tile)
        stage_name = self._pending[0].tile.source.name if self._pending and shows_names else "Labelling"
        try:
            if self._error is None:
                self._label_outliers(state, progress)
                with closing(self._segmenter.pop_completed(state.index, progress, stage_name)) as sources:
                    for source in sources:
                        # A tile that failed after it was read is no longer pending.
                        for completed in [each for each in self._pending if each.source is source]:
                            yield self._complete_tile(completed)
        except Exception as error:
            self._error = error
        for pending in list(self._pending):
            if self._error:
                pending.set_failure(self._error)
            if pending.failure:
                yield self._complete_tile(pending)
        self._accumulate_time()
        if state.index == len(self.job.tiles) - 1:
            self._segmenter.close()

    def write_tile(self, state: TileState, progress: Progress) -> TileResult:
        start_time, tile, labels = time.perf_counter(), state.tile, state.source and state.source.labels
        try:
            if state.failure:
                return state.failure
            assert state.writer and tile.output and labels
            spec = tile.output._replace(context=tile.output.context._replace(unreadable=state.unreadable))
            provenance = state.writer.write_labels(labels, spec, self.job.is_auto, progress)
        except Exception as error:
            return create_failure(tile.source, tile.destination, error)
        finally:
            if labels:
                labels.close()
            state.writer = None
            self._retained_bytes.pop(state, None)
        seconds = state.seconds + time.perf_counter() - start_time
        return TileResult.from_provenance(provenance, tile.source, tile.destination, "done", seconds=seconds)

    def _add_source(self, state: TileState, progress: Progress) -> None:
        tile, name = state.tile, str(state.tile.source)
        budget = self._options.compute_memory_budget(READER_MEMORY_FRACTION)
        available_bytes = budget - sum(self._retained_bytes.copy().values())
        scan = open_scan(tile.source, self._options.to_read_options(available_bytes if tile.output else 0))
        if compute_sample_digest(tile.source) != tile.sample_digest:
            raise ScanError(f"{name}: changed after the run began; run again once it is complete")
        chunks = read_input_chunks(scan, self._scorer)
        region = tile.bounds.intersect(self._region) if tile.bounds and self._region else None
        spec = SourceSpec(name, scan.estimated_points, None, state.index, int(tile.sample_digest, 16), region)
        if tile.output:
            try:
                state.writer = TileWriter(self._scorer, scan, tile.destination, progress)
            except LcpsegError as error:
                if len(self.job.tiles) == 1:
                    raise
                state.set_failure(error)  # it is still context for the other tiles
            if tile.output.checks_unit:
                chunks = UnitCheck(self._options).observe_scan(chunks, scan.estimated_points, name)
        if state.writer:
            chunks = state.writer.bounds_tracker.observe_chunks(chunks)
            spec = spec._replace(rules=state.writer.rules, samples_confidence=True)
        state.source = self._segmenter.add_source(chunks, spec, progress)
        state.point_count = state.source.point_counts.total()
        for warning in state.source.warnings:
            progress.say(warning)
        if tile.output:
            self._retained_bytes[state] = scan.kept_bytes

    def _label_outliers(self, state: TileState, progress: Progress) -> None:
        if state.source and (outliers := state.source.outliers) and outliers.point_counts:
            path, count = state.tile.source, outliers.point_counts.total()
            cause = f"{count:,} of its points lie outside its bounds"
            progress.say(f"{path}: {cause}, and are labelled without its neighbours")
            chunks = read_input_chunks(open_scan(path, self._options.to_read_options()), self._scorer)
            self._segmenter.label_outliers(outliers, chunks, SourceSpec(str(path), tile_index=state.index))

    def _complete_tile(self, state: TileState) -> TileState:
        """Remove `state` from the pending tiles, and set its labelling time and unreadable context."""
        self._accumulate_time()
        fraction = state.point_count / max(1, sum(each.point_count for each in self._pending))
        state.seconds += fraction * self._unassigned_seconds
        self._unassigned_seconds *= 1 - fraction
        if self._unreadable and state.tile.bounds and not state.failure:
            search = SortedBoxes([tile.bounds for tile in self._unreadable if tile.bounds])
            indices = search.find_intersecting(compute_buffered_box(state.tile.bounds, self._scorer.grid))
            state.unreadable = tuple(sorted(self._unreadable[index].sample_digest for index in indices))
        self._pending.remove(state)
        return state

    def _accumulate_time(self) -> None:
        previous, self._last_update_time = self._last_update_time, time.perf_counter()
        self._unassigned_seconds += self._last_update_time - previous
