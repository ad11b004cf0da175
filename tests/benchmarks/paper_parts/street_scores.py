"""The `street` scans that two sections train on, and the scores of the trained models."""

import json
import shutil

import accuracy
import numpy as np

import lcpseg

CLASSES = list(accuracy.CLASSES)[accuracy.MIOU_CLASSES]
COLUMNS = dict.fromkeys([*CLASSES, "mIoU"], ".1f")


def prepare_scans(context, split):
    """Return the directory of `split`; for a quick run, a small copy with one scan per site."""
    directory = context.corpus / "street" / split
    if not context.quick:
        return directory
    copy_directory = context.temporary_directory / f"street-{split}"
    if not copy_directory.exists():
        for site in filter(lambda path: path.is_dir(), directory.iterdir()):
            (copy_directory / site.name).mkdir(parents=True)
            shutil.copy(
                context.prepare_scan(min(site.glob("*.laz")).relative_to(context.corpus)),
                copy_directory / site.name,
            )
    return copy_directory


def compute_site_scores(directory, model):
    """The COLUMNS for each site, and then for their "mean", as on the model cards."""
    counts = accuracy.count_site_pairs(directory, lcpseg.load_model(model))
    groups = {site: {site: pairs} for site, pairs in counts.items()} | {"mean": counts}
    rows = {name: accuracy.compute_site_mean(group) for name, group in groups.items()}
    return {name: np.append(row[accuracy.MIOU_CLASSES], row[-1]) for name, row in rows.items()}


def replace_nans(scores):
    """Replace NaN in `scores` with None, so a class that a site lacks has an empty cell."""
    return [None if np.isnan(score) else score for score in scores]


def read_last_metrics(model):
    """Return the last entry of the metrics log of `model`."""
    return json.loads(model.with_suffix(".metrics.jsonl").read_text().splitlines()[-1])
