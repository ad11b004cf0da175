"""Map the codes in the scans to the classes of a model."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lcpseg.classes import find_ground_indices
from lcpseg.errors import SettingsError
from lcpseg.training.recipe import LabelClass, Recipe, SiteRule

ASPRS_OVERLAP = 12  # marks flight line overlap, which is not a class
UNLABELLED = 0  # the label of a point that is context only
FIRST_FREE_CODE = 64  # LAS leaves codes from here on to the user
RARITY_POWER, MAX_WEIGHT = 0.2, 4.0  # a default class weight is its inverse frequency to this power, capped
MAX_LABELS = 192


class LabelMap:
    """Maps codes to labels: UNLABELLED, 1 + the index of a class, or a higher value for a partial code."""

    def __init__(
        self,
        recipe: Recipe,
        counts: Counter[int],
        names: Mapping[int, str],
        skipped: Iterable[int],
        inherited: Sequence[LabelClass] = (),
    ) -> None:
        """`counts` maps each code to its point count.

        Unless `recipe` lists classes, each code becomes a class named from `names`, except those that are
        `skipped`, ignored or partial. The `inherited` classes come first, whether or not their codes occur.
        """
        excluded_codes = {*skipped, *recipe.ignore, *recipe.partial}
        excluded_codes |= {code for entry in inherited for code in (entry.code, *entry.merge)}
        name_by_code = {
            code: names.get(code, f"class {code}") for code in sorted(counts.keys() - excluded_codes)
        }
        name_counts = Counter(name_by_code.values())
        found = [
            LabelClass(name if name_counts[name] == 1 else f"{name} {code}", code)
            for code, name in name_by_code.items()
        ]
        entries = recipe.classes or _merge_by_name(inherited, found)
        indices = {entry.name: index for index, entry in enumerate(entries)}
        self._labels = {
            code: 1 + index for index, entry in enumerate(entries) for code in (entry.code, *entry.merge)
        }
        # (labels, classes): whether a point with the label may be of the class
        self.allowed = np.eye(1 + len(entries) + len(recipe.partial), len(entries), -1, bool)
        for label, (code, class_names) in enumerate(recipe.partial.items(), 1 + len(entries)):
            if unknown := set(class_names) - indices.keys():
                raise SettingsError(
                    f"partial code {code} names {min(unknown)!r}; the classes are {', '.join(indices)}"
                )
            self._labels[code] = label
            self.allowed[label, [indices[name] for name in class_names]] = True
        if len(self.allowed) > MAX_LABELS:
            raise SettingsError(f"{len(self.allowed) - 1} classes are too many; merge or ignore some codes")

        free_codes = (code for code in itertools.count(FIRST_FREE_CODE) if code not in self._labels)
        self.classes = {
            entry.code if 0 <= entry.code <= 255 else next(free_codes): entry.name for entry in entries
        }
        for code in recipe.ignore:  # an inherited class remains, without labels
            self._labels.pop(code, None)
        self.is_ground = np.isin(np.arange(len(self.allowed)) - 1, find_ground_indices(self.classes))
        self.by_name = {name: 1 + index for name, index in indices.items()}
        # `is_ground` and `is_terrain` are per label. The latter allows only ground and water.
        is_water = np.array([entry.name == "water" for entry in entries], bool)
        is_surface = self.is_ground[1 : 1 + len(entries)] | is_water
        self.is_terrain = np.asarray(self.allowed.any(axis=1) & ~self.allowed[:, ~is_surface].any(axis=1))
        self.renumbered = {
            entry.code: code for entry, code in zip(entries, self.classes, strict=True) if entry.code != code
        }
        self.unused_codes = sorted(counts.keys() - self._labels.keys())
        label_counts = np.bincount(self.encode(counts), list(counts.values()), len(self.allowed))
        self.counts = label_counts.astype(np.int64)
        self.weights = np.ones(len(self.allowed), np.float32)  # of each label, in the loss
        class_counts = np.maximum(self.counts[1 : 1 + len(entries)], 1)
        for index, entry in enumerate(entries):
            self.weights[1 + index] = entry.weight or min(
                (class_counts.max() / class_counts[index]) ** RARITY_POWER, MAX_WEIGHT
            )

    def encode(self, codes: Iterable[int]) -> np.ndarray:
        return np.array([self._labels.get(code, UNLABELLED) for code in codes], np.uint8)


def _merge_by_name(inherited: Sequence[LabelClass], found: list[LabelClass]) -> list[LabelClass]:
    """Return `inherited` and `found`, merging classes of the same name, as after a renumbered code."""
    entries = {entry.name: entry for entry in inherited}
    for entry in found:
        known = entries.get(entry.name)
        entries[entry.name] = replace(known, merge=[*known.merge, entry.code]) if known else entry
    return list(entries.values())


def apply_recoding(codes: Iterable[int], rule: SiteRule | None) -> list[int]:
    return [rule.recode.get(code, code) if rule else code for code in codes]
