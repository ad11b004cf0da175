"""Draw training batches: a site, a scan, an anchor point, and a crop around it."""

from collections import defaultdict

import numpy as np

from lcpseg.geometry.attributes import standardise
from lcpseg.geometry.pyramid import FLOOR_RADIUS, Cloud, Pyramid, build_pyramid, concatenate, select_points
from lcpseg.geometry.sampling import draw_log_uniform, sample_by_voxel
from lcpseg.geometry.voxels import thin_voxels
from lcpseg.nn.model import ModelSettings
from lcpseg.training.augment import Crop, Thinning, draw_thinning, vary_colours
from lcpseg.training.augmenter import CropAugmenter
from lcpseg.training.dataset import LabelledScan, is_inside
from lcpseg.training.labels import UNLABELLED, LabelMap
from lcpseg.training.pasting import paste_object
from lcpseg.training.recipe import Recipe
from lcpseg.training.task import TrainingBatch

# The unit of cost is the network's time for one voxel of the finest level. These are per voxel of each level.
LEVEL_COST = (1.0, 3.5, 6.0, 10.0, 18.0, 18.0, 18.0, 18.0)
CROP_COST_RANGE = (12_000, 45_000)
MAX_CROP_SHARE = 1 / 3  # of a batch's cost, if above that range: large crops have a pillar's context
WEIGHT_EXPONENT = 0.7  # a crop's loss weight is its cost to this power, which favours small sites
MIN_CROP_COST = 4_000  # a smaller crop counts as this cost, for the time to extract it
PAPER_PILLAR_COST = 20_000
POINTS_PER_COST = 0.35  # points sampled for the loss
COLOUR_DROPOUT = 0.5
PASTE_ATTEMPTS = 6  # per crop
PASTE_RADIUS_RANGE = (5, 24)  # voxels
MAX_ANCHOR_OFFSET = 0.6  # from the crop's centre, as a share of its half width


