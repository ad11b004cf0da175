"""Write the scenes of a training set, from one process or several."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from lcpseg.simulation.airborne import simulate_training_scene
from lcpseg.simulation.street_level.simulate import get_district, simulate_street


def write_scene(output_directory: Path, landscapes: Sequence[str] | None, seed: int) -> tuple[Path, int]:
    """Write one scene, a street if `landscapes` is None. Returns its path and point count."""
    if landscapes is None:
        kind, scan = get_district(seed), simulate_street(seed)
    else:
        kind, scan = simulate_training_scene(seed, landscapes)
    path = output_directory / kind / f"{seed}.laz"
    scan.write(path)
    return path, len(scan.xyz)


def run_tasks(
    task: Callable[[int], tuple[Path, int]], seeds: range, process_count: int
) -> Iterator[tuple[Path, int]]:
    """Yield `task(seed)` in seed order. An exception cancels the tasks that have not started."""
    if process_count == 1:
        yield from map(task, seeds)
        return
    # A forked child can deadlock in the LAZ compressor's thread pool if the parent has used it.
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as executor:
        yield from executor.map(task, seeds)
