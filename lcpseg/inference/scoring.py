"""Run the network on pillars: one per thread on the CPU, or in prefetched batches on a GPU."""

import copy
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lcpseg.errors import LcpsegError, SettingsError
from lcpseg.geometry.attributes import standardise
from lcpseg.geometry.pillars import GridIndex, PillarGrid
from lcpseg.geometry.pyramid import Cloud, Pyramid, build_pyramid, concatenate
from lcpseg.inference.decoding import ClassRules, LogitDecoder
from lcpseg.inference.tiling import GridCell, Tiling, compute_blend_weights
from lcpseg.nn.constants import Constants, cache_constants
from lcpseg.nn.devices import choose_device, send_to_device, to_tensors
from lcpseg.nn.model import Model
from lcpseg.nn.scoring import compute_summed_scores
from lcpseg.options import PILLAR_MEMORY_FRACTION, PredictOptions
from lcpseg.threads import limit_kernel_threads, prefetch_map

GPU_BATCH_POINTS = 1_000_000  # a larger pillar is a batch of its own
# Working memory of a pillar: per point, per point and class, and per channel of a voxel at the finest level.
POINT_BYTES, SCORE_BYTES, CHANNEL_BYTES, KPCONV_CHANNEL_BYTES = 70, 12, 20, 400

WeightedScores = tuple[np.ndarray, np.ndarray]  # (points, columns) scores, and each point's blend weight
ScoreStream = Generator[WeightedScores, None, None]


class PreparedPillar(NamedTuple):
    pyramid: Pyramid[np.ndarray]
    postprocess: Callable[[np.ndarray], WeightedScores]  # takes the network's scores


PrepareFunction = Callable[[GridIndex], PreparedPillar]


class PillarScorer:
    """`model` on its device. It keeps no state about a scan, so any number of Segmenters can share it."""

    def __init__(self, model: Model, options: PredictOptions, decoder: LogitDecoder | None = None) -> None:
        settings = model.settings
        if settings.task != "scene":
            raise SettingsError(f"{model.name or 'the model'}: is for single objects; use `lcpseg classify`")
        width = settings.pillar if options.pillar is None else options.pillar
        default_overlap = settings.overlap if width >= settings.pillar else min(settings.overlap, width / 2)
        overlap = default_overlap if options.overlap is None else options.overlap
        self.model, self.options, self.preprocessing = model, options, settings.preprocessing
        self.grid = PillarGrid(self.preprocessing.voxel, width, overlap)
        self.rules, self.decoder = ClassRules(model, options), decoder or LogitDecoder(settings, options)
        self.is_fusion = settings.architecture.network == "fusion"
        device = choose_device(options.device)
        arguments = model.network, options.votes, options.thread_count
        self._backend = CpuBackend(*arguments) if device.type == "cpu" else GpuBackend(*arguments, device)

    @cached_property
    def class_names(self) -> dict[int, str]:
        """By output code. If `options.map` merges classes, the target code keeps its own name."""
        classes, mapping = self.model.settings.written_classes, self.options.map
        names = {mapping[code]: name for code, name in reversed(classes.items()) if code in mapping}
        return names | {code: name for code, name in classes.items() if mapping.get(code, code) == code}

    def score_pillars(
        self, tiling: Tiling, pillars: list[GridIndex]
    ) -> Generator[tuple[GridIndex, WeightedScores], None, None]:
        """Score `pillars`. A fusion model uses its geometry branch where any source lacks colour."""
        groups: dict[PillarScorer, dict[GridIndex, list[GridCell]]] = {}
        for pillar in pillars:
            cells = tiling.pillars[pillar]
            lacks_colour = self.is_fusion and not all(s.has_colour for cell in cells for s in cell.sources)
            groups.setdefault(self._geometry_branch if lacks_colour else self, {})[pillar] = cells
        for scorer, group in groups.items():
            sizes = {pillar: sum(cell.scored_count for cell in cells) for pillar, cells in group.items()}
            prepare = partial(scorer._prepare_pillar, tiling)
            max_workers = self._count_concurrent_pillars(group)
            with closing(scorer._backend.score_pillars(sizes, prepare, max_workers)) as scores:
                yield from zip(sizes, scores, strict=True)

    @cached_property
    def _geometry_branch(self) -> "PillarScorer":
        return PillarScorer(self.model.get_branch(colour=False), self.options)

    def _count_concurrent_pillars(self, pillars: dict[GridIndex, list[GridCell]]) -> int:
        """Return how many of the largest `pillars` fit in memory together; at least 1."""
        settings = self.model.settings
        point_bytes = POINT_BYTES + SCORE_BYTES * (len(settings.classes) + self.preprocessing.attributes)
        channel_bytes = KPCONV_CHANNEL_BYTES if settings.architecture.uses_kpconv else CHANNEL_BYTES
        voxel_bytes = channel_bytes * settings.architecture.widths[0]
        sizes = [
            sum(cell.scored_count * point_bytes + cell.voxel_count * voxel_bytes for cell in cells)
            for cells in pillars.values()
        ]
        budget = self.options.compute_memory_budget(PILLAR_MEMORY_FRACTION)
        return max(1, int(np.searchsorted(np.cumsum(sorted(sizes, reverse=True)), budget)))

    def _prepare_pillar(self, tiling: Tiling, index: GridIndex) -> PreparedPillar:
        pillar = tiling.read_pillar(index)
        scalars, colours = np.hsplit(pillar.values, [self.preprocessing.scalar_count])
        attributes = standardise(scalars, colours, self.preprocessing)
        cloud = Cloud(pillar.points, pillar.echoes, attributes, pillar.floor_points)
        rng = np.random.default_rng([value % 2**32 for value in index])  # reruns draw the same samples
        weights = compute_blend_weights(pillar, self.grid)

        def postprocess(scores: np.ndarray) -> WeightedScores:
            if self.model.refiner:
                self.model.refiner.refine(scores, cloud.points, self.options.votes)
            return self.decoder.append_heights(scores, cloud.points), weights

        return PreparedPillar(build_pyramid(cloud, self.preprocessing, rng), postprocess)