class BatchSampler:
    def __init__(
        self, scans: list[LabelledScan], label_map: LabelMap, settings: ModelSettings, recipe: Recipe
    ) -> None:
        self.scans, self.label_map, self.recipe = scans, label_map, recipe
        self.preprocessing, self.pillar = settings.preprocessing, settings.pillar
        self.augmenter = CropAugmenter(label_map, self.preprocessing, recipe)
        self.level_cost = LEVEL_COST[: len(self.preprocessing.neighbourhoods)]

        # An anchor is a scan and the index of one of its codes. Within a scan, a code's probability is
        # proportional to the square root of its count, which favours rare codes.
        self.anchors = [
            (scan, code_index) for scan in scans for code_index in np.flatnonzero(scan.labels != UNLABELLED)
        ]
        roots = [np.sqrt(scan.cached.block_counts.sum(axis=0))[scan.labels != UNLABELLED] for scan in scans]
        shares = [
            weight * root / max(root.sum(), 1)
            for weight, root in zip(self._compute_scan_weights(), roots, strict=True)
        ]
        by_frequency = np.concatenate(shares)
        labels = np.array([scan.labels[code_index] for scan, code_index in self.anchors])
        # In `balanced`, every label has the same total.
        balanced = by_frequency / np.maximum(np.bincount(labels, by_frequency)[labels], 1e-12)
        self.probabilities = (1 - recipe.balance) * by_frequency / by_frequency.sum()
        self.probabilities += recipe.balance * balanced / balanced.sum()

    def _compute_scan_weights(self) -> list[float]:
        """Return each scan's sampling weight. By default a site's total is the cube root of its size."""
        voxel_counts_by_site = defaultdict(list)
        for scan in self.scans:
            voxel_counts_by_site[scan.site].append(scan.cached.voxel_counts[0])
        site_factors = {}
        for site, voxel_counts in voxel_counts_by_site.items():
            rule = self.recipe.sites.get(site)
            weight = rule.weight if rule and rule.weight else (sum(voxel_counts) / 200_000) ** (1 / 3)
            site_factors[site] = weight / np.sqrt(voxel_counts).sum()
        return [site_factors[scan.site] * np.sqrt(scan.cached.voxel_counts[0]) for scan in self.scans]

    def draw(self, cost: int, rng: np.random.Generator) -> TrainingBatch:
        """Draw crops with a total of about `cost`, so that all threads finish a step together."""
        pyramids: list[Pyramid[np.ndarray]] = []
        labels, weights, paths = [], [], []
        total_cost, max_crop_cost = 0.0, max(CROP_COST_RANGE[1], MAX_CROP_SHARE * cost)
        while not pyramids or cost - total_cost > MIN_CROP_COST:
            scan, code_index = self.anchors[rng.choice(len(self.anchors), p=self.probabilities)]
            target_cost = draw_log_uniform(rng, CROP_COST_RANGE[0], max_crop_cost)
            crop = self._draw_crop(scan, int(code_index), min(cost - total_cost, target_cost), rng)
            candidates = np.flatnonzero(crop.labels != UNLABELLED)
            if len(candidates) == 0:
                continue
            pyramid = self.build_crop_pyramid(crop, rng)
            crop_cost = float(np.dot([len(level.positions) for level in pyramid.levels], self.level_cost))
            chosen = candidates[
                rng.random(len(candidates)) < max(crop_cost * POINTS_PER_COST, 64) / len(candidates)
            ]
            pyramids.append(select_points(pyramid, chosen))
            labels.append(crop.labels[chosen])
            weights.append(np.full(len(chosen), crop_cost**WEIGHT_EXPONENT / len(chosen), np.float32))
            paths.append(scan.cached.path)
            total_cost += PAPER_PILLAR_COST if self.preprocessing.supports else max(crop_cost, MIN_CROP_COST)
        batch_labels, batch_weights = np.concatenate(labels), np.concatenate(weights)
        batch_weights = batch_weights / batch_weights.sum() * self.label_map.weights[batch_labels]
        return TrainingBatch(concatenate(pyramids), batch_labels, batch_weights, paths)

    def build_crop_pyramid(self, crop: Crop, rng: np.random.Generator) -> Pyramid[np.ndarray]:
        scalars = (
            np.column_stack([crop.fields, crop.intensity]) if self.preprocessing.intensity else crop.fields
        )
        attributes = standardise(scalars, crop.colours, self.preprocessing)
        cloud = Cloud(crop.points, crop.echoes, attributes, crop.surroundings)
        return build_pyramid(cloud, self.preprocessing, rng)

    def draw_unaugmented_crop(self, rng: np.random.Generator) -> Crop:
        """Draw a large crop that may be thinned, but is not otherwise augmented."""
        scan, code_index = self.anchors[rng.choice(len(self.anchors), p=self.probabilities)]
        return self._cut_thinned_crop(scan, int(code_index), CROP_COST_RANGE[1], rng)[0]

    def _cut_thinned_crop(
        self, scan: LabelledScan, code_index: int, cost: float, rng: np.random.Generator
    ) -> tuple[Crop, Thinning]:
        voxel, supports = self.preprocessing.voxel, self.preprocessing.supports
        thinning = Thinning(1.0, False)
        if rng.random() < self.recipe.thinning:
            thinning = draw_thinning(scan.cached.density, voxel, rng)
        side = self.pillar if supports else np.sqrt(cost / self._estimate_cost_density(scan, thinning))
        return cut_crop(scan, code_index, side / 2, thinning, voxel, rng), thinning

    def _draw_crop(self, scan: LabelledScan, code_index: int, cost: float, rng: np.random.Generator) -> Crop:
        voxel, supports = self.preprocessing.voxel, self.preprocessing.supports
        crop, thinning = self._cut_thinned_crop(scan, code_index, cost, rng)
        if rng.random() < self.recipe.pasting:
            crop = self._paste_objects(crop, scan, thinning, rng)
        crop = self.augmenter.augment_crop(crop, scan.cached.density * thinning.kept_share, rng)
        if supports:
            crop = subsample_voxels(crop, supports[0], voxel, rng)
        if self.preprocessing.colour == "none" or not scan.has_colour:
            return crop
        dropped = self.preprocessing.colour == "optional" and rng.random() < COLOUR_DROPOUT
        return crop._replace(
            colours=np.zeros_like(crop.colours) if dropped else vary_colours(crop.colours, rng)
        )

    def _paste_objects(
        self, crop: Crop, scan: LabelledScan, thinning: Thinning, rng: np.random.Generator
    ) -> Crop:
        """Paste objects into `crop` from scans that are dense enough to be thinned to its density."""
        voxel, is_ground = self.preprocessing.voxel, self.label_map.is_ground
        for index in rng.choice(len(self.anchors), PASTE_ATTEMPTS, p=self.probabilities):
            donor, code_index = self.anchors[index]
            share = thinning.kept_share * scan.cached.density / donor.cached.density
            if share < 2 and not self.label_map.is_terrain[label := donor.labels[code_index]]:
                half_width = voxel * rng.uniform(*PASTE_RADIUS_RANGE)
                donor_crop = cut_crop(
                    donor, int(code_index), half_width, Thinning(min(share, 1), False), voxel, rng
                )
                crop = paste_object(crop, donor_crop, label, is_ground, voxel, rng)
        return crop

    def _estimate_cost_density(self, scan: LabelledScan, thinning: Thinning) -> float:
        """Return the cost per m² of `scan`. A voxel survives `thinning` unless all its points are dropped."""
        counts = scan.cached.voxel_counts[: len(self.level_cost)]
        survival = 1 - (1 - thinning.kept_share) ** (scan.cached.point_count / counts)
        return float(np.dot(counts * survival, self.level_cost) / scan.cached.area)


