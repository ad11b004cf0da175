"""A training step with the fused kernels, against the same step in plain torch."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from harness import measure_seconds, print_table, print_targets

from lcpseg.cli.process import configure_process
from lcpseg.nn.devices import use_one_torch_thread
from lcpseg.nn.model import Model
from lcpseg.nn.ops import plain_torch
from lcpseg.progress import SILENT
from lcpseg.threads import count_available_cores, limit_kernel_threads
from lcpseg.training import loop
from lcpseg.training.batches import MIN_CROP_COST, BatchSampler
from lcpseg.training.cluster import ProcessGroup
from lcpseg.training.dataset import prepare_dataset
from lcpseg.training.optimisation import Trainer, compute_rate_factor
from lcpseg.training.recipe import load_recipe
from lcpseg.training.scenes import SceneTask

RECIPE = Path(__file__).parents[2] / "models" / "airborne.toml"
SCANS = ("nl_delft/centre_2.laz", "fr_yvelines/estate.laz", "fr_sparse_0292_6833/town.laz")
MODES = {  # the kernels, and whether products are in bfloat16
    "fused kernels": (nullcontext, False),
    "plain torch, float32": (plain_torch, False),
    "plain torch, bfloat16": (plain_torch, True),
}
TARGET_SPEEDUP = 2.5


def run_step(trainer, pool, batches, kernels, bfloat16):
    """As in training, each core computes the gradient of its own batch, and their mean is applied."""

    def compute_gradients(batch):
        with limit_kernel_threads(1), torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return trainer.compute_gradients(batch)[1]

    with kernels():
        if not trainer.update(list(pool.map(compute_gradients, batches)), compute_rate_factor(0)):
            raise FloatingPointError("the gradient is not finite, so the update was skipped")


def run_benchmark(context):
    with configure_process(None, SILENT):  # the command line's allocator, for every mode alike
        core_count, recipe = count_available_cores(), load_recipe(RECIPE)
    scans = [context.prepare_scan(f"airborne/train/{name}") for name in SCANS]
    dataset = prepare_dataset(
        scans, None, recipe, None, context.temporary_directory / "training-cache", SILENT
    )
    sampler = BatchSampler(dataset.training, dataset.label_map, dataset.settings, recipe)
    cost, rng = MIN_CROP_COST if context.quick else loop.CPU_COST, np.random.default_rng(0)
    torch.manual_seed(0)
    network, process_group = (
        Model.build_untrained(dataset.settings).network,
        ProcessGroup(torch.device("cpu"), core_count),
    )
    trainer = Trainer(
        network,
        network,
        SceneTask(dataset, recipe).build_loss(process_group.device),
        SceneTask.optimiser_config,
        process_group,
    )

    def draw_batches():
        batches_by_step.append([sampler.draw(cost, rng) for _ in range(core_count)])

    batches_by_step = []  # the first step only warms up
    with use_one_torch_thread(), limit_kernel_threads(1), ThreadPoolExecutor(core_count) as pool:
        draw_seconds = [measure_seconds(draw_batches) for _ in range(1 + context.repeats)]
        trainer.calibrate(batches_by_step[0])
        rounds = [
            [measure_seconds(run_step, trainer, pool, batches, *mode) for mode in MODES.values()]
            for batches in batches_by_step
        ]

    voxel_count = (
        statistics.fmean(
            len(batch.pyramid.voxel_features) for batches in batches_by_step[1:] for batch in batches
        )
        * core_count
    )
    fused, *plain = seconds = np.mean(rounds[1:], axis=0)
    times = dict(zip(MODES, seconds, strict=True)) | {
        "drawing its batches, on one core": np.mean(draw_seconds[1:])
    }
    print_table(
        f"Forward, backward and update on the same batches: the mean of {context.repeats} steps, "
        f"each of {core_count} batches and {voxel_count:,.0f} finest voxels in all.",
        {"Step": "", "Seconds": ".3f", "Voxels/s": ",.0f"},
        [(name, step_seconds, voxel_count / step_seconds) for name, step_seconds in times.items()],
    )
    speedup = min(plain) / fused
    print_targets(
        (
            "Fused, over the faster plain torch",
            f"{speedup:.2f}",
            f"at least {TARGET_SPEEDUP}",
            speedup >= TARGET_SPEEDUP,
        )
    )
