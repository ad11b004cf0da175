"""The classes, bands and ground refiner that a fine-tuned model inherits from the starting model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lcpseg.classes import HeightBand, find_ground_indices
from lcpseg.evaluation.metrics import count_pairs
from lcpseg.inference.segmenter import Segmenter
from lcpseg.io.label_sources import LabelSource
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.options import PredictOptions
from lcpseg.training.labels import UNLABELLED, LabelMap, apply_recoding
from lcpseg.training.recipe import LabelClass, Recipe, SiteRule
from lcpseg.training.transfer import match_classes

SAMPLE_POINTS = 300_000  # classified by `has_same_scheme`
MIN_CODE_SHARE = 0.05  # of the sample's labels; a rarer code is not tested


def list_inherited_classes(start: ModelSettings, recipe: Recipe) -> list[LabelClass]:
    """The classes of `start` in output order, with each band's code merged into its parent class."""
    bands = start.bands if recipe.bands is None else recipe.bands
    return [
        LabelClass(name, code, 1.0, [band.code for band in bands if band.parent == code])
        for code, name in start.classes.items()
    ]


def has_same_scheme(source: LabelSource, rule: SiteRule | None, start: Model, recipe: Recipe) -> bool:
    """Whether `start` predicts mostly the same class for each of its codes that is frequent in `source`.

    This tests labels from a field, a sidecar, PLY or text, whose coding scheme is not declared.
    """
    model = replace(start, settings=replace(start.settings, bands=()))
    segmenter = Segmenter(model, PredictOptions(device="cpu", threads=1, protect=False))
    fields = segmenter.list_chunk_fields(source.has_field)
    if model.needs_colour and not source.has_field("red"):
        return False
    chunks, code_arrays = [], []
    for chunk, chunk_codes in source.read(fields):
        chunks.append(chunk)
        code_arrays.append(chunk_codes)
        if sum(map(len, chunks)) >= SAMPLE_POINTS and any(array.any() for array in code_arrays):
            break
    codes, inverse = np.unique(np.concatenate(code_arrays), return_inverse=True)
    class_codes = {code: code for code in start.settings.classes.keys() - {0}}
    class_codes |= {band.code: band.parent for band in start.settings.bands}
    for code in (*recipe.ignore, *recipe.partial):
        class_codes.pop(code, None)
    expected = np.array([class_codes.get(code, 0) for code in apply_recoding(codes.tolist(), rule)])[inverse]
    counts = count_pairs(expected, segmenter.label(chunks, len(expected), str(source.path)))
    counts[0] = 0
    frequent = np.flatnonzero(counts.sum(axis=1) > MIN_CODE_SHARE * counts.sum())
    return len(frequent) > 0 and np.array_equal(counts[frequent].argmax(axis=1), frequent)


def inherit_postprocessing(
    settings: ModelSettings, start: ModelSettings, label_map: LabelMap, recipe: Recipe, same_scheme: bool
) -> ModelSettings:
    """`settings` with the bands and the refiner of `start`, where they apply and `recipe` sets neither."""
    if recipe.bands is None and same_scheme and find_ground_indices(settings.classes):
        bands = (band for band in start.bands if _is_band_valid(band, settings.classes, start, label_map))
        settings = replace(settings, bands=tuple(bands))
    if recipe.refine_ground is None and can_inherit_refiner(settings, start):
        settings = replace(settings, refine_ground=True)
    return settings


def can_inherit_refiner(settings: ModelSettings, start: ModelSettings) -> bool:
    """Whether `settings` has the ground classes of `start`, another class, and no fusion network."""
    indices = match_classes(settings.classes, start.classes, match_codes=True)
    ground = find_ground_indices(settings.classes)
    return (
        start.refine_ground
        and settings.architecture.network != "fusion"
        and len(ground) < len(settings.classes)
        and sorted(indices[index] for index in ground) == find_ground_indices(start.classes)
    )


def find_new_classes(classes: dict[int, str], start: ModelSettings) -> list[str]:
    """The names of the `classes` that inherit no output of `start`."""
    indices = match_classes(classes, start.classes, match_codes=True)
    return [name for name, index in zip(classes.values(), indices, strict=True) if index < 0]


def _is_band_valid(
    band: HeightBand, classes: Mapping[int, str], start: ModelSettings, label_map: LabelMap
) -> bool:
    """Whether the parent of `band` keeps its code, and the code of `band` belongs to no other class."""
    if band.parent not in classes or band.code in classes:
        return False
    parent_index = list(classes).index(band.parent)
    start_index = match_classes(dict(classes), start.classes, match_codes=True)[parent_index]
    (label,) = label_map.encode([band.code])
    is_free = label == UNLABELLED or label_map.allowed[label, parent_index]
    return bool(is_free) and start_index == list(start.classes).index(band.parent)
