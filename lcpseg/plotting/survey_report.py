"""Write the HTML report of a survey run."""

from collections.abc import Sequence
from pathlib import Path

from lcpseg.errors import SettingsError
from lcpseg.files import atomic_output, clear_partial_outputs, validate_output_path
from lcpseg.io.scan import validate_output_location
from lcpseg.plotting.page import PAGE_START, render_survey_page
from lcpseg.plotting.page_tiles import ReportTile
from lcpseg.survey.run import SurveyRun
from lcpseg.survey.status import TileResult


def validate_report_path(path: Path, overwrite: bool) -> None:
    """Call before the run. An earlier report at `path` is replaced even without `overwrite`."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise SettingsError(f"{path}: the report is a web page; end its name with .html")
    validate_output_location(None, path)
    if path.exists():
        with path.open("rb") as file:
            validate_output_path(path, overwrite or file.read(len(PAGE_START)) == PAGE_START.encode())


def write_report(path: Path, results: Sequence[TileResult], run: SurveyRun, seconds: float) -> None:
    tiles = []
    for result in sorted(results, key=lambda result: result.input):
        tile = run.tiles.get(result.input)
        box = result.bounds or (tile and tile.box)
        tiles.append(
            ReportTile(
                name=str(result.input),
                output=str(result.output),
                status="stale" if result.stale else result.status,
                model=result.model,
                error=str(result.error or ""),
                classes=result.classes,
                neighbours=result.neighbours,
                confidence=result.confidence,
                low_confidence_points=result.doubts,
                crs_key=tile.crs_key.horizontal if tile else "",
                bounds=(*box.low[:2], *box.high[:2]) if box else None,
            )
        )
    page = render_survey_page(tiles, run.scorers.get_class_names(), seconds)
    clear_partial_outputs(path)
    with atomic_output(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
