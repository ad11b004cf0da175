"""Split a group into skipped, failed and pending tiles, and plan jobs. Nothing is written or printed."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from lcpseg.errors import LcpsegError, ScanError
from lcpseg.inference.choice import AUTO, Choice
from lcpseg.inference.segmenter import Segmenter, SourceSpec
from lcpseg.io.provenance import Provenance
from lcpseg.progress import SILENT
from lcpseg.survey.jobs import Job, JobTile, OutputSpec, PartitionLimits, TilePartitioner
from lcpseg.survey.models import GroupSampler, ScorerCache, read_input_chunks
from lcpseg.survey.status import TileResult, create_failure
from lcpseg.survey.tiles import Tile


@dataclass(frozen=True)
class SurveyOptions:
    """See `label_survey`. Without `resume`, an existing output is an error even if it matches."""

    overwrite: bool = False
    refresh_stale: bool = False
    borrow: bool = True
    dry_run: bool = False
    scheduler: str | None = None
    resume: bool = True


class GroupPlanner:
    """Plans the jobs for `tiles`, which are one group. `model` is a key in `scorers`, or AUTO."""

    def __init__(
        self, tiles: list[Tile], model: str | Path, scorers: ScorerCache, options: SurveyOptions
    ) -> None:
        self.tiles, self._model, self._scorers, self._options = tiles, model, scorers, options
        self._sampler = GroupSampler(tiles, scorers.options)
        # Results of reading points, each computed at most once, and never in a rerun of finished work.
        self._choice: Choice | LcpsegError | None = None
        self._is_readable: dict[str, bool] = {}  # by sample digest
        self._partitioners: dict[str | Path, TilePartitioner] = {}

    def split_tiles(self) -> tuple[list[TileResult], list[Tile]]:
        """Return the results of the skipped and the unwritable tiles, and the tiles to label."""
        results, pending = [], [tile for tile in self.tiles if not tile.provenance and not tile.output_error]
        # The model is selected again only on evidence of a change. Two models in one group are such
        # evidence: an earlier run selected a new one, and left the finished tiles unchanged.
        has_changed = (
            bool(pending) or len({tile.provenance.model for tile in self.tiles if tile.provenance}) > 1
        )
        for tile in self.tiles:
            if tile.output_error:
                results.append(self.create_failure(tile, tile.output_error))
            elif tile.provenance:
                try:
                    result = self._create_skipped_result(tile, tile.provenance, has_changed)
                except LcpsegError as error:
                    result = self.create_failure(tile, error)
                if result.stale and self._options.refresh_stale:
                    pending.append(tile)
                else:
                    results.append(result)
        return results, pending

    def plan_jobs(self, pending: list[Tile], limits: PartitionLimits) -> Iterator[Job]:
        """Yield the jobs that label `pending`. Raise LcpsegError for a cause that applies to all of them."""
        is_single = len(self.tiles) == 1
        if not is_single:
            self._sampler.validate_unit()
        model = self.resolve_model()
        partitioner, sha256 = self._get_partitioner(model), self._scorers.get_scorer(model).model.sha256
        for block in partitioner.split_blocks(pending, limits):
            outputs, tiles, job_tiles = set(block), partitioner.list_required_tiles(block), []
            for tile in tiles:
                overwrite, spec = self._options.overwrite or tile.provenance is not None, None
                if tile in outputs:
                    checks_unit = is_single and not tile.units_stated
                    spec = OutputSpec(overwrite, partitioner.get_context(tile), checks_unit)
                bounds = tile.padded_bounds if len(tiles) > 1 else None
                job_tiles.append(JobTile(tile.source, tile.destination, tile.sample_digest, bounds, spec))
            yield Job(model, sha256, self._model == AUTO, tuple(job_tiles))

    def resolve_model(self) -> str | Path:
        """Return the model's key. For AUTO, the first call samples points, and its error is cached too."""
        if self._model == AUTO and self._choice is None:
            try:
                self._choice = self._sampler.choose_model()
            except LcpsegError as error:
                self._choice = error
        if isinstance(self._choice, LcpsegError):
            raise self._choice
        return self._choice.model if self._choice else self._model

    def describe_choice(self) -> str | None:
        """Return the message about the model that `resolve_model` selected, if it selected one."""
        if not isinstance(self._choice, Choice):
            return None
        count = len(self.tiles) - 1
        others = f" and {count:,} adjoining {'tiles' if count > 1 else 'tile'}" if count else ""
        return f"{self.tiles[0].source}{others}: using {Path(self._choice.model).stem}: {self._choice.reason}"

    def create_failure(self, tile: Tile, error: Exception) -> TileResult:
        """Return the result of `tile` for an `error`, which may concern another tile of the group."""
        if isinstance(error, ScanError) and not str(error).startswith(str(tile.source)):
            error = ScanError(f"{tile.source}: is in the same survey as {error}")
        return create_failure(tile.source, tile.destination, error)

    def _create_skipped_result(self, tile: Tile, provenance: Provenance, has_changed: bool) -> TileResult:
        was_selected = (
            self._model == AUTO and provenance.is_auto and provenance.model in self._scorers.shipped_names
        )
        model = provenance.model if was_selected else self.resolve_model()
        if (
            not provenance.model_sha256
            or provenance.model_sha256 != self._scorers.get_scorer(model).model.sha256
        ):
            raise tile.create_mismatch_error("made with another model")
        context_changed = provenance.context[:2] != self._get_partitioner(model).get_context(tile)[:2]
        is_stale = context_changed or any(
            self._is_repaired(each, model) for each in provenance.context.unreadable
        )
        if has_changed and not is_stale:
            with suppress(LcpsegError):
                is_stale = self.resolve_model() != model
        return TileResult.from_provenance(
            provenance, tile.source, tile.destination, "skipped", stale=is_stale
        )

    def _get_partitioner(self, model: str | Path) -> TilePartitioner:
        if model not in self._partitioners:
            self._partitioners[model] = TilePartitioner(self.tiles, self._scorers.get_scorer(model).grid)
        return self._partitioners[model]

    def _is_repaired(self, digest: str, model: str | Path) -> bool:
        """Return whether a tile with sample `digest` is now readable; a repair may not change `digest`."""
        if digest not in self._is_readable:
            self._is_readable[digest] = False
            scorer, options = self._scorers.get_scorer(model), self._scorers.options
            for tile in (tile for tile in self.tiles if tile.sample_digest == digest):
                with suppress(LcpsegError), closing(Segmenter(scorer, options)) as segmenter:
                    segmenter.add_source(
                        read_input_chunks(tile.open_scan(options), scorer), SourceSpec(""), SILENT
                    )
                    self._is_readable[digest] = True
        return self._is_readable[digest]
