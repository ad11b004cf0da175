"""`python -m lcpseg.simulation DIRECTORY` writes a simulated training set."""

from functools import partial
from pathlib import Path

import click

from lcpseg.errors import LcpsegError
from lcpseg.simulation.landscapes import LANDSCAPES
from lcpseg.simulation.training_set import run_tasks, write_scene
from lcpseg.threads import count_available_cores


@click.command()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path))
@click.option("--scenes", type=click.IntRange(min=1), default=90, show_default=True, help="Scans to write.")
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, show_default=True, help="The first scan's seed."
)
@click.option("--street", is_flag=True, help="Mobile and tripod scans instead of airborne ones.")
@click.option("--landscapes", metavar="NAMES", help="Only these airborne ones, such as village,city.")
@click.option("--processes", type=click.IntRange(min=1), help="Worker processes.  [default: available cores]")
def main(
    directory: Path, scenes: int, seed: int, street: bool, landscapes: str | None, processes: int | None
) -> None:
    """Write labelled, simulated scans as DIRECTORY/<kind of scene>/<seed>.laz, overwriting files."""
    if street and landscapes:
        raise click.UsageError("--landscapes are airborne; drop it or --street")
    names = landscapes.split(",") if landscapes else list(LANDSCAPES)
    task = partial(write_scene, directory, None if street else names)
    process_count = min(processes or count_available_cores(), scenes)
    try:
        for path, point_count in run_tasks(task, range(seed, seed + scenes), process_count):
            click.echo(f"{path}: {point_count:,} points", err=True)
    except LcpsegError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
