"""Optimise each stage within its time budget, and keep the weights that score best."""

import itertools
import statistics
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from time import monotonic

import numpy as np
import torch
from torch import Tensor

from lcpseg.errors import TrainingError
from lcpseg.nn.lcp import LCP
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.nn.ops import are_fused_kernels_enabled
from lcpseg.nn.triton_check import find_triton_error
from lcpseg.options import PredictOptions
from lcpseg.progress import AdvanceCallback, Progress
from lcpseg.threads import limit_kernel_threads, prefetch_map
from lcpseg.training.buffers import TensorBatch
from lcpseg.training.checkpoint import Checkpoint, RunState
from lcpseg.training.cluster import ProcessGroup
from lcpseg.training.loader import load_batches
from lcpseg.training.metrics_log import MetricsLogger
from lcpseg.training.optimisation import Trainer, compute_rate_factor
from lcpseg.training.readback import ResultQueue, StepResult
from lcpseg.training.recipe import Recipe
from lcpseg.training.task import DrawFunction, TrainingBatch, TrainingStage, TrainingTask, plan_stages

# The cost of one batch (see `batches.LEVEL_COST`). KPConv has no fused kernel, so its batches are smaller.
CPU_COST, KPCONV_CPU_COST = 100_000, 40_000
GPU_COST, KPCONV_GPU_COST = 600_000, 240_000
CALIBRATION_BATCHES, CALIBRATION_COST = 20, 40_000
FINE_TUNING_RATE = 0.004
LOG_ENTRY_COUNT, REPORT_COUNT = 50, 10  # per run
MIN_REPORT_INTERVAL_RATIO = 5  # the minimum interval between reports, over the duration of one
CHECKPOINT_SECONDS = 20
GPU_PENDING_STEPS = 2  # how far the host may run ahead of the GPU
# Consecutive non-finite gradients that end a run on a GPU. Fewer are skipped with a warning.
GPU_NON_FINITE_LIMIT = 5


def draw_batch(sampler: DrawFunction, cost: int, seed: Sequence[int], batch_index: int) -> TrainingBatch:
    """Draw a batch that depends only on `seed` and `batch_index`, in any thread or process."""
    with limit_kernel_threads(1):
        return sampler(cost, np.random.default_rng([*seed, batch_index]))


