"""Classify the object in each file, or write a copy with each point's part."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from lcpseg.choices import OBJECT_VOTES
from lcpseg.classes import NOISE_CODES
from lcpseg.errors import LcpsegError, ScanError, SettingsError
from lcpseg.files import Paths, clear_partial_outputs, to_paths, validate_output_path
from lcpseg.io import OutputPlan, ReadOptions, Scan, open_scan
from lcpseg.io.discovery import discover_inputs
from lcpseg.io.identity import compute_full_digest
from lcpseg.io.provenance import read_stored_provenance, write_provenance_sidecar
from lcpseg.nn.devices import use_one_torch_thread
from lcpseg.nn.model import Model, load_model
from lcpseg.objects.files import ObjectFile, find_objects, map_files, stack_coordinates, validate_point_count
from lcpseg.objects.voting import ObjectClassifier
from lcpseg.progress import SILENT, Progress


@dataclass(frozen=True)
class ObjectResult:
    input: Path
    status: Literal["done", "skipped", "failed"] = "done"
    error: LcpsegError | None = None
    name: str | None = None  # its class; for a parts model, its category
    confidence: float | None = None  # the probability of that class
    output: Path | None = None  # the copy with parts
    parts: dict[int, int] = field(default_factory=dict)  # the point count of each part code
    points: int | None = None
    seconds: float | None = None
    model: str | None = None

    def as_json(self) -> dict[str, Any]:
        """The line that `--json` prints."""
        line = {
            "input": str(self.input),
            "status": self.status,
            "error": self.error and str(self.error),
            "class": self.name,
            "confidence": self.confidence,
            "output": self.output and str(self.output),
            "classes": self.parts or None,
            "points": self.points,
            "seconds": self.seconds,
            "model": self.model,
        }
        return {key: value for key, value in line.items() if value is not None}


def classify(
    inputs: Paths,
    model: Model | str | Path,
    output: str | Path | None = None,
    *,
    category: str | None = None,
    votes: int = OBJECT_VOTES,
    reading: ReadOptions | None = None,
    device: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    upgrade: bool = False,
    progress: Progress = SILENT,
    on_result: Callable[[ObjectResult], None] = lambda _: None,
) -> list[ObjectResult]:
    """Return a result for each file in `inputs`, in order. A failure sets `error` and does not raise.

    A parts model writes a labelled copy of each file to `output`, by default `NAME.labelled.EXT`.
    """
    model = model if isinstance(model, Model) else load_model(model)
    classifier, results = ObjectClassifier(model, votes, device), list[ObjectResult]()
    if model.settings.task == "shape" and (output or upgrade):
        raise SettingsError("a shape model only names each object; drop --output and --upgrade")
    classifier.validate_category(category)

    def add_result(result: ObjectResult) -> None:
        results.append(result)
        on_result(result)

    def add_failure(path: Path, error: LcpsegError) -> None:
        add_result(ObjectResult(path, "failed", error))

    def classify_file(file: ObjectFile) -> ObjectResult:
        start_time = time.perf_counter()
        try:
            validate_point_count(scan := open_scan(file.path, reading))
            if model.settings.task == "shape":
                result = _classify_shape(classifier, file, scan)
            else:
                file_category = category or classifier.infer_category(file)
                destination = destinations[file.canonical_path]
                result = _write_parts(
                    classifier, model, file, scan, file_category, destination, overwrite, upgrade
                )
        except LcpsegError as error:
            # A copy without the traceback, which would keep the point arrays in memory.
            return ObjectResult(file.path, "failed", type(error)(str(error)))
        return replace(result, model=model.name, seconds=round(time.perf_counter() - start_time, 3))

    files = find_objects(paths := to_paths(inputs), "label", progress, add_failure)
    if model.settings.task == "parts":
        destinations = _plan_destinations(paths, files, output)
        files = [file for file in files if file.canonical_path in destinations]  # the rest lie under `output`
    for result in map_files(classify_file, files, threads, progress):
        add_result(result)
    return results


def classify_points(
    xyz: ArrayLike,
    model: Model | str | Path,
    *,
    category: str | None = None,
    votes: int = OBJECT_VOTES,
    device: str | None = None,
) -> dict[str, float] | np.ndarray:
    """Classify one object, whose points `xyz` are (n, 3) with z up.

    A shape model returns each class's probability, highest first; a parts model, each point's part code.
    """
    points = np.asarray(xyz, np.float64)
    if points.ndim != 2 or points.shape[1] != 3:
        raise ScanError(f"xyz must have shape (n, 3), not {points.shape}")
    classifier = ObjectClassifier(model if isinstance(model, Model) else load_model(model), votes, device)
    classifier.validate_category(category)
    normalised = classifier.prepare_object(points, "xyz")
    with use_one_torch_thread():
        if classifier.settings.task == "shape":
            return classifier.predict_probabilities(normalised)
        return classifier.predict_all_parts(points, normalised, category or classifier.infer_category(None))


def _plan_destinations(
    inputs: list[Path], files: list[ObjectFile], output: str | Path | None
) -> dict[Path, Path]:
    """Map canonical input paths to outputs. Unlike `discover_inputs`, follow linked class directories."""
    pairs = discover_inputs(inputs, [], output, lambda *_: None)
    destinations = {ObjectFile(pair.source, Path()).canonical_path: pair.destination for pair in pairs}
    linked_directories: dict[Path, Path] = {}
    for file in files:
        if file.canonical_path not in destinations and len(file.relative_path.parts) > 1:
            directory = file.path.parents[len(file.relative_path.parts) - 2]
            if directory.is_symlink():
                linked_directories[directory] = Path(file.relative_path.parts[0])
    for directory, name in linked_directories.items():
        destinations = _plan_destinations([directory], [], output and f"{Path(output, name)}/") | destinations
    return destinations


def _classify_shape(classifier: ObjectClassifier, file: ObjectFile, scan: Scan) -> ObjectResult:
    xyz = stack_coordinates(file, scan.read_chunks())
    probabilities = classifier.predict_probabilities(classifier.prepare_object(xyz, file.path))
    name, probability = next(iter(probabilities.items()))
    return ObjectResult(file.path, name=name, confidence=round(probability, 4), points=len(xyz))


def _write_parts(
    classifier: ObjectClassifier,
    model: Model,
    file: ObjectFile,
    scan: Scan,
    category: str,
    output: Path,
    overwrite: bool,
    upgrade: bool,
) -> ObjectResult:
    part_codes, reading = model.settings.get_part_codes(category), scan.options
    provenance = {
        "model": model.name,
        "sha256": model.sha256,
        "category": category,
        "names": {str(code): f"{category} {code}" for code in part_codes},
        "options": {
            "votes": classifier.votes,
            "upgrade": upgrade,
            "keep_bytes": reading.keep_bytes,
            "units": reading.units,
            "crs": reading.crs,
            "columns": reading.columns,
        },
        "input": compute_full_digest(file.path),
    }
    can_skip = model.sha256 and not overwrite and output.exists()
    if can_skip and provenance.items() <= read_stored_provenance(output).items():
        return ObjectResult(file.path, "skipped", name=category, output=output)
    validate_output_path(output, overwrite)
    plan = OutputPlan(part_codes, upgrade=upgrade, provenance=provenance)
    scan.check_output(output, plan)
    xyz, existing_codes = stack_coordinates(file, chunks := list(scan.read_chunks())), np.zeros(0, np.uint8)
    if scan.has_las_classes:  # noise and withheld points keep their class, as in `predict`
        existing_codes = np.concatenate(
            [existing_codes, *(chunk.classification for chunk in chunks if chunk.classification is not None)]
        )
        xyz[np.flatnonzero(np.isin(existing_codes, np.setdiff1d(NOISE_CODES, part_codes)))] = np.nan
    codes = classifier.predict_all_parts(xyz, classifier.prepare_object(xyz, file.path), category)
    if len(existing_codes):
        codes = np.where(np.isfinite(xyz).all(axis=1), codes, existing_codes)
    clear_partial_outputs(output)
    scan.write_labelled(
        output,
        plan,
        codes,
        before_rename=lambda content: write_provenance_sidecar(output, content, provenance),
    )
    counts = {code: count for code, count in enumerate(np.bincount(codes).tolist()) if count}
    return ObjectResult(file.path, name=category, output=output, parts=counts, points=len(xyz))
