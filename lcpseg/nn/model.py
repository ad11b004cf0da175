"""A model: a network with all that is needed to use it, kept in one safetensors file."""

import hashlib
import math
from dataclasses import dataclass, field, replace
from itertools import starmap
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lcpseg.choices import TASKS, validate_choice
from lcpseg.classes import HeightBand, PartClass, find_ground_indices
from lcpseg.container import build_metadata, omit_unused_keys, open_container, serialise_rows
from lcpseg.errors import ModelError, SettingsError
from lcpseg.files import atomic_output
from lcpseg.geometry.pillars import PillarGrid
from lcpseg.geometry.preprocessing import OBJECT_GEOMETRY, InputField, NeighbourhoodSpec, Preprocessing
from lcpseg.nn.architecture import Architecture
from lcpseg.nn.devices import use_one_torch_thread
from lcpseg.nn.network import Classifier, Fusion, Network
from lcpseg.nn.refiner import EXEMPT_CLASSES, GroundRefiner
from lcpseg.shipped import MODELS_DIRECTORY, find_model


@dataclass(frozen=True)
class ModelSettings:
    classes: dict[int, str]  # the code to write and the name, for each of the network's outputs in order
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    architecture: Architecture = field(default_factory=Architecture)
    pillar: float = 172.8  # metres; with `overlap`, the default for prediction
    overlap: float = 19.2
    bands: tuple[HeightBand, ...] = ()
    task: str = "scene"
    parts: tuple[PartClass, ...] = ()  # of a parts model, for each output
    posed: bool = False  # its objects keep the heading that they come in
    refine_ground: bool = False

    def __post_init__(self) -> None:
        if not 2 <= len(self.classes) <= 250 or not all(code in range(256) for code in self.classes):
            raise SettingsError("a model needs 2 to 250 classes, with codes from 0 to 255")
        if len(self.preprocessing.neighbourhoods) != len(self.architecture.widths):
            raise SettingsError("the network and its pyramid must have the same number of levels")
        if self.architecture.network == "fusion" and self.preprocessing.colour == "none":
            raise SettingsError("a fusion network needs colour")
        validate_choice("task", self.task, TASKS)
        if (self.task == "scene") == (self.preprocessing.geometry == OBJECT_GEOMETRY):
            raise SettingsError("the task and the network's input do not go together")
        if len(self.parts) != (len(self.classes) if self.task == "parts" else 0) or not all(
            isinstance(category, str) and code in range(256) for category, code in self.parts
        ):
            raise SettingsError("each part needs a category, and a code from 0 to 255")
        if self.task == "scene":
            PillarGrid(self.preprocessing.voxel, self.pillar, self.overlap)
        if len(self.written_classes) != len(self.classes) + len(self.bands) or not all(
            code in range(256) and isinstance(name, str) and parent in self.classes and 0 < below < math.inf
            for code, name, parent, below in self.bands
        ):
            raise SettingsError("a band needs a code of its own, a class as its parent and a positive height")
        if len(self.written_classes) > 250 or (self.bands and not find_ground_indices(self.classes)):
            raise SettingsError("bands need a class named ground, and count towards the 250 classes")
        if self.refine_ground and not 0 < len(find_ground_indices(self.classes)) < len(self.classes):
            raise SettingsError("refine_ground needs a class named ground, and one that is not ground")
        if self.refine_ground and self.architecture.network == "fusion":
            raise SettingsError("refine_ground does not go with a fusion network; drop one")

    @property
    def written_classes(self) -> dict[int, str]:
        """The network's classes, then the bands."""
        return self.classes | {band.code: band.name for band in self.bands}

    @property
    def categories(self) -> list[str]:
        return list(dict.fromkeys(part.category for part in self.parts))

    def get_part_codes(self, category: str) -> list[int]:
        return [part.code for part in self.parts if part.category == category]

    def get_branch(self, colour: bool) -> "ModelSettings":
        """The settings of one half of a fusion model."""
        preprocessing = replace(self.preprocessing, colour="required" if colour else "none")
        return replace(
            self, preprocessing=preprocessing, architecture=replace(self.architecture, network="lcp")
        )


