"""The settings of a model for objects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lcpseg.classes import PartClass
from lcpseg.errors import SettingsError, TrainingError
from lcpseg.geometry.objects import MAX_OBJECT_LEVELS, MAX_OBJECT_RADIUS
from lcpseg.geometry.preprocessing import OBJECT_GEOMETRY, InputField, NeighbourhoodSpec, Preprocessing
from lcpseg.nn.architecture import Architecture
from lcpseg.nn.model import ModelSettings
from lcpseg.objects.parts import IGNORED_PART
from lcpseg.objects.voting import SIZE_SPREADS
from lcpseg.training.derive import build_architecture
from lcpseg.training.objects.examples import ObjectExample
from lcpseg.training.recipe import Recipe

VOXELS = {"shape": 0.07, "parts": 0.05}  # radii of the object
ARCHITECTURES = {
    "shape": Architecture(widths=(32, 96, 192, 320), encoder_blocks=(1, 1, 1, 1), decoder_blocks=(0, 0, 0)),
    "parts": Architecture(),
}
OBJECT_SETTINGS = {"task", "network", "architecture", "holdout", "balance", "learning_rate", "seed"}
OBJECT_SETTINGS |= {"units", "crs", "columns"}
PARTS_SETTINGS = {"labels", "ignore"}
# Standard deviations of the log radius over the training objects.
MIN_SIZE_SPREAD = 0.1  # below it, size is not an input
NORMALISED_SPREAD = 0.02  # below it, the objects were scaled to one size
MAX_CLASSES = 250


def validate_object_recipe(recipe: Recipe) -> None:
    applicable = OBJECT_SETTINGS | (PARTS_SETTINGS if recipe.task == "parts" else set())
    default = vars(Recipe())
    changed = [name for name, value in vars(recipe).items() if (value or None) != (default[name] or None)]
    if rejected := [name for name in changed if name not in applicable]:
        raise SettingsError(f"{rejected[0]} does not apply to --task {recipe.task}; drop it")
    if "fusion" in (recipe.network, recipe.architecture.get("network")):
        raise SettingsError(f"--task {recipe.task} uses no colour, so it has no fusion network; drop it")


def derive_object_settings(
    recipe: Recipe, examples: Sequence[ObjectExample], start: ModelSettings | None, is_shapenet: bool
) -> ModelSettings:
    task = str(recipe.task)
    found = {
        PartClass(example.group, code) for example in examples for code in np.unique(example.codes).tolist()
    }
    parts = sorted(part for part in found if part.code != IGNORED_PART)
    names = (
        [f"{category} {code}" for category, code in parts]
        if parts
        else sorted({example.group for example in examples})
    )
    if not 2 <= len(names) <= MAX_CLASSES:
        kind, remedy = ("parts", "label") if parts else ("class directories", "give")
        raise TrainingError(
            f"{examples[0].path.parent}: {kind} found: {len(names)}; {remedy} 2 to {MAX_CLASSES}"
        )
    classes = dict(enumerate(names))
    log_radii = np.log([example.normalised.radius for example in examples])
    if start:
        size_fields = tuple(
            _build_size_field(
                np.append(log_radii, [centre - SIZE_SPREADS * spread, centre + SIZE_SPREADS * spread])
            )
            for _, centre, spread in start.preprocessing.fields
        )
        preprocessing = replace(start.preprocessing, fields=size_fields)
        return replace(start, classes=classes, parts=tuple(parts), preprocessing=preprocessing)
    architecture = build_architecture(ARCHITECTURES[task], recipe)
    if len(architecture.widths) > MAX_OBJECT_LEVELS:
        raise SettingsError(f"a network for objects takes at most {MAX_OBJECT_LEVELS} widths")
    neighbourhoods = tuple(
        NeighbourhoodSpec(count, min(radius, MAX_OBJECT_RADIUS))
        for count, radius in architecture.get_neighbourhoods()
    )
    is_aligned = np.mean([example.normalised.is_axis_aligned for example in examples]) > 0.5
    posed = is_shapenet or bool(is_aligned and log_radii.std() < NORMALISED_SPREAD)
    fields = (_build_size_field(log_radii),) if log_radii.std() > MIN_SIZE_SPREAD and not posed else ()
    preprocessing = Preprocessing(VOXELS[task], neighbourhoods, geometry=OBJECT_GEOMETRY, fields=fields)
    return ModelSettings(classes, preprocessing, architecture, task=task, parts=tuple(parts), posed=posed)


def _build_size_field(log_radii: np.ndarray) -> InputField:
    """Return the size input, scaled to span `log_radii`."""
    return InputField(
        "size", float(log_radii.max() + log_radii.min()) / 2, float(np.ptp(log_radii)) / (2 * SIZE_SPREADS)
    )
