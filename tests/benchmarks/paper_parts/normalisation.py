"""Table 3: neighbourhoods scaled to the unit ball, against the learned radius and distance weights."""

import itertools
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np
from harness import call_in_subprocess, print_table
from paper_parts.street_scores import (
    COLUMNS,
    compute_site_scores,
    prepare_scans,
    read_last_metrics,
    replace_nans,
)
from paper_parts.unit_ball import use_unit_ball

import lcpseg
from lcpseg.cli.process import configure_process
from lcpseg.progress import SILENT
from lcpseg.training import loop

NORMALISATIONS = {  # the context manager, and the paper's class mIoU
    "unit ball": (use_unit_ball, 84.6),
    "learned": (nullcontext, 84.8),
}


def train_and_score(normalisation, seed, training, validation, context):
    with configure_process(1, SILENT):  # the command line's allocator
        pass
    recipe = lcpseg.Recipe(colour="none", holdout=0, seed=seed)
    model = context.temporary_directory / f"{normalisation}-{seed}.safetensors"
    # The baseline is slower only in this implementation, so the clock counts steps: a second for each but
    # the first, which is not timed. The run ends within the last.
    clock, minutes = SimpleNamespace(perf_counter=itertools.count().__next__), (context.steps - 1.5) / 60
    with NORMALISATIONS[normalisation][0]():
        with mock.patch.object(loop, "time", clock):
            lcpseg.train(
                training,
                model,
                recipe=recipe,
                minutes=minutes,
                device=context.device,
                threads=1,
                overwrite=True,
            )
        if (steps := read_last_metrics(model)["step"]) != context.steps:
            raise RuntimeError(f"training took {steps} steps, not {context.steps}: it reads another clock")
        return compute_site_scores(validation, model)


def run_benchmark(context):
    directories = prepare_scans(context, "train"), prepare_scans(context, "val")
    cases = list(itertools.product(NORMALISATIONS, range(context.seeds)))
    results = context.map_cases(
        lambda case: call_in_subprocess(train_and_score, *case, *directories, context), cases
    )
    runs, sites, rows = dict(zip(cases, results, strict=True)), list(results[0])[:-1], []
    for normalisation, (_, paper_miou) in NORMALISATIONS.items():
        seed_runs = [runs[normalisation, seed] for seed in range(context.seeds)]
        scores = np.array([[*(run[site][-1] for site in sites), *run["mean"]] for run in seed_runs])
        rows += [(normalisation, seed, *replace_nans(row), None) for seed, row in enumerate(scores)]
        rows.append((normalisation, "mean", *replace_nans(scores.mean(axis=0)), paper_miou))
    print_table(
        f"The default network after {context.steps} steps on street/train without colour; a seed gives "
        "both kinds the same initial weights and batches. On street/val: each site's mIoU, then IoU as the "
        "mean of the sites. The paper's figure is class mIoU on ShapeNetPart.",
        {"Normalisation": "", "Seed": ""} | dict.fromkeys(sites, ".1f") | COLUMNS | {"Paper": ".1f"},
        rows,
    )
