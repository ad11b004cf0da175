"""The output file of one tile: validated before the network runs, and written with its provenance."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from lcpseg.classes import get_class_colour
from lcpseg.errors import OutputError
from lcpseg.files import clear_partial_outputs, validate_output_path
from lcpseg.inference.decoding import ClassRules
from lcpseg.inference.results import LabelStore
from lcpseg.inference.scoring import PillarScorer
from lcpseg.io import OutputPlan, Scan
from lcpseg.io.fields import get_bare_name
from lcpseg.io.identity import compute_full_digest, compute_sample_digest, stamp_mtime
from lcpseg.io.provenance import Provenance, read_stored_provenance, write_provenance_sidecar
from lcpseg.progress import Progress
from lcpseg.survey.jobs import OutputSpec
from lcpseg.survey.tiles import BoundsTracker
from lcpseg.tile_statistics import UncertainRegion


class TileWriter:
    """The constructor raises OutputError if the write would fail. Pass chunks through `bounds_tracker`."""

    def __init__(self, scorer: PillarScorer, scan: Scan, destination: Path, progress: Progress) -> None:
        self._scan, self._destination, self.bounds_tracker = scan, destination, BoundsTracker()
        self.rules, self._plan = plan_output(scorer, scan, destination)
        self._input_stat = scan.path.stat()
        digests = compute_sample_digest(scan.path), compute_full_digest(scan.path)
        self._provenance = Provenance(
            scorer.model.name, scorer.model.sha256, scorer.options.to_json(), *digests
        )
        if scan.read_provenance() is None and (columns := _find_name_collisions(scan, self._plan.extras)):
            progress.say(f"{destination}: new values replace the input's {', '.join(columns)}")
        if codes := ", ".join(map(str, self.rules.overflow_codes)):
            progress.say(
                f"{destination}: its point format holds codes up to 31, so class {codes} is written as 1; "
                "to keep it, pass --upgrade or --map"
            )

    def write_labels(
        self, labels: LabelStore, spec: OutputSpec, is_auto: bool, progress: Progress
    ) -> Provenance:
        destination, statistics = self._destination, labels.compute_statistics()
        validate_output_path(destination, spec.overwrite or self._is_already_written())
        statistics = replace(
            statistics,
            bounds=self.bounds_tracker.box,
            doubts=[
                UncertainRegion(round(mean, 3), *self._scan.convert_to_file_units(xyz))
                for mean, *xyz in statistics.doubts
            ],
            neighbours=spec.context.tile_count - len(spec.context.unreadable),
        )
        provenance = replace(self._provenance, is_auto=is_auto, context=spec.context, statistics=statistics)
        plan = replace(self._plan, provenance={**self._plan.provenance, **provenance.to_json()})

        def finalise_file(temporary_path: Path) -> None:
            # Without fsync, a power failure could leave a valid header, which a rerun trusts, and no points.
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            stamp_mtime(temporary_path, self._input_stat)
            write_provenance_sidecar(destination, temporary_path, plan.provenance)

        clear_partial_outputs(destination)
        extras = [labels.get_extra(index) for index in range(len(plan.extras))]
        with progress.stage("Writing", statistics.points) as advance:
            self._scan.write_labelled(destination, plan, labels.get_labels(), extras, advance, finalise_file)
        return provenance

    def _is_already_written(self) -> bool:
        """A retried job finds the outputs that it wrote before its worker was lost."""
        existing = self._destination.exists() and Provenance.parse(read_stored_provenance(self._destination))
        return bool(existing and existing.has_same_inputs(self._provenance))


@cache
def get_version() -> str:
    return version("lcpseg")


def plan_output(scorer: PillarScorer, scan: Scan, destination: Path) -> tuple[ClassRules, OutputPlan]:
    """Raise OutputError if `scan` cannot be written to `destination`.

    Codes that the format cannot store become unclassified for a shipped model, and are an error otherwise.
    """
    model, options, extras = scorer.model, scorer.options, scorer.decoder.extra_names
    palette = None
    if options.colorize:
        palette = np.round(255 * np.array(list(map(get_class_colour, range(256))))).astype(np.uint8)
    metadata: dict[str, object] = {"version": get_version(), "options": options.to_json()}
    metadata["fields"] = _list_added_fields(scan, extras)
    if not model.shipped:
        metadata["names"] = scorer.class_names
    plan = OutputPlan((), options.field, extras, palette, options.upgrade, metadata)
    can_clamp = model.shipped and not any(code > 31 for code in options.map.values())
    max_code = scan.get_max_code(destination, plan) if can_clamp else 255
    if scan.has_las_classes and get_bare_name(options.field or "") == get_bare_name(scan.class_field or ""):
        options = replace(options, field=None)  # it names the classification, whose codes need protection
    rules = ClassRules(model, options, max_code)
    plan = replace(plan, codes=rules.codes)
    scan.check_output(destination, plan)
    if (column := scan.get_label_column(destination, plan)) is not None:
        plan = replace(plan, provenance=metadata | {"column": column + 1})
    return rules, plan


def _list_added_fields(scan: Scan, extras: Sequence[str]) -> list[str]:
    """Return `extras` and the fields that earlier runs added. Raise if one collides with `scan`'s own."""
    stored = scan.read_provenance()
    stored_fields = (stored or {}).get("fields")
    earlier_fields = list(map(str, stored_fields)) if isinstance(stored_fields, list) else []
    collisions = set(_find_name_collisions(scan, extras)) - set(_find_name_collisions(scan, earlier_fields))
    if collisions and stored is not None:
        raise OutputError(
            f"{scan.path}: has a field {min(collisions)!r} of its own, which lcpseg does not replace; "
            "leave out the option that adds it, or rename the field"
        )
    return sorted({*earlier_fields, *extras})


def _find_name_collisions(scan: Scan, names: Sequence[str]) -> list[str]:
    """Return the fields of `scan` that a reader would match to one of `names`."""
    normalised = set(map(get_bare_name, names))
    return [name for name in scan.field_names if get_bare_name(name) in normalised] if normalised else []
