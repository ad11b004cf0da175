"""Describe a model from its file's metadata, without torch."""

import json
from dataclasses import dataclass
from pathlib import Path

from lcpseg import shipped
from lcpseg.classes import HeightBand
from lcpseg.container import read_model_description, translate_read_errors


@dataclass(frozen=True)
class ModelInfo:
    name: str
    path: Path
    shipped: bool
    classes: dict[int, str]
    bands: list[HeightBand]
    task: str  # "scene", "shape" or "parts"
    network: str
    voxel: float  # metres, or radii of an object
    colour: str  # "none", "optional" or "required"
    fields: list[str]  # extra input fields
    # Only a shipped model has the following. Scores are in percent.
    purpose: str | None
    scored_on: str | None
    miou: float | None
    iou: dict[str, float]  # by class name

    @property
    def names(self) -> dict[int, str]:
        """The name of every code that the model writes."""
        return self.classes | {band.code: band.name for band in self.bands}


def describe_model(name_or_path: str | Path) -> ModelInfo:
    """Describe the shipped model or model file `name_or_path`. The weights are not read."""
    path = shipped.find_model(name_or_path)
    is_shipped = path.resolve().parent == shipped.MODELS_DIRECTORY.resolve()
    scores_path = shipped.MODELS_DIRECTORY / "scores.json"
    scores = json.loads(scores_path.read_bytes()).get(path.stem, {}) if is_shipped else {}
    description = read_model_description(path)
    with translate_read_errors(path, "model"):
        preprocessing = description["preprocessing"]
        return ModelInfo(
            path.stem,
            path,
            is_shipped,
            {int(entry["code"]): str(entry["name"]) for entry in description["classes"]},
            [
                HeightBand(int(code), str(name), int(parent), float(below))
                for code, name, parent, below in description["bands"]
            ],
            str(description["task"]),
            str(description["architecture"]["network"]),
            float(preprocessing["voxel"]),
            str(preprocessing["colour"]),
            [str(name) for name, *_ in preprocessing["fields"]],
            scores.get("for"),
            scores.get("scored_on"),
            scores.get("mIoU"),
            scores.get("IoU", {}),
        )
