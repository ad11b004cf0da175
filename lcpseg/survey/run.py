"""A whole run: inspect the inputs, group them, plan jobs and run those."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from lcpseg.errors import LcpsegError, SettingsError
from lcpseg.files import clear_partial_outputs
from lcpseg.inference.choice import AUTO
from lcpseg.inference.scoring import PillarScorer
from lcpseg.io import open_scan
from lcpseg.io.discovery import PathPair
from lcpseg.io.provenance import is_labelled_output
from lcpseg.nn.devices import choose_device
from lcpseg.nn.model import Model
from lcpseg.options import PredictOptions
from lcpseg.progress import SILENT, Progress, format_first_and_count
from lcpseg.survey.cluster import DaskCluster
from lcpseg.survey.executors import create_executor
from lcpseg.survey.groups import group_tiles
from lcpseg.survey.jobs import Job, PartitionLimits
from lcpseg.survey.models import IN_MEMORY_KEY, ScorerCache
from lcpseg.survey.output import plan_output
from lcpseg.survey.planning import GroupPlanner, SurveyOptions
from lcpseg.survey.runner import run_jobs
from lcpseg.survey.status import TileResult, create_failure
from lcpseg.survey.tiles import Tile
from lcpseg.threads import prefetch_map

MAX_DRY_RUN_SELECTIONS = 10  # groups; each model selection reads points
MAX_MEASURING_THREADS = 4
MIN_THREADED_POINTS = 20_000  # per tile on average; with smaller tiles, threads contend for the GIL

PendingTiles = dict[GroupPlanner, list[Tile]]


class SurveyRun:
    def __init__(
        self,
        model: Model | str | Path,
        options: PredictOptions,
        survey_options: SurveyOptions,
        progress: Progress,
    ) -> None:
        """Raise LcpsegError if no scan could be labelled with `model` and `options`."""
        if survey_options.scheduler and isinstance(model, Model):
            raise SettingsError("workers load the model themselves; give its name or its file")
        self._options, self._survey_options, self._progress = options, survey_options, progress
        self._read_options = options.to_read_options()
        local_options = replace(options, device="cpu") if survey_options.scheduler else options
        choose_device(local_options.device)
        self.scorers = ScorerCache(local_options, model if isinstance(model, Model) else None)
        self._model = IN_MEMORY_KEY if isinstance(model, Model) else model
        self.scorers.validate_options(self._model)
        self.tiles: dict[Path, Tile] = {}  # the readable inputs, by path

    def label_pairs(self, pairs: Sequence[PathPair]) -> Generator[TileResult, None, None]:
        """Yield a result for each of `pairs`, except for earlier outputs, in order of completion."""
        survey_options, is_batch = self._survey_options, len(pairs) > 1
        progress = self._progress if is_batch else SILENT
        with ExitStack() as stack:
            cluster = None
            if survey_options.scheduler and not survey_options.dry_run:
                cluster = stack.enter_context(
                    closing(DaskCluster(survey_options.scheduler, self._options, self._progress))
                )
            failures = self._inspect_inputs(pairs, progress)
            tiles = list(self.tiles.values())
            groups = [[tile] for tile in tiles]
            if is_batch and survey_options.borrow:
                measure_bounds = partial(self._measure_bounds, failures=failures, progress=progress)
                groups = group_tiles(tiles, measure_bounds, self._options)
            yield from failures
            pending: PendingTiles = {}
            for group in (group for group in groups if group[0].source in self.tiles):
                planner = GroupPlanner(group, self._model, self.scorers, survey_options)
                results, pending_tiles = planner.split_tiles()
                for result in results:
                    if result.status == "skipped" and not survey_options.dry_run:
                        clear_partial_outputs(result.output)  # a process may have died just after the rename
                    yield result
                if pending_tiles:
                    pending[planner] = pending_tiles
            if survey_options.dry_run:
                yield from self._preview_groups(pending)
            elif pending:
                yield from self._label_groups(pending, cluster, is_batch)

    def _inspect_inputs(self, pairs: Sequence[PathPair], progress: Progress) -> list[TileResult]:
        """Fill `self.tiles` from `pairs`. Return the failures."""
        failures, inputs, earlier_outputs = [], dict[Path, Tile](), dict[Path, Tile]()
        with progress.stage("Planning", len(pairs), "scans") as advance:
            for source, destination, is_discovered in pairs:
                try:
                    tile = Tile.from_scan(scan := open_scan(source, self._read_options), destination)
                    if len(pairs) > 1:
                        tile.read_header(scan)
                    tile.inspect_output(
                        self._options, self._survey_options.overwrite, self._survey_options.resume
                    )
                    is_earlier_output = is_discovered and is_labelled_output(scan)
                    (earlier_outputs if is_earlier_output else inputs)[tile.source] = tile
                except Exception as error:
                    failures.append(create_failure(source, destination, error))
                advance(1)
        if inputs and earlier_outputs:
            cause = "left out as lcpseg's own output; to label such a file again, name it"
            self._progress.say(f"{format_first_and_count(list(earlier_outputs))}: {cause}")
        self.tiles = inputs or earlier_outputs
        return failures

    def _measure_bounds(self, tiles: list[Tile], failures: list[TileResult], progress: Progress) -> None:
        """Measure `tiles`. Remove each unreadable one from the run, and append its result to `failures`."""

        def measure_tile(tile: Tile) -> TileResult | None:
            try:
                tile.measure_bounds(self._options)
                return None
            except Exception as error:
                tile.box = None
                return create_failure(tile.source, tile.destination, error)

        point_count = sum(tile.point_count for tile in tiles)
        worker_count = min(self._options.thread_count, MAX_MEASURING_THREADS)
        is_threaded = point_count > MIN_THREADED_POINTS * len(tiles)
        with progress.stage("Measuring", point_count) as advance:
            results = (
                prefetch_map(measure_tile, tiles, worker_count) if is_threaded else map(measure_tile, tiles)
            )
            for tile, failure in zip(tiles, results, strict=True):
                if failure:
                    del self.tiles[tile.source]
                    failures.append(failure)
                advance(tile.point_count)

    def _preview_groups(self, pending: PendingTiles) -> Iterator[TileResult]:
        resolves_model = self._model != AUTO or len(pending) <= MAX_DRY_RUN_SELECTIONS
        for planner, tiles in pending.items():
            try:
                scorer = self.scorers.get_scorer(planner.resolve_model()) if resolves_model else None
            except LcpsegError as error:
                yield from (planner.create_failure(tile, error) for tile in tiles)
                continue
            if scorer and (message := planner.describe_choice()):
                self._progress.say(message)
            yield from (self._preview_tile(tile, scorer) for tile in tiles)

    def _preview_tile(self, tile: Tile, scorer: PillarScorer | None) -> TileResult:
        try:
            if scorer:
                plan_output(scorer, tile.open_scan(self._options), tile.destination)
        except Exception as error:
            return create_failure(tile.source, tile.destination, error)
        model = scorer.model.name if scorer else AUTO
        return TileResult(
            input=tile.source, output=tile.destination, status="planned", points=tile.point_count, model=model
        )

    def _label_groups(
        self, pending: PendingTiles, cluster: DaskCluster | None, is_batch: bool
    ) -> Iterator[TileResult]:
        weights = {tile.source: tile.point_count + 1 for tiles in pending.values() for tile in tiles}
        limits = cluster.compute_limits(sum(weights.values())) if cluster else PartitionLimits()
        failures: deque[TileResult] = deque()  # of groups that could not be planned
        choice_messages: dict[Path, str] = {}  # for groups of one tile, shown with its result

        def plan_jobs() -> Iterator[Job]:
            """Lazy, so that the first outputs do not wait for every group's model selection."""
            for planner, tiles in pending.items():
                try:
                    jobs = list(planner.plan_jobs(tiles, limits))
                except Exception as error:
                    failures.extend(planner.create_failure(tile, error) for tile in tiles)
                    continue
                if (message := planner.describe_choice()) and len(planner.tiles) > 1:
                    self._progress.say(message)
                elif message:
                    choice_messages[tiles[0].source] = message
                yield from jobs

        if cluster:
            results = cluster.run_jobs(plan_jobs())
        else:
            executor = create_executor(self._progress, self._options.thread_count if is_batch else 1)
            results = run_jobs(plan_jobs(), self.scorers, executor, shows_names=is_batch)
        progress = self._progress if is_batch else SILENT
        with progress.stage("Survey", sum(weights.values())) as advance, closing(results):
            for result in _interleave(results, failures):
                if (message := choice_messages.pop(result.input, None)) and not result.error:
                    self._progress.say(message)
                advance(weights[result.input])
                yield result


def _interleave(results: Iterator[TileResult], queue: deque[TileResult]) -> Iterator[TileResult]:
    """Yield `results`, and whatever is added to `queue` while they are computed."""
    for result in results:
        queue.append(result)
        while queue:
            yield queue.popleft()
    yield from queue
