"""The dataset of a run: its scans, their labels, the derived settings and the held-out areas."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lcpseg.classes import ASPRS_NAMES, NOISE_CODES
from lcpseg.container import CURRENT_REVISION, FormatRevision
from lcpseg.errors import SettingsError, TrainingError
from lcpseg.inference.scale import UNIT_CHECK_TILE_COUNT, validate_survey_unit
from lcpseg.io.discovery import default_output_path
from lcpseg.io.label_sources import LabelSource
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.options import PredictOptions
from lcpseg.progress import Progress
from lcpseg.training.cache import BLOCK_VOXELS, CachedScan, ScanCache, compute_digest
from lcpseg.training.derive import derive_settings, inherit_settings
from lcpseg.training.holdout import choose_blocks
from lcpseg.training.inheritance import has_same_scheme, inherit_postprocessing, list_inherited_classes
from lcpseg.training.labels import ASPRS_OVERLAP, UNLABELLED, LabelMap, apply_recoding
from lcpseg.training.layouts import LAYOUTS, detect_layout
from lcpseg.training.recipe import LabelClass, Recipe
from lcpseg.training.scan_statistics import ScanStatistics
from lcpseg.training.sources import find_sites, prefer_stated_units

SourcesBySite = dict[str, list[LabelSource]]


@dataclass(frozen=True)
class LabelledScan:
    site: str
    cached: CachedScan
    labels: np.ndarray  # the label for each of `cached.statistics.codes`
    held_out: np.ndarray  # (areas, 2 corners, 2) in the scan's own coordinates

    @property
    def has_colour(self) -> bool:
        return self.cached.statistics.colour_scale > 0


@dataclass(frozen=True)
class Dataset:
    settings: ModelSettings
    label_map: LabelMap
    training: list[LabelledScan]
    validation: list[LabelledScan]  # scored in their held-out areas, or whole if they have none
    identity: str  # changes with the content of any scan
    same_scheme: bool = False  # the codes of the scans have the meanings that the starting model gives them


def prepare_dataset(
    inputs: Sequence[Path],
    validation: Path | None,
    recipe: Recipe,
    start_model: Model | None,
    cache_directory: Path,
    progress: Progress,
    revision: FormatRevision = CURRENT_REVISION,
) -> Dataset:
    """Read and cache `inputs` and `validation`. `revision` is that of the checkpoint to resume."""
    is_legacy = not revision.has_inheritance
    start = start_model.settings if start_model else None
    layout = recipe.layout or detect_layout(inputs)
    find_options = recipe.labels, layout, recipe.reading, progress, not is_legacy
    validation_sites = find_sites([validation], *find_options) if validation else {}
    sites = find_sites(inputs, *find_options)
    if unknown := sorted(recipe.sites.keys() - sites.keys() - validation_sites.keys()):
        progress.say(f"No scans are from these sites, so their rules are not used: {', '.join(unknown)}")
    fields = [field.name for field in start.preprocessing.fields] if start else recipe.fields
    intensity = recipe.intensity or bool(start and start.preprocessing.intensity)
    cache = ScanCache(cache_directory, fields, recipe.colour != "none", intensity)
    sources = [source for group in (sites, validation_sites) for site in group.values() for source in site]
    prefer_stated_units(sources)
    if not layout:  # the public datasets are in metres
        _validate_units([source for source in sources if not cache.has_statistics(source)])
    all_statistics: dict[LabelSource, ScanStatistics] = {}
    with progress.stage("Analysing", sum(source.estimated_points for source in sources)) as advance:
        for source in sources:
            all_statistics[source] = cache.get_statistics(source)
            advance(source.estimated_points)

    sites = _exclude_validation_scans(sites, validation_sites, cache)
    class_names = LAYOUTS[layout].classes if layout else None
    same_scheme = bool(
        start_model
        and not is_legacy
        and _matches_scheme(sites, all_statistics, recipe, class_names, start_model)
    )
    if start and not (is_legacy or same_scheme or recipe.classes):
        progress.say("The scans' codes are not the starting model's, so only the scans' classes are kept")
    inherited = list_inherited_classes(start, recipe) if start and same_scheme else []
    asprs_names = {code: ASPRS_NAMES[code] for code in revision.named_codes if _is_asprs(sites, recipe)}
    class_names = class_names or asprs_names | (start.classes if start else {})
    label_map = _build_label_map(sites, all_statistics, recipe, class_names, inputs, inherited)
    label_tables = {
        source: label_map.encode(apply_recoding(all_statistics[source].codes, recipe.sites.get(site_name)))
        for group in (sites, validation_sites)
        for site_name, site in group.items()
        for source in site
    }
    labelled_statistics = {
        source: all_statistics[source]
        for source, table in label_tables.items()
        if np.any(table != UNLABELLED)
    }
    for source in label_tables:
        if source not in labelled_statistics:
            progress.say(f"{source.path}: has no labels, so it is left out")
    training_statistics = [
        all_statistics[source] for site in sites.values() for source in site if source in labelled_statistics
    ]
    if start:
        settings = inherit_settings(recipe, label_map.classes, training_statistics, start)
    else:
        settings = derive_settings(
            recipe, label_map.classes, training_statistics, LAYOUTS[layout] if layout else None
        )

    voxel, cached = settings.preprocessing.voxel, {}
    point_count = sum(sum(statistics.counts) for statistics in labelled_statistics.values())
    with progress.stage("Caching", point_count) as advance:
        for source in labelled_statistics:
            cached[source] = cache.get_scan(source, voxel)
            advance(sum(all_statistics[source].counts))
    training, validation_scans = (
        [
            LabelledScan(site_name, cached[source], label_tables[source], np.empty((0, 2, 2)))
            for site_name, site in group.items()
            for source in site
            if source in cached
        ]
        for group in (sites, validation_sites)
    )
    if validation and not validation_scans:
        raise TrainingError(
            f"{validation}: none of its points has one of the classes; label it or drop --val"
        )
    if not validation and recipe.holdout:
        training = _hold_out(training, label_map, voxel, recipe)
        validation_scans = [scan for scan in training if len(scan.held_out)]
    if not any(scan.has_colour for scan in training):
        settings = _remove_colour(settings, start is not None, training[0].cached.path, progress)
    if start and not is_legacy:
        settings = inherit_postprocessing(settings, start, label_map, recipe, same_scheme)
    identity = compute_digest(
        [(scan.site, scan.cached.entry_path.name) for scan in training + validation_scans]
    )
    return Dataset(settings, label_map, training, validation_scans, identity, same_scheme)


def _validate_units(sources: list[LabelSource]) -> None:
    """Reject `sources` that are not in metres: a model trained on feet would mislabel converted scans."""
    undeclared = [source for source in sources if not source.open().units_stated]
    largest = sorted(undeclared, key=lambda source: -source.estimated_points)[:UNIT_CHECK_TILE_COUNT]
    validate_survey_unit((source.open() for source in largest), PredictOptions(threads=1))


def _remove_colour(
    settings: ModelSettings, is_inherited: bool, scan_path: Path, progress: Progress
) -> ModelSettings:
    """Return `settings` for scans without colour. If `is_inherited`, colour may be optional or a branch."""
    colour, problem = settings.preprocessing.colour, f"{scan_path}: has no colour, nor has any other scan"
    if colour != "none" and not is_inherited:
        raise TrainingError(f"{problem}; use --network lcp --colour none")
    if settings.architecture.network == "fusion":
        progress.say("No scan has colour, so the new model is the fusion model's geometry branch alone")
        return settings.get_branch(colour=False)
    if colour == "required":
        raise TrainingError(f"{problem}; give --init a model that does not need it")
    return settings


def _exclude_validation_scans(
    sites: SourcesBySite, validation_sites: SourcesBySite, cache: ScanCache
) -> SourcesBySite:
    """Return `sites` without the scans of `validation_sites`, their copies and their corrected outputs."""
    validation_keys = {cache.get_key(source) for site in validation_sites.values() for source in site}
    corrected_paths = {
        default_output_path(source.path).resolve() for site in validation_sites.values() for source in site
    }
    kept = {
        name: [
            source
            for source in site
            if cache.get_key(source) not in validation_keys and source.path.resolve() not in corrected_paths
        ]
        for name, site in sites.items()
    }
    if not any(kept.values()):
        raise SettingsError(
            "--val holds every training scan; give it other scans, or drop it to hold out areas"
        )
    return {name: site for name, site in kept.items() if site}


def _is_asprs(sites: SourcesBySite, recipe: Recipe) -> bool:
    """Whether all labels are LAS classifications, the only ones known to follow the ASPRS table."""
    suffixes = {path.suffix.lower() for site in sites.values() for source in site for path in source.files}
    return recipe.labels is None and suffixes <= {".las", ".laz"}


def _matches_scheme(
    sites: SourcesBySite,
    all_statistics: dict[LabelSource, ScanStatistics],
    recipe: Recipe,
    layout_names: dict[int, str] | None,
    start: Model,
) -> bool:
    """Whether the codes of the scans have the meanings that `start` gives them."""
    classes = start.settings.classes
    if layout_names:
        return classes.items() <= layout_names.items()
    if _is_asprs(sites, recipe):
        return True
    if recipe.classes:
        return all(classes.get(entry.code, entry.name) == entry.name for entry in recipe.classes)
    # The scan with the most codes, and of those the smallest.
    name, source = max(
        ((name, source) for name, site in sites.items() for source in site),
        key=lambda pair: (len(all_statistics[pair[1]].codes), -sum(all_statistics[pair[1]].counts)),
    )
    return bool(all_statistics[source].codes) and has_same_scheme(
        source, recipe.sites.get(name), start, recipe
    )


def _build_label_map(
    sites: SourcesBySite,
    all_statistics: dict[LabelSource, ScanStatistics],
    recipe: Recipe,
    names: dict[int, str],
    inputs: Sequence[Path],
    inherited: list[LabelClass],
) -> LabelMap:
    counts: Counter[int] = Counter()
    for name, site in sites.items():
        for statistics in map(all_statistics.__getitem__, site):
            for code, count in zip(
                apply_recoding(statistics.codes, recipe.sites.get(name)), statistics.counts, strict=True
            ):
                counts[code] += count
    skipped = [0, *NOISE_CODES, ASPRS_OVERLAP] if _is_asprs(sites, recipe) else [0]
    label_map = LabelMap(recipe, counts, names, skipped, inherited)
    labelled_indices = np.flatnonzero(label_map.counts @ label_map.allowed)
    input_names = ", ".join(map(str, inputs))
    if len(labelled_indices) == 0:
        raise TrainingError(
            f"{input_names}: no point has a label (codes found: {sorted(counts)}); "
            "classify part of the scans, or name the field that holds the labels with --labels"
        )
    if len(labelled_indices) == 1:
        name = list(label_map.classes.values())[labelled_indices[0]]
        raise TrainingError(
            f"{input_names}: every label is {name!r}; label a second class, or list code 0 with --class"
        )
    return label_map


def _hold_out(
    scans: list[LabelledScan], label_map: LabelMap, voxel: float, recipe: Recipe
) -> list[LabelledScan]:
    cached, tables = [scan.cached for scan in scans], [scan.labels for scan in scans]
    chosen = choose_blocks(
        cached, tables, len(label_map.allowed), recipe.holdout, np.random.default_rng(recipe.seed)
    )
    corners = np.array([[0], [1]])
    return [
        replace(
            scan,
            held_out=(scan.cached.blocks[rows, None] + corners) * (BLOCK_VOXELS * voxel)
            - scan.cached.origin[:2],
        )
        for scan, rows in zip(scans, chosen, strict=True)
    ]


def is_inside(points: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Mask the `points` in the rectangle between the two corners of `area`."""
    (west, south), (east, north) = area.tolist()
    x, y = points[:, 0], points[:, 1]
    return np.asarray((x >= west) & (x < east) & (y >= south) & (y < north))