def cut_crop(
    scan: LabelledScan,
    code_index: int,
    half_width: float,
    thinning: Thinning,
    voxel: float,
    rng: np.random.Generator,
) -> Crop:
    """Extract a square of side 2 * `half_width` metres around a point with the code at `code_index`.

    Points in held-out areas stay as context, without their labels.
    """
    cached, indexes, all_records = scan.cached, scan.cached.load_indexes(), scan.cached.open_records()
    anchor = rng.choice(indexes.anchors[code_index])
    centre = all_records["xyz"][anchor] + np.array(
        [*rng.uniform(-1, 1, 2) * MAX_ANCHOR_OFFSET * half_width, 0], np.float32
    )
    square = np.array([centre[:2] - half_width, centre[:2] + half_width])
    rows = indexes.record_index.query_rectangle(*square)
    share = thinning.kept_share * (4 if thinning.is_regular else 1)
    records = all_records.take(np.append(rows[rng.random(len(rows)) < share], anchor) if share < 1 else rows)
    records = records.compress(is_inside(records["xyz"], square))

    labels = scan.labels[records["code"]]
    for area in scan.held_out:
        if np.all(area[0] < square[1]) and np.all(area[1] > square[0]):
            labels[is_inside(records["xyz"], area)] = UNLABELLED
    values = records["values"]
    if scan.has_colour:
        fields, colours = values[:, :-3], values[:, -3:] / cached.statistics.colour_scale
    else:
        fields, colours = values, np.zeros((len(values), 3), np.float32)
    intensity = np.full(len(values), np.nan, np.float32)
    if cached.has_intensity:
        fields, intensity = fields[:, :-1], fields[:, -1].copy()

    # Sometimes the surroundings end early, as they do at the edge of a scan.
    radius = half_width + FLOOR_RADIUS * voxel * rng.choice([rng.uniform(0, 0.5), 1.0], p=[0.25, 0.75])
    floor = indexes.floor[indexes.floor_index.query_rectangle(centre[:2] - radius, centre[:2] + radius)]
    surroundings = floor[~is_inside(floor, square)] - centre
    crop = Crop(
        records["xyz"] - centre, records["echo"].copy(), labels, fields, colours, intensity, surroundings
    )
    spacing = 1.2 / np.sqrt(cached.density * thinning.kept_share)
    return crop.select(sample_by_voxel(crop.points, spacing, rng)) if thinning.is_regular else crop


def subsample_voxels(crop: Crop, max_count: int, voxel: float, rng: np.random.Generator) -> Crop:
    """Return `crop` with only the points of at most `max_count` random voxels."""
    voxels = thin_voxels(crop.points, voxel)
    return crop.select(np.flatnonzero(rng.permutation(len(voxels.lowest))[voxels.voxel_indices] < max_count))
