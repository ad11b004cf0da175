"""Apply a recipe's augmentations to a crop, in the order landscape, sensor, post-processing, noise."""

import numpy as np

from lcpseg.geometry.preprocessing import Preprocessing
from lcpseg.training import augment, landforms, sensors
from lcpseg.training.augment import Crop
from lcpseg.training.flooding import flood_terrain, pave_terrain
from lcpseg.training.labels import LabelMap
from lcpseg.training.pasting import add_roofs
from lcpseg.training.recipe import Recipe
from lcpseg.training.sensors import apply_aerial_variant

MIN_POINTS = 50  # a smaller crop gets only the basic augmentations
MIN_WATER_POINTS = 20  # a crop with as many is not tilted
LEVEL_SHARE = 0.45  # of crops without water also stay untilted, so that level does not imply water
FLATTENED_SHARE = 0.5  # times `Recipe.flooding`: crops without water that are flattened
PAVED_RATIO = 2.0  # paved crops for each flooded one
ROOF_SHARE = 0.6  # times `Recipe.aerial`
NOISE_SHARE = 0.15  # for each of the two noise classes, if the model has it
MAX_BUILDING_SHARE = 0.03  # of the points; with more building than this, micro-relief would bend roofs


class CropAugmenter:
    def __init__(self, label_map: LabelMap, preprocessing: Preprocessing, recipe: Recipe) -> None:
        self.label_map, self.preprocessing, self.recipe = label_map, preprocessing, recipe

    def augment_crop(self, crop: Crop, density: float, rng: np.random.Generator) -> Crop:
        """Return an augmented `crop`, whose `density` is in points per m²."""
        recipe, voxel, label_by_name = self.recipe, self.preprocessing.voxel, self.label_map.by_name

        def should_apply(share: float) -> bool:
            return share > 0 and len(crop.points) >= MIN_POINTS and rng.random() < share

        def mask_terrain() -> np.ndarray:
            return np.asarray(self.label_map.is_terrain[crop.labels])

        def mask_class(name: str) -> np.ndarray:
            return np.asarray(crop.labels == label_by_name.get(name, -1))

        if should_apply(recipe.canopy * 0.6):
            crop = landforms.shorten_vegetation(crop, mask_terrain(), mask_class("vegetation"), rng)
        if should_apply(recipe.canopy):
            crop = landforms.close_canopy(crop, mask_terrain(), rng)
        if should_apply(recipe.field_of_view):
            crop = sensors.limit_field_of_view(crop, mask_terrain(), rng)

        flooding = recipe.flooding if "water" in label_by_name else 0.0
        is_level = int(np.count_nonzero(mask_class("water"))) >= MIN_WATER_POINTS
        if not is_level and should_apply(flooding):
            if should_apply(0.5):
                crop = landforms.flatten_terrain(crop, mask_terrain(), rng.uniform(0.02, 0.3), rng)
            crop, is_level = flood_terrain(crop, mask_terrain(), label_by_name["water"], rng), True
        if not is_level and "ground" in label_by_name and should_apply(flooding * PAVED_RATIO):
            crop, is_level = pave_terrain(crop, mask_terrain(), label_by_name["ground"], rng), True
        if not is_level and should_apply(flooding * FLATTENED_SHARE):
            crop = landforms.flatten_terrain(crop, mask_terrain(), rng.uniform(0, 0.3) ** 2, rng)
            is_level = True
        if not is_level:
            if should_apply(recipe.aerial):
                crop = apply_aerial_variant(crop, mask_terrain(), voxel, rng)
            for share in (recipe.terrain, recipe.terrain / 4):
                crop = landforms.add_terrain_step(crop, rng) if should_apply(share) else crop
            if should_apply(recipe.terrain) and mask_class("building").mean() < MAX_BUILDING_SHARE:
                crop = landforms.add_micro_relief(crop, rng)
            is_level = "water" in label_by_name and rng.random() < LEVEL_SHARE
        crop = augment.reshape_landscape(crop, voxel, is_level, rng)
        if "building" in label_by_name and should_apply(ROOF_SHARE * recipe.aerial):
            crop = add_roofs(crop, label_by_name["building"], voxel, self.preprocessing.regions, rng)

        if is_noisy := should_apply(recipe.sensor):
            crop = sensors.add_range_noise(crop, rng)
        else:
            crop = crop._replace(points=augment.add_survey_errors(crop.points, voxel, rng))
        if should_apply(recipe.sensor):
            crop = sensors.apply_scan_pattern(crop, density, rng)
        if should_apply(recipe.sensor):
            crop = sensors.add_void(crop, rng)
        crop = crop._replace(echoes=augment.erase_echoes(crop.echoes, rng))
        if self.preprocessing.intensity:
            crop = sensors.vary_intensity(crop, rng)

        if "low noise" in label_by_name and not is_noisy and should_apply(NOISE_SHARE):
            crop = sensors.add_low_noise(crop, mask_terrain(), label_by_name["low noise"], rng)
        if "high noise" in label_by_name and should_apply(NOISE_SHARE):
            crop = sensors.add_high_noise(crop, label_by_name["high noise"], rng)
        if label_by_name.keys().isdisjoint({"low noise", "high noise"}) and should_apply(NOISE_SHARE):
            crop = augment.add_outliers(crop, self.label_map, voxel, rng)
        return crop
