"""From a point's mean logits to a class index and extra fields, and from that index to the output code."""

import re

import numpy as np

from lcpseg.chunks import PointChunk
from lcpseg.classes import (
    NEVER_CLASSIFIED,
    NOISE_CODES,
    PROTECTED_CLASSES,
    SHIPPED_CODES,
    UNCLASSIFIED,
    find_ground_indices,
)
from lcpseg.errors import SettingsError
from lcpseg.geometry.jit import kernel
from lcpseg.geometry.pyramid import FLOOR_CELL
from lcpseg.geometry.terrain import compute_heights_above_ground
from lcpseg.geometry.voxels import thin_columns
from lcpseg.nn.model import Model, ModelSettings
from lcpseg.options import PredictOptions

GROUND_CELL_SIZE = 2  # voxels
MAX_FIELD_NAME_BYTES = 31  # in LAS, excluding the terminating zero
UNCLASSIFIED_NAMES = ("other", "unclassified", "unassigned")


class LogitDecoder:
    """A class index refers to `settings.written_classes`. The index after the last means low confidence."""

    def __init__(self, settings: ModelSettings, options: PredictOptions) -> None:
        classes, codes = settings.classes, list(settings.written_classes)
        self._class_count, self._uncertain_index, self._options = len(classes), len(codes), options
        self._voxel_size = settings.preprocessing.voxel
        # (class index, parent's class index, height in metres), highest first so that lower strata override.
        self._strata = [
            (codes.index(band.code), codes.index(band.parent), band.below)
            for band in sorted(settings.bands, key=lambda band: -band.below)
        ]
        is_ground = np.isin(np.arange(len(classes)), find_ground_indices(classes))
        self._is_terrain = is_ground | [name == "water" for name in classes.values()]
        self.extra_names = ["confidence"] if options.confidence else []
        if options.probabilities:
            slugs = (re.sub(r"[^a-z0-9]+", "_", name.lower()) for name in classes.values())
            names = [f"probability_{slug}"[:MAX_FIELD_NAME_BYTES] for slug in slugs]
            are_unique = len(set(names)) == len(names)
            self.extra_names += names if are_unique else [f"probability_{code}" for code in classes]
        if options.height_above_ground:
            self.extra_names.append("HeightAboveGround")  # PDAL's name
            if not is_ground.any():
                raise SettingsError(
                    "--height-above-ground needs a model with a class named ground, or code 2"
                )

    def append_heights(self, scores: np.ndarray, points: np.ndarray) -> np.ndarray:
        """If needed, add to a pillar's `scores` a column of its `points`' heights above ground and water."""
        if not (self._options.height_above_ground or self._strata):
            return scores
        is_ground = self._is_terrain.take(_find_argmax(scores, self._class_count))
        if not is_ground.any():
            is_ground[thin_columns(points, FLOOR_CELL * self._voxel_size).lowest] = True
        heights = compute_heights_above_ground(points, is_ground, GROUND_CELL_SIZE * self._voxel_size)
        return np.column_stack([scores, heights])

    def decode_scores(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the class indices and the (points, extra_names) float32 fields for mean `scores`."""
        options, class_indices = self._options, _find_argmax(scores, self._class_count)
        if self._strata:
            parents, heights = class_indices.copy(), np.ascontiguousarray(scores[:, -1])
            for class_index, parent, max_height in self._strata:
                class_indices[(parents == parent) & (heights < max_height)] = class_index
        columns = []
        if options.confidence or options.probabilities or options.min_confidence:
            odds = self._compute_odds(scores)
            confidence = 1 / odds.sum(axis=0)
            class_indices[confidence < options.min_confidence] = self._uncertain_index
            columns += [confidence] if options.confidence else []
            columns += list(odds * confidence) if options.probabilities else []
        if options.height_above_ground:
            columns.append(scores[:, -1])
        return class_indices, np.column_stack([*columns, scores[:, :0]])

    def compute_confidence(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(1 / self._compute_odds(scores).sum(axis=0))

    def _compute_odds(self, scores: np.ndarray) -> np.ndarray:
        """Return (classes, points) probabilities relative to each point's most probable class."""
        logits = np.ascontiguousarray(scores[:, : self._class_count].T) / np.float32(self._options.votes)
        return np.asarray(np.exp(logits - logits.max(axis=0)))


@kernel
def _find_argmax(scores: np.ndarray, class_count: int) -> np.ndarray:
    indices = np.empty(len(scores), np.uint8)
    for i in range(len(scores)):
        best_index, best_score = 0, scores[i, 0]
        for index in range(1, class_count):
            best_index = index if scores[i, index] > best_score else best_index
            best_score = max(best_score, scores[i, index])
        indices[i] = best_index
    return indices


class ClassRules:
    """`table[existing code, class index]` is the output code. The last column is for unscored points."""

    def __init__(self, model: Model, options: PredictOptions, max_code: int = 255) -> None:
        """A class whose code, after `options.map`, exceeds `max_code` is written as unclassified."""
        classes = model.settings.written_classes
        only_codes = [code for code in options.only if code in classes]
        # One command must suit any shipped model that `auto` selects, so each ignores the others' codes.
        unknown = {*options.map, *options.only} - {*classes, *(SHIPPED_CODES if model.shipped else ())}
        if unknown := unknown or (set() if only_codes else set(options.only)):
            raise SettingsError(
                f"the model has no class {min(unknown)}; --map and --only take {', '.join(map(str, classes))}"
            )
        # In a custom class scheme, code 1 may be an ordinary class.
        is_standard = classes.get(UNCLASSIFIED, "other").lower() in UNCLASSIFIED_NAMES
        default_code = UNCLASSIFIED if is_standard else NEVER_CLASSIFIED
        mapped_codes = {code: options.map.get(code, code) for code in classes}
        self.overflow_codes = [code for code in only_codes or classes if mapped_codes[code] > max_code]
        output_codes = [code if code <= max_code else default_code for code in mapped_codes.values()]
        code_by_index = np.array([*output_codes, default_code], np.uint8)
        is_requested = np.array([*(code in (options.only or classes) for code in classes), not options.only])
        self.codes = sorted({*code_by_index[is_requested].tolist(), default_code})

        existing = np.arange(256, dtype=np.uint8)
        replaced_codes = [
            code
            for code, name in classes.items()
            if PROTECTED_CLASSES.get(code) != name or code in only_codes
        ]
        target_codes = [
            mapped_codes[code] for code in classes if code in replaced_codes or mapped_codes[code] != code
        ]
        producible_codes = [NEVER_CLASSIFIED, UNCLASSIFIED, *replaced_codes, *target_codes]
        self.replaces_classification = options.field is None
        is_protected = ~np.isin(existing, producible_codes) & options.protect & self.replaces_classification
        self.is_kept = np.isin(existing, options.keep) | is_protected
        self._protect, self._noise_codes = options.protect, set(NOISE_CODES) - set(producible_codes)
        # With --only, a point predicted as another class keeps its existing code, unless that is in --only.
        is_relabelled = np.isin(existing, [mapped_codes[code] for code in only_codes])
        fallback = np.where(~is_relabelled & self.replaces_classification, existing, default_code)
        table = np.column_stack([np.where(is_requested, code_by_index, fallback[:, None]), existing])
        self.table, self.unscored_index = table.astype(np.uint8), len(code_by_index)
        self.table[self.is_kept] = existing[self.is_kept, None]

    def mask_excluded(self, chunk: PointChunk) -> np.ndarray:
        """Return a mask of the withheld and noise points in `chunk`, which are not passed to the network."""
        excluded = np.zeros(len(chunk), bool)
        if self._protect and chunk.withheld is not None:
            excluded |= chunk.withheld
        if self._protect and chunk.classification is not None:
            for code in self._noise_codes:
                excluded |= chunk.classification == code
        return excluded