@dataclass(frozen=True)
class Model:
    settings: ModelSettings
    network: Network | Fusion | Classifier
    refiner: GroundRefiner | None = None
    # Of the file that it was loaded from.
    name: str = ""
    sha256: str = ""
    shipped: bool = False

    @classmethod
    def build_untrained(cls, settings: ModelSettings) -> "Model":
        is_fusion = settings.architecture.network == "fusion"
        network_class = Classifier if settings.task == "shape" else Fusion if is_fusion else Network
        network = network_class(settings.architecture, settings.preprocessing, len(settings.classes))
        refiner = None
        if settings.refine_ground:
            classes, voxel = settings.classes, settings.preprocessing.voxel
            exempt_indices = [index for index, name in enumerate(classes.values()) if name in EXEMPT_CLASSES]
            refiner = GroundRefiner(len(classes), find_ground_indices(classes), voxel, exempt_indices).to(
                "cpu", torch.float32
            )
        # The kernels need float32 on the host, whatever torch defaults the caller has set.
        return cls(settings, network.to("cpu", torch.float32).eval(), refiner)

    @property
    def needs_colour(self) -> bool:
        return self.settings.preprocessing.colour == "required"

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the tensors by their stored names. They share memory with the weights."""
        refiner = self.refiner.state_dict(prefix="refiner.") if self.refiner else {}
        return self.network.state_dict() | refiner

    def get_branch(self, colour: bool) -> "Model":
        """One half of a fusion model as a model of its own, sharing its weights."""
        assert isinstance(self.network, Fusion)
        return Model(
            self.settings.get_branch(colour), self.network.colour if colour else self.network.geometry
        )

    def save(self, path: Path) -> None:
        classes = [{"code": code, "name": name} for code, name in self.settings.classes.items()]
        description = serialise_settings(self.settings) | {"classes": classes}
        write_tensors(path, "model", self.get_tensors(), description)


def serialise_settings(settings: ModelSettings) -> dict[str, Any]:
    """Return the stored form of `settings`. A run identity also depends on the order of the keys."""
    preprocessing, architecture = settings.preprocessing, settings.architecture
    stored_preprocessing = {
        "voxel": preprocessing.voxel,
        "reaches": serialise_rows("Reach", preprocessing.neighbourhoods),
        "sampling": preprocessing.sampling,
        "supports": preprocessing.supports,
        "geometry": preprocessing.geometry,
        "fields": serialise_rows("Field", preprocessing.fields),
        "colour": preprocessing.colour,
        "regions": preprocessing.regions,
        "intensity": preprocessing.intensity,
    }
    stored = {
        "classes": settings.classes,
        "preprocessing": omit_unused_keys("preprocessing", stored_preprocessing),
        "architecture": {
            "network": architecture.network,
            "stem": architecture.stem,
            "widths": architecture.widths,
            "encoder_blocks": architecture.encoder_blocks,
            "decoder_blocks": architecture.decoder_blocks,
        },
        "pillar": settings.pillar,
        "overlap": settings.overlap,
        "bands": serialise_rows("HeightBand", settings.bands),
        "task": settings.task,
        "parts": serialise_rows("PartClass", settings.parts),
        "posed": settings.posed,
        "refine_ground": settings.refine_ground,
    }
    return omit_unused_keys("model", stored)


def _parse_settings(stored: dict[str, Any]) -> ModelSettings:
    """Consume the migrated description `stored`. Raises ValueError for a key of a later release."""
    preprocessing, architecture = stored.pop("preprocessing"), stored.pop("architecture")
    settings = ModelSettings(
        {entry["code"]: str(entry["name"]) for entry in stored.pop("classes")},
        Preprocessing(
            preprocessing.pop("voxel"),
            tuple(starmap(NeighbourhoodSpec, preprocessing.pop("reaches"))),
            preprocessing.pop("sampling"),
            tuple(preprocessing.pop("supports")),
            preprocessing.pop("geometry"),
            tuple(starmap(InputField, preprocessing.pop("fields"))),
            preprocessing.pop("colour"),
            preprocessing.pop("regions"),
            preprocessing.pop("intensity"),
        ),
        Architecture(
            architecture.pop("network"),
            architecture.pop("stem"),
            *(tuple(architecture.pop(key)) for key in ("widths", "encoder_blocks", "decoder_blocks")),
        ),
        pillar=stored.pop("pillar"),
        overlap=stored.pop("overlap"),
        bands=tuple(starmap(HeightBand, stored.pop("bands"))),
        task=stored.pop("task"),
        parts=tuple(starmap(PartClass, stored.pop("parts"))),
        posed=stored.pop("posed"),
        refine_ground=stored.pop("refine_ground"),
    )
    if unknown_keys := [*stored, *preprocessing, *architecture]:
        raise ValueError(f"unknown key {unknown_keys[0]!r}")
    return settings


@use_one_torch_thread()
def load_model(name_or_path: str | Path = "airborne") -> Model:
    """Open a shipped model by name, or a model file."""
    path = find_model(name_or_path)
    tensors, description = read_tensors(path, "model")
    try:
        with torch.random.fork_rng([]):  # preserves the caller's random state
            model = Model.build_untrained(_parse_settings(description))
    except (KeyError, TypeError, ValueError, AttributeError, SettingsError) as error:
        raise ModelError(
            f"{path}: damaged, or from a later release ({error}); copy it again or upgrade"
        ) from error
    expected = model.get_tensors()
    for name in sorted(expected.keys() | tensors.keys()):
        if name not in expected or name not in tensors or expected[name].shape != tensors[name].shape:
            raise ModelError(f"{path}: tensor {name} does not match the architecture; copy or train it again")
        if not tensors[name].isfinite().all():
            raise ModelError(f"{path}: tensor {name} is not finite; copy or train it again")
        expected[name].copy_(tensors[name])
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    return replace(
        model, name=path.stem, sha256=sha256, shipped=path.resolve().parent == MODELS_DIRECTORY.resolve()
    )


def write_tensors(path: Path, kind: str, tensors: dict[str, Tensor], description: dict[str, Any]) -> None:
    """Atomically write `tensors` and `description` to `path`, as an lcpseg file of type `kind`."""
    metadata = build_metadata(kind, description)
    content = safetensors.torch.save(
        {name: t.detach().cpu().contiguous() for name, t in tensors.items()}, metadata
    )
    with atomic_output(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and description that `write_tensors` stored."""
    with open_container(path, kind, "pt") as (file, description):
        return {name: file.get_tensor(name) for name in file.keys()}, description  # noqa: SIM118
