"""Show a scan, or a directory of tiles, in an Open3D window."""

import io
import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from lcpseg.errors import LcpsegError, ScanError, SettingsError
from lcpseg.evaluation.sampling import ReservoirSampler, compute_robust_bounds
from lcpseg.io import ReadOptions
from lcpseg.plotting.coloured_cloud import ColourOptions, open_coloured_cloud
from lcpseg.progress import SILENT, Progress

_ALTERNATIVE = "use `lcpseg render`"
_POLL_INTERVAL = 1 / 120  # seconds
_LIGHT_DIRECTION = np.array([-0.4, 0.3, 0.866])  # from the north-west, as in the top view


def view(
    source: str | Path,
    colours: ColourOptions | None = None,
    *,
    max_points: int = 2_000_000,
    reading: ReadOptions | None = None,
    on_legend: Callable[[tuple[int, int, int], str], None] | None = None,
    progress: Progress = SILENT,
) -> None:
    """Show up to `max_points` of `source`, sampled uniformly, until the window is closed.

    The window has no legend, so `on_legend` is called with each RGB colour, from 0 to 255, and its label.
    """
    if max_points < 1:
        raise SettingsError(f"--max-points must be 1 or more, not {max_points}")
    cloud = open_coloured_cloud(Path(source), colours or ColourOptions(), reading, progress)
    open3d, sampler, colouring = load_open3d(), ReservoirSampler(max_points), cloud.colouring
    for batch in cloud.read_batches(progress):
        sampler.add_points(batch.select_finite())
    if not sampler.added_count:
        raise ScanError(f"{source}: has no points to show; give another scan")
    points = sampler.get_sample()
    xyz = points.xyz
    low, high = compute_robust_bounds(xyz)
    centre = np.round((low + high) / 2)
    # A distant outlier would make the camera zoom out too far.
    inliers = (abs(xyz - (low + high) / 2) <= (high - low).max()).all(axis=1)
    colouring.fit(points.values)
    palette_indices = colouring.compute_palette_indices(points.values)

    origin = ", ".join(f"{axis:z.0f}" for axis in centre)
    progress.say(
        f"{source}: showing {inliers.sum():,} of {sampler.added_count:,} points, in metres from {origin}"
    )
    if on_legend:
        entries = colouring.build_legend(np.bincount(palette_indices, minlength=256))
        legend_lines = [
            *colouring.get_scale_ticks(),
            *((entry.palette_index, entry.name + entry.suffix) for entry in entries),
        ]
        for index, text in legend_lines:
            red, green, blue = np.rint(255 * colouring.palette[index]).astype(int).tolist()
            on_legend((red, green, blue), text)
    _show_window(open3d, xyz[inliers] - centre, colouring.palette[palette_indices[inliers]], cloud.title)


def load_open3d() -> ModuleType:
    """Import Open3D. Raise LcpsegError if that fails, or if there is no display."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise LcpsegError(f"there is no display for a window; connect with ssh -X, or {_ALTERNATIVE}")
    try:
        import open3d
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "open3d":
            raise LcpsegError(
                f'Open3D is missing; pip install "lcpseg[open3d]", or {_ALTERNATIVE}'
            ) from error
        raise LcpsegError(f"Open3D cannot be loaded ({error}); fix it, or {_ALTERNATIVE}") from error
    return open3d


def _show_window(open3d: ModuleType, xyz: np.ndarray, colours: np.ndarray, title: str) -> None:
    """Block until the window is closed. OpenGL has single precision, so `xyz` must be near the origin."""
    window, log = open3d.visualization.Visualizer(), io.StringIO()
    with redirect_stdout(log):  # where Open3D writes its messages
        is_open = window.create_window(ascii(title)[1:-1], 1280, 800)
        try:
            # With an unresponsive display, Open3D renders offscreen indefinitely, and only logs that.
            if not is_open or "offscreen" in log.getvalue().lower():
                raise LcpsegError(f"Open3D cannot open a window; check OpenGL, or {_ALTERNATIVE}")
            window.add_geometry(_build_shaded_cloud(open3d, xyz, colours))
            render_options = window.get_render_option()
            render_options.point_size = 3.0 if len(xyz) < 500_000 else 2.0
            render_options.background_color = [0.13, 0.14, 0.16]  # so that gaps look like shadows
            camera = window.get_view_control()
            camera.set_front([0, -0.8, 0.6])
            camera.set_up([0, 0, 1])
            camera.set_zoom(0.62)
            while window.poll_events():  # `run` would not return to Python for Ctrl-C
                time.sleep(_POLL_INTERVAL)
        finally:
            if is_open:
                window.destroy_window()


def _build_shaded_cloud(open3d: ModuleType, xyz: np.ndarray, colours: np.ndarray) -> Any:
    """Bake the lighting into `colours`, since Open3D's would add highlights and shift their hue."""
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(xyz))
    cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(10))
    brightness = 0.55 + 0.5 * abs(np.asarray(cloud.normals) @ _LIGHT_DIRECTION)
    cloud.normals = open3d.utility.Vector3dVector()
    cloud.colors = open3d.utility.Vector3dVector((colours * brightness[:, None]).clip(0, 1))
    return cloud
