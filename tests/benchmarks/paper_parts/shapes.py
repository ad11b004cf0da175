"""Table 1(a): ModelNet40, with each network trained by the command for the same time."""

import json

import numpy as np
import plyfile
from harness import LCPSEG, print_table
from paper_parts.street import NETWORKS
from paper_parts.street_scores import read_last_metrics

PAPER = {"lcp": (89.7, 92.3), "kpconv": (None, 92.9)}  # mean class and overall accuracy


def unpack_shapes(archive, directory, step=1):
    """Write every `step`-th shape as a PLY file, in a subdirectory for its class."""
    with np.load(archive) as shapes:
        classes = shapes["classes"][shapes["label"].ravel()]
        for points, name, class_name in list(zip(shapes["points"], shapes["name"], classes, strict=True))[
            ::step
        ]:
            (directory / class_name).mkdir(parents=True, exist_ok=True)
            vertices = np.rec.fromarrays((points / 127).astype("f4"), names="x,y,z")
            plyfile.PlyData([plyfile.PlyElement.describe(vertices, "vertex")]).write(
                directory / class_name / f"{name}.ply"
            )
    return directory


def run_benchmark(context):
    training, test = (
        unpack_shapes(
            context.corpus / f"shapes/modelnet40_{split}.npz",
            context.temporary_directory / split,
            20 if context.quick else 1,
        )
        for split in ("train", "test")
    )
    resource_options = ["--threads", "1", "--device", context.device]

    def measure_network(network):
        model = context.temporary_directory / f"shapes-{network}.safetensors"
        options = [
            "--task",
            "shape",
            "--network",
            network,
            "--holdout",
            "0",
            "--minutes",
            str(context.shape_minutes),
        ]
        context.run_command(LCPSEG, "train", training, "-o", model, *options, *resource_options)
        vote_options = ["--votes", "1"] if context.quick else []
        run = context.run_command(
            LCPSEG, "classify", test, "--model", model, "--score", "--json", *vote_options, *resource_options
        )
        scores = json.loads(run.output.splitlines()[-1])
        measured = (
            scores["class_mean"],
            scores["instance_mean"],
            read_last_metrics(model)["step"],
            run.seconds,
        )
        return network, *measured, *PAPER.get(network, (None, None))

    print_table(
        f"Test accuracy, with 16 votes, after {context.shape_minutes:g} minutes on one thread: one run each. "
        "The paper has four times the training shapes.",
        {"Network": "", "Mean class": ".1f", "Overall": ".1f", "Steps": ",", "Seconds to score": ".0f"}
        | {"Paper, mean class": ".1f", "Paper, overall": ".1f"},
        context.map_cases(measure_network, NETWORKS[::-1]),  # the slowest first
    )