class CpuBackend:
    def __init__(self, network: nn.Module, vote_count: int, thread_count: int) -> None:
        self._network, self._vote_count, self._thread_count = network, vote_count, thread_count
        self._constants: Constants = {}

    def score_pillars(
        self, sizes: dict[GridIndex, int], prepare: PrepareFunction, max_workers: int
    ) -> ScoreStream:
        """Score the pillars in `sizes` (point counts) in order, at most `max_workers` at a time."""
        # Threads that the pillars cannot keep busy are used inside the kernels.
        worker_count = min(self._thread_count, max_workers, round(sum(sizes.values()) / max(sizes.values())))

        def prepare_and_score(pillar: GridIndex) -> WeightedScores:
            with limit_kernel_threads(self._thread_count // worker_count):
                return self.score_pillar(prepare(pillar))

        return prefetch_map(prepare_and_score, sizes, worker_count)

    def score_pillar(self, pillar: PreparedPillar) -> WeightedScores:
        pyramid = pillar.pyramid.map(torch.from_numpy)
        with cache_constants(self._constants):
            scores = compute_summed_scores(self._network, pyramid, self._vote_count)
        return pillar.postprocess(scores.numpy())


class GpuBackend:
    def __init__(self, network: nn.Module, vote_count: int, thread_count: int, device: torch.device) -> None:
        self._host_network, self._vote_count, self._thread_count = network, vote_count, thread_count
        self._device, self._max_batch_points = device, GPU_BATCH_POINTS
        self._constants: Constants = {}
        with self._translate_errors():
            self._network = copy.deepcopy(network).to(device)

    def score_pillars(
        self, sizes: dict[GridIndex, int], prepare: PrepareFunction, max_workers: int
    ) -> ScoreStream:
        def load_batch(batch: list[GridIndex]) -> tuple[list[PreparedPillar], Pyramid[Tensor]]:
            with limit_kernel_threads(1):
                pillars = list(map(prepare, batch))
            return pillars, self._pin_batch(pillars)

        batches = prefetch_map(
            load_batch, self._split_batches(sizes), max(1, min(self._thread_count - 1, max_workers))
        )
        with self._translate_errors(), closing(batches):
            for pillars, pinned in batches:
                yield from self._score_batch(pillars, pinned)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """A GPU that torch lists may still be full, locked by another process, or too old for this build."""
        try:
            yield
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise LcpsegError(f"{self._device}: failed ({cause}); pass --device cpu") from error

    def _split_batches(self, sizes: dict[GridIndex, int]) -> Iterator[list[GridIndex]]:
        batch: list[GridIndex] = []
        point_count = 0
        for pillar, size in sizes.items():
            if batch and point_count + size > self._max_batch_points:
                yield batch
                batch, point_count = [], 0
            batch.append(pillar)
            point_count += size
        yield batch

    def _pin_batch(self, pillars: list[PreparedPillar]) -> Pyramid[Tensor]:
        return to_tensors(concatenate([pillar.pyramid for pillar in pillars]), self._device)

    def _score_batch(self, pillars: list[PreparedPillar], pinned: Pyramid[Tensor]) -> list[WeightedScores]:
        """When out of memory, halve this batch and later ones. A single oversized pillar runs on the CPU."""
        end_offsets = np.cumsum([len(pillar.pyramid.point_features) for pillar in pillars])
        try:
            scores = np.split(self._run_network(pinned), end_offsets[:-1])
            return [pillar.postprocess(each) for pillar, each in zip(pillars, scores, strict=True)]
        except torch.OutOfMemoryError:
            pass  # retry outside this block, after the exception has released the failed pass's tensors
        self._max_batch_points = min(self._max_batch_points, int(end_offsets[-1]) // 2)
        if len(pillars) == 1:
            with limit_kernel_threads(self._thread_count):
                return [self._cpu_backend.score_pillar(pillars[0])]
        halves = pillars[: len(pillars) // 2], pillars[len(pillars) // 2 :]
        return [each for half in halves for each in self._score_batch(half, self._pin_batch(half))]

    def _run_network(self, pinned: Pyramid[Tensor]) -> np.ndarray:
        with cache_constants(self._constants):
            scores = compute_summed_scores(
                self._network, send_to_device(pinned, self._device), self._vote_count
            )
        return torch.empty(scores.shape, dtype=scores.dtype, pin_memory=scores.is_cuda).copy_(scores).numpy()

    @cached_property
    def _cpu_backend(self) -> CpuBackend:
        return CpuBackend(self._host_network, self._vote_count, self._thread_count)
