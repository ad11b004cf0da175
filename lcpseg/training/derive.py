"""Derive the settings of a new model from the recipe and the scan statistics."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lcpseg.errors import SettingsError
from lcpseg.geometry.preprocessing import (
    CONSTANT_GEOMETRY,
    SCAN_GEOMETRY,
    InputField,
    NeighbourhoodSpec,
    Preprocessing,
)
from lcpseg.nn.architecture import PAPER, Architecture
from lcpseg.nn.model import ModelSettings
from lcpseg.training.layouts import DatasetLayout
from lcpseg.training.recipe import Recipe
from lcpseg.training.scan_statistics import ScanStatistics

PILLAR_VOXELS, OVERLAP_SHARE = 288, 1 / 9
PAPER_SUPPORTS = (8192, 512, 128, 32, 8)
PAPER_OVERLAP_SHARE = 3 / 4  # so that every point is in 16 pillars
PAPER_PILLAR, PAPER_PILLAR_VOXELS = 8.0, (40, 160)  # metres, clipped to this range of voxels
UNLIMITED_RADIUS = 1e9
NETWORK_SETTINGS = ("network", "preset", "architecture", "sampling", "fields", "voxel")


def derive_settings(
    recipe: Recipe,
    classes: dict[int, str],
    all_statistics: list[ScanStatistics],
    layout: DatasetLayout | None,
) -> ModelSettings:
    is_paper = recipe.preset == "paper"
    architecture = build_architecture(PAPER if is_paper else Architecture(), recipe)
    if is_paper and architecture.uses_kpconv:
        raise SettingsError("--preset paper is the LCP paper's network; use it with --network lcp or fusion")
    point_counts = np.array([sum(statistics.counts) for statistics in all_statistics])
    voxel = recipe.voxel or (layout.voxel if layout else _compute_median_voxel(all_statistics, point_counts))
    preprocessing = Preprocessing(
        voxel,
        (NeighbourhoodSpec(radius=UNLIMITED_RADIUS),) * len(architecture.widths)
        if is_paper
        else architecture.get_neighbourhoods(),
        recipe.sampling or ("quantised" if is_paper else "lowest"),
        PAPER_SUPPORTS[: len(architecture.widths)] if is_paper else (),
        CONSTANT_GEOMETRY if is_paper else SCAN_GEOMETRY,
        _build_fields(recipe.fields, all_statistics),
        _choose_colour_use(recipe.colour, architecture, all_statistics),
        recipe.regions,
        recipe.intensity,
    )
    paper_pillar = (
        layout.pillar if layout else float(np.clip(PAPER_PILLAR, *np.multiply(PAPER_PILLAR_VOXELS, voxel)))
    )
    pillar = recipe.pillar or round(max(paper_pillar if is_paper else PILLAR_VOXELS * voxel, 1.0), 6)
    overlap = round(pillar * (PAPER_OVERLAP_SHARE if is_paper else OVERLAP_SHARE), 6)
    bands, refines = tuple(recipe.bands or ()), bool(recipe.refine_ground)
    return ModelSettings(classes, preprocessing, architecture, pillar, overlap, bands, refine_ground=refines)


def convert_lists_to_tuples(table: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}


def build_architecture(default: Architecture, recipe: Recipe) -> Architecture:
    overrides = convert_lists_to_tuples(recipe.architecture)
    overrides |= {"network": recipe.network} if recipe.network else {}
    try:
        return replace(default, **overrides)
    except TypeError as error:
        raise SettingsError(f"the recipe's architecture is not valid ({error})") from error


def inherit_settings(
    recipe: Recipe, classes: dict[int, str], all_statistics: list[ScanStatistics], start: ModelSettings
) -> ModelSettings:
    """Return `start` with `classes` and the inputs that `recipe` adds. Colour is added as for a new model."""
    pillar, preprocessing = recipe.pillar or start.pillar, start.preprocessing
    architecture = replace(start.architecture, network=recipe.network or start.architecture.network)
    preprocessing = replace(
        preprocessing,
        regions=preprocessing.regions or recipe.regions,
        intensity=preprocessing.intensity or recipe.intensity,
    )
    if preprocessing.colour == "none":
        preprocessing = replace(
            preprocessing, colour=_choose_colour_use(recipe.colour, architecture, all_statistics)
        )
    elif recipe.colour:
        raise SettingsError("--init keeps that model's use of colour; drop --colour")
    overlap = round(start.overlap * pillar / start.pillar, 6)
    bands, refines = tuple(recipe.bands or ()), bool(recipe.refine_ground)
    return ModelSettings(classes, preprocessing, architecture, pillar, overlap, bands, refine_ground=refines)


def validate_network_settings(recipe: Recipe, start: ModelSettings) -> None:
    """`recipe` may only repeat the network settings of `start`, or add fusion to a model without colour."""
    if start.task != (recipe.task or "scene"):
        raise SettingsError(f"--init is a {start.task} model; pass --task {start.task}, or drop --init")
    network, preprocessing = start.architecture.network, start.preprocessing
    can_add_fusion = (network, preprocessing.colour) == ("lcp", "none")
    architecture = asdict(start.architecture)
    is_compatible = {
        "network": recipe.network == network or (recipe.network == "fusion" and can_add_fusion),
        "architecture": architecture | convert_lists_to_tuples(recipe.architecture) == architecture,
        "voxel": recipe.voxel == preprocessing.voxel,
    }
    # New inputs are appended to those of the network, and the order is regions, fields, intensity, colour.
    if recipe.regions and not preprocessing.regions and preprocessing.attributes:
        raise SettingsError("--init cannot add regions to a model with fields, intensity or colour; drop one")
    if recipe.intensity and not preprocessing.intensity and preprocessing.colour != "none":
        raise SettingsError("--init cannot add intensity to a model with colour; drop one")
    if rejected := [
        name for name in NETWORK_SETTINGS if getattr(recipe, name) and not is_compatible.get(name)
    ]:
        raise SettingsError(
            f"--init keeps that model's network and input, so {rejected[0]} cannot be set; drop one"
        )


def _compute_median_voxel(all_statistics: list[ScanStatistics], point_counts: np.ndarray) -> float:
    voxels = [statistics.voxel for statistics in all_statistics]
    return float(np.quantile(voxels, 0.5, weights=np.sqrt(point_counts), method="inverted_cdf"))


def _build_fields(names: list[str], all_statistics: list[ScanStatistics]) -> tuple[InputField, ...]:
    fields = []
    for name, (count, total, square_sum) in zip(
        names, np.sum([statistics.moments for statistics in all_statistics], axis=0), strict=True
    ):
        mean = total / max(count, 1)
        fields.append(
            InputField(name, float(mean), float(np.sqrt(max(square_sum / max(count, 1) - mean**2, 0))) or 1.0)
        )
    return tuple(fields)


def _choose_colour_use(
    use: str | None, architecture: Architecture, all_statistics: list[ScanStatistics]
) -> str:
    if architecture.network == "fusion":
        if use not in (None, "always"):
            raise SettingsError(f"a fusion network has its own colour branch; drop --colour {use}")
        return "required"
    point_counts = [sum(statistics.counts) for statistics in all_statistics]
    coloured_share = np.average(
        [statistics.colour_scale > 0 for statistics in all_statistics], weights=point_counts
    )
    use = use or ("dropout" if coloured_share >= 0.5 else "none")
    return {"none": "none", "dropout": "optional", "always": "required"}[use]
