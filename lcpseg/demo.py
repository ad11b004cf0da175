"""The demo: simulate a village, label it with the shipped model and render the result."""

from pathlib import Path

from lcpseg import describe_model, label_file, load_model, render
from lcpseg.classes import name_codes
from lcpseg.files import validate_output_path
from lcpseg.io.discovery import default_output_path
from lcpseg.progress import SILENT, Progress
from lcpseg.simulation import demo_scan


def run_demo(output_directory: Path, overwrite: bool = False, progress: Progress = SILENT) -> None:
    scan_path, image_path = output_directory / "village.laz", output_directory / "village.png"
    for path in (scan_path, default_output_path(scan_path), image_path):
        validate_output_path(path, overwrite)
    model, scan = load_model("airborne"), demo_scan()
    scan.write(scan_path, labelled=False)
    progress.say(f"{scan_path}: a simulated scan of {len(scan.xyz):,} points")
    result = label_file(scan_path, model=model, overwrite=overwrite, progress=progress)
    names = name_codes(result.classes, describe_model(model.name).names)
    shares = (f"{names[code]} {count / result.points:.1%}" for code, count in result.classes.items())
    progress.say(f"{result.output}: {', '.join(shares)}")
    title = "A simulated village, labelled by the airborne model"
    render(result.output, image_path, title=title, overwrite=overwrite)
    progress.say(f"{image_path}: an image of the labels")
