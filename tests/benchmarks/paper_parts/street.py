"""LCP against both KPConvs, each trained by the command for the same time."""

from harness import LCPSEG, print_table
from paper_parts.street_scores import (
    COLUMNS,
    compute_site_scores,
    prepare_scans,
    read_last_metrics,
    replace_nans,
)

NETWORKS = ("lcp", "kpconv", "kpconv-deformable")
PAPER = {"lcp": 82.7, "kpconv": 82.0}  # mIoU on NPM3D, the paper's street benchmark


def run_benchmark(context):
    training, validation = prepare_scans(context, "train"), prepare_scans(context, "val")
    options = ["--colour", "none", "--threads", "1", "--overwrite"]
    options += ["--minutes", str(context.minutes), "--device", context.device]

    def train_network(network):
        model = context.temporary_directory / f"{network}.safetensors"
        context.run_command(LCPSEG, "train", training, "-o", model, "--network", network, *options)
        return model

    rows = []
    for network, model in zip(NETWORKS, context.map_cases(train_network, NETWORKS), strict=True):
        metrics = read_last_metrics(model)
        for site, scores in compute_site_scores(validation, model).items():
            run_columns = (metrics["step"], metrics["voxels_per_second"], PAPER.get(network))
            rows.append(
                (
                    network,
                    site,
                    *replace_nans(scores),
                    *(run_columns if site == "mean" else [None] * len(run_columns)),
                )
            )
    print_table(
        f"IoU on street/val after {context.minutes:g} minutes on street/train, on {context.device} with one "
        "thread and no colour: one run each. KPConv has no fused kernel, and on a CPU its steps are smaller. "
        "The paper's figures are mIoU on NPM3D, for its LCP fusion network and the published KPConv.",
        {"Network": "", "Site": ""} | COLUMNS | {"Steps": ",", "Voxels/s": ",", "Paper": ".1f"},
        rows,
    )