@dataclass
class TrainingRun:
    """On the CPU each core takes the gradient of its own batch, and a step applies their mean."""

    model: Model
    start_settings: ModelSettings | None  # of the model that is being fine-tuned
    task: TrainingTask
    recipe: Recipe
    budget_seconds: float
    cluster: ProcessGroup
    checkpoint: Checkpoint
    logger: MetricsLogger
    progress: Progress
    state: RunState = field(default_factory=RunState)
    _results: ResultQueue = field(default_factory=ResultQueue, init=False)
    _non_finite_count: int = field(default=0, init=False)  # consecutive steps

    @property
    def on_gpu(self) -> bool:
        return self.cluster.device.type != "cpu"

    def execute(self) -> None:
        self.logger.reports_throughput = self.on_gpu
        is_resumed = self.checkpoint.path.exists()
        if self.cluster.broadcast_scalar(is_resumed) != is_resumed:
            raise TrainingError(
                f"{self.checkpoint.path}: only some machines see it; put --output on shared storage"
            )
        if is_resumed:
            self.state = self.checkpoint.restore(self.model.network)
            self.progress.say(
                f"Resuming from {self.checkpoint.path}, {self.state.position.fraction_done:.0%} done"
            )
        if self.on_gpu and are_fused_kernels_enabled() and not self.model.settings.architecture.uses_kpconv:
            self._report_kernels()
        position, stages = self.state.position, plan_stages(self.model, self.start_settings)
        start_fractions = [0.0, *(stage.end_fraction for stage in stages)]
        with self.progress.stage("Training", 1.0, "share") as advance:
            advance(position.fraction_done)
            for index in range(position.stage_index, len(stages)):
                position.stage_index, stage = index, stages[index]
                if len(stages) > 1 or stage.model.needs_colour:
                    for line in self.task.describe_stage(stage, f"Stage {index + 1} of {len(stages)}"):
                        self.progress.say(line)
                self._train_stage(stage, start_fractions[index], is_resumed, advance)
                is_resumed = False

    def _report_kernels(self) -> None:
        device = next(self.model.network.parameters()).device
        error = find_triton_error(LCP, device, torch.float32, True)
        self.progress.say(
            f"LCP layers: plain torch; Triton is unusable ({error})" if error else "LCP layers: Triton"
        )

    def _train_stage(
        self, stage: TrainingStage, start_fraction: float, is_resumed: bool, advance: AdvanceCallback
    ) -> None:
        position, sampler = self.state.position, self.task.build_sampler(stage)
        loss = self.task.build_loss(self.cluster.device)
        learning_rate = self.recipe.learning_rate or (
            FINE_TUNING_RATE if self.start_settings else self.task.optimiser_config.learning_rate
        )
        config = self.task.optimiser_config._replace(learning_rate=learning_rate)
        trainer = Trainer(stage.model.network, stage.trained_module, loss, config, self.cluster)
        if is_resumed:
            trainer.restore(self.state.optimiser_state)
        else:
            stage.prepare()
            if stage.is_untrained:
                rng = np.random.default_rng(self.recipe.seed)
                trainer.calibrate(sampler(CALIBRATION_COST, rng) for _ in range(CALIBRATION_BATCHES))
            self.cluster.broadcast_weights(self.model.network)
            position.best_score, self.state.best_weights = None, {}
            self._save_checkpoint(trainer)

        logged_fraction = saved_fraction = position.fraction_done
        next_report_fraction = position.fraction_done + 1 / REPORT_COUNT
        save_interval = min(CHECKPOINT_SECONDS / self.budget_seconds, 1 / REPORT_COUNT)
        with closing(self._run_steps(trainer, sampler, stage, start_fraction)) as steps:
            for step_fraction in steps:
                advance(step_fraction)
                fraction_done = position.fraction_done
                should_report = fraction_done >= min(next_report_fraction, stage.end_fraction)
                should_log = fraction_done - logged_fraction >= 1 / LOG_ENTRY_COUNT
                should_save = fraction_done - saved_fraction >= save_interval
                if not (self.cluster.is_rank_zero and (should_report or should_log or should_save)):
                    continue
                self._record_results(pending_count=0)
                if should_report:
                    with trainer.use_averaged_weights():
                        duration = self._report_validation(stage) / self.budget_seconds
                    report_interval = max(1 / REPORT_COUNT, MIN_REPORT_INTERVAL_RATIO * duration)
                    logged_fraction, next_report_fraction = fraction_done, fraction_done + report_interval
                elif should_log:
                    self.logger.add_entry(position, stage.name, None)
                    logged_fraction = fraction_done
                if should_save:
                    self._save_checkpoint(trainer)
                    saved_fraction = fraction_done
        if self.state.best_weights:
            stage.trained_module.load_state_dict(self.state.best_weights)
            self.progress.say(f"Kept the weights with the best validation mIoU, {position.best_score:.1f}")

    def _open_batch_stream(
        self, sampler: DrawFunction, stage: TrainingStage, first_index: int
    ) -> Generator[TrainingBatch | TensorBatch, None, None]:
        """Threads draw fast enough for a CPU. A GPU needs processes, since the sampler holds the GIL."""
        cluster = self.cluster
        lcp_cost, kpconv_cost = (GPU_COST, KPCONV_GPU_COST) if self.on_gpu else (CPU_COST, KPCONV_CPU_COST)
        cost = kpconv_cost if stage.model.settings.architecture.uses_kpconv else lcp_cost
        draw = partial(draw_batch, sampler, cost, (self.recipe.seed, cluster.rank))
        if self.on_gpu:
            # An echoed batch is rotated, which would invalidate an object's features.
            echoes_batches = stage.model.settings.task == "scene"
            return load_batches(draw, first_index, max(1, cluster.cores - 1), cluster.device, echoes_batches)
        return prefetch_map(draw, itertools.count(first_index), max(1, cluster.cores // 2))

    def _run_steps(
        self, trainer: Trainer, sampler: DrawFunction, stage: TrainingStage, start_fraction: float
    ) -> Generator[float, None, None]:
        """Run `stage` to its end, yielding each step's fraction of the run. Only steps are timed."""
        position, cluster = self.state.position, self.cluster
        shard_count = cluster.cores if not self.on_gpu and cluster.size == 1 else 1

        def compute_shard_gradients(
            batch: TrainingBatch | TensorBatch, cores: int
        ) -> tuple[Tensor, Sequence[Tensor]]:
            with limit_kernel_threads(cores):
                return trainer.compute_gradients(batch)

        stream = self._open_batch_stream(sampler, stage, position.step_count * shard_count + 1)
        first_step = position.step_count  # not timed, since it may have to compile the kernels
        with closing(stream), ThreadPoolExecutor(shard_count) as pool:
            while position.fraction_done < stage.end_fraction:
                start_time, wait_start = time.perf_counter(), monotonic()
                batches = list(itertools.islice(stream, shard_count))
                wait_seconds = monotonic() - wait_start
                results = (pool.map if shard_count > 1 else map)(
                    partial(compute_shard_gradients, cores=cluster.cores // shard_count), batches
                )
                losses, gradients = zip(*results, strict=True)
                stage_done = (position.fraction_done - start_fraction) / (stage.end_fraction - start_fraction)
                is_finite = trainer.update(gradients, compute_rate_factor(stage_done))
                self._results.add_result(
                    position.step_count, is_finite, losses, [batch.scans for batch in batches]
                )
                self._record_results(GPU_PENDING_STEPS if self.on_gpu else 0)
                elapsed = cluster.broadcast_scalar(
                    time.perf_counter() - start_time if position.step_count > first_step else 0.0
                )
                voxel_count = cluster.size * sum(len(batch.pyramid.voxel_features) for batch in batches)
                if position.step_count > first_step:
                    self.logger.add_timing(voxel_count, elapsed, wait_seconds)
                position.step_count += 1
                position.seconds += elapsed
                position.fraction_done += elapsed / self.budget_seconds
                position.voxel_count += voxel_count
                yield elapsed / self.budget_seconds

    def _record_results(self, pending_count: int) -> None:
        for result in self._results.pop_results(pending_count):
            self._non_finite_count = 0 if result.is_finite else self._non_finite_count + 1
            if result.is_finite:
                self.logger.add_loss(statistics.fmean(result.losses))
            else:
                self._handle_non_finite_step(result)

    def _handle_non_finite_step(self, result: StepResult) -> None:
        worst_batch_paths = result.scans[int(np.argmax(result.losses))]  # NaN counts as the largest
        scans = ", ".join(map(str, dict.fromkeys(worst_batch_paths)))
        if self.on_gpu and self._non_finite_count < GPU_NON_FINITE_LIMIT:
            self.progress.say(f"Skipped the non-finite gradient of step {result.step}, on crops of {scans}")
            return
        self.checkpoint.path.unlink(missing_ok=True)  # it would fail again, and reject a new recipe
        raise TrainingError(
            f"{scans}: the loss became NaN or infinite on crops of these "
            f"at step {result.step}; check them, or set a lower learning_rate in a recipe"
        )

    def _report_validation(self, stage: TrainingStage) -> float:
        """Score `stage`, log the scores and keep the best weights. Return the elapsed seconds."""
        start_time, position = time.perf_counter(), self.state.position
        options = PredictOptions(device=str(self.cluster.device), threads=self.cluster.cores)
        scores = self.task.score_stage(stage, options)
        self.logger.add_entry(position, stage.name, scores)
        if (
            self.task.keeps_best
            and scores
            and statistics.fmean(scores.values()) >= (position.best_score or 0.0)
        ):
            position.best_score = statistics.fmean(scores.values())
            self.state.best_weights = {
                name: tensor.clone() for name, tensor in stage.trained_module.state_dict().items()
            }
        return time.perf_counter() - start_time

    def _save_checkpoint(self, trainer: Trainer) -> None:
        if self.cluster.is_rank_zero:
            self.state.optimiser_state = trainer.get_state()
            self.checkpoint.save(self.model.network, self.state)
