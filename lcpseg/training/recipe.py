"""A recipe: what the codes in the labelled scans mean, and how to train. Unset values are derived."""

import math
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lcpseg.choices import COLOUR_MODES, NETWORKS, PRESETS, SAMPLINGS, TASKS, validate_choice
from lcpseg.classes import HeightBand
from lcpseg.container import omit_unused_keys, serialise_rows
from lcpseg.errors import SettingsError
from lcpseg.read_options import ReadOptions

AUGMENTATION_SHARES = ("pasting", "aerial", "terrain", "canopy", "flooding", "sensor", "field_of_view")


@dataclass(frozen=True)
class LabelClass:
    name: str
    code: int  # in the scans; also what the model writes, if it is from 0 to 255
    weight: float | None = None  # in the loss; default: higher for a rare class
    merge: list[int] = field(default_factory=list)  # other codes that mean this class


@dataclass(frozen=True)
class SiteRule:
    weight: float | None = None  # how often the site is sampled; default: by its size
    recode: dict[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    # Labels
    labels: str | None = None  # the field that holds them
    layout: str | None = None
    classes: list[LabelClass] = field(default_factory=list)
    partial: dict[int, list[str]] = field(default_factory=dict)  # a code, and the classes that it may be
    ignore: list[int] = field(default_factory=list)
    sites: dict[str, SiteRule] = field(default_factory=dict)
    bands: list[HeightBand] | None = None  # default: those of the starting model, if any
    # The network and its input
    network: str | None = None
    preset: str | None = None
    architecture: dict[str, Any] = field(default_factory=dict)
    sampling: str | None = None
    colour: str | None = None
    fields: list[str] = field(default_factory=list)
    regions: bool = False  # features of the smooth surface that a voxel lies on
    intensity: bool = False  # its local rank, dropped out in training
    voxel: float | None = None  # metres
    pillar: float | None = None  # metres
    # Optimisation
    holdout: float = 0.1  # share of the labels kept for validation, without --val
    balance: float = 0.25  # share of crops centred on a class drawn uniformly
    thinning: float = 0.25  # share of crops thinned to mimic a sparser survey
    pasting: float = 0.0  # share of crops that get objects from other scans
    aerial: float = 0.0  # share of crops reduced to their top surface, height-normalised or tilted
    terrain: float = 0.0  # share of crops that get walls, terraces or cliffs; the same for micro-relief
    canopy: float = 0.0  # share of crops whose canopy is closed; in 0.6 times as many, trees become scrub
    flooding: float = 0.0  # share of crops that get a lake or a sea, with a water class; more are paved
    sensor: float = 0.0  # share of crops that get range noise; the same again for scan patterns and voids
    field_of_view: float = 0.0  # share of crops cut off a few metres above the ground
    learning_rate: float | None = None
    seed: int = 0
    task: str | None = None  # default: scene
    refine_ground: bool | None = None  # True fits a refiner; default: keep that of the starting model
    # How to read the scans, as in ReadOptions
    units: str | None = None
    crs: str | None = None
    columns: str | None = None
    # Fine-tuning
    replay: float | None = None  # share of each batch from simulated scenes, if the scans lack classes

    def __post_init__(self) -> None:
        choices_by_setting = {
            "network": NETWORKS,
            "preset": PRESETS,
            "sampling": SAMPLINGS,
            "colour": COLOUR_MODES,
            "task": TASKS,
        }
        for setting, choices in choices_by_setting.items():
            if getattr(self, setting) is not None:
                validate_choice(setting, getattr(self, setting), choices)
        names = [entry.name for entry in self.classes]
        codes = [code for entry in self.classes for code in (entry.code, *entry.merge)]
        codes += [*self.partial, *self.ignore]
        recoded = [code for rule in self.sites.values() for pair in rule.recode.items() for code in pair]
        if not all(type(code) is int for code in [*codes, *recoded, self.seed]) or self.seed < 0:
            raise SettingsError("codes must be whole numbers, and the seed a whole number from 0")
        if len(set(names)) < len(names) or len(set(codes)) < len(codes):
            raise SettingsError("each class name and each code may appear only once")
        for setting in ("labels", "layout", "units", "crs", "columns"):
            if not isinstance(getattr(self, setting), str | None):
                raise SettingsError(f"{setting} must be text; put it in quotes")
        text_lists = [names, self.fields, *self.partial.values()]
        if not all(
            isinstance(texts, list) and all(isinstance(text, str) for text in texts) for texts in text_lists
        ):
            raise SettingsError(
                'names must be text, and `fields` and each partial code a list such as ["a", "b"]'
            )
        for setting in ("refine_ground", "regions", "intensity"):
            value = getattr(self, setting)
            if not (isinstance(value, bool) or (value is None and setting == "refine_ground")):
                raise SettingsError(f"{setting} must be true or false")
        if self.replay is not None and not 0 <= self.replay <= 0.9:
            raise SettingsError(f"replay must be from 0 to 0.9, not {self.replay}")
        if not all(self.partial.values()):
            raise SettingsError("a partial code needs the classes that it may be; otherwise ignore it")
        positive_values = [self.voxel, self.pillar, self.learning_rate]
        positive_values += [entry.weight for entry in self.classes] + [
            rule.weight for rule in self.sites.values()
        ]
        if not all(0 < value < math.inf for value in positive_values if value is not None):
            raise SettingsError("weights, the voxel, the pillar and the learning rate must be positive")
        shares = (self.balance, self.thinning, *(getattr(self, name) for name in AUGMENTATION_SHARES))
        if not (0 <= self.holdout <= 0.5 and all(0 <= share <= 1 for share in shares)):
            raise SettingsError("holdout must be from 0 to 0.5, and the shares of crops from 0 to 1")

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(self.units, self.crs, self.columns)


def serialise_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return the form of `recipe` that a run identity hashes, which depends on the order of the keys."""
    stored = {
        "labels": recipe.labels,
        "layout": recipe.layout,
        "classes": [
            {"name": entry.name, "code": entry.code, "weight": entry.weight, "merge": entry.merge}
            for entry in recipe.classes
        ],
        "partial": recipe.partial,
        "ignore": recipe.ignore,
        "sites": {
            name: {"weight": rule.weight, "recode": rule.recode} for name, rule in recipe.sites.items()
        },
        "bands": list(serialise_rows("HeightBand", recipe.bands or ())),
        "network": recipe.network,
        "preset": recipe.preset,
        "architecture": recipe.architecture,
        "sampling": recipe.sampling,
        "colour": recipe.colour,
        "fields": recipe.fields,
        "regions": recipe.regions,
        "intensity": recipe.intensity,
        "voxel": recipe.voxel,
        "pillar": recipe.pillar,
        "holdout": recipe.holdout,
        "balance": recipe.balance,
        "thinning": recipe.thinning,
        "pasting": recipe.pasting,
        "aerial": recipe.aerial,
        "terrain": recipe.terrain,
        "canopy": recipe.canopy,
        "flooding": recipe.flooding,
        "sensor": recipe.sensor,
        "field_of_view": recipe.field_of_view,
        "learning_rate": recipe.learning_rate,
        "seed": recipe.seed,
        "task": recipe.task,
        "refine_ground": recipe.refine_ground,
        "units": recipe.units,
        "crs": recipe.crs,
        "columns": recipe.columns,
        "replay": recipe.replay,
    }
    return omit_unused_keys("recipe", stored)


def load_recipe(path: str | Path) -> Recipe:
    """Read a TOML recipe."""

    def parse_code_keys(table: dict[str, Any]) -> dict[int, Any]:
        return {int(code): value for code, value in table.items()}

    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        if unknown := table.keys() - Recipe.__dataclass_fields__.keys():
            raise SettingsError(
                f"no setting {min(unknown)!r}; there are {', '.join(Recipe.__dataclass_fields__)}"
            )
        return Recipe(
            classes=[LabelClass(**entry) for entry in table.pop("classes", [])],
            bands=[HeightBand(**entry) for entry in table.pop("bands")] if "bands" in table else None,
            partial=parse_code_keys(table.pop("partial", {})),
            sites={
                name: SiteRule(**rule | {"recode": parse_code_keys(rule.get("recode", {}))})
                for name, rule in table.pop("sites", {}).items()
            },
            architecture=dict(table.pop("architecture", {})),
            **table,
        )
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read ({error.strerror})") from error
    except (ValueError, TypeError, AttributeError, SettingsError) as error:
        raise SettingsError(f"{path}: not a valid recipe: {error}") from error
