import sys
from unittest.mock import MagicMock

import numpy as np
import pytest
from evaluation.scans import PREDICTED, TRUE, write


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    """`out.laz` and `truth.laz`, in the working directory."""
    monkeypatch.chdir(tmp_path)
    write("truth.laz", TRUE)
    write("out.laz", PREDICTED, confidence=np.linspace(0.3, 1, len(TRUE), dtype=np.float32))


@pytest.fixture
def open3d(monkeypatch):
    """Stands in for Open3D, with a window that is closed at once. Its cloud is `open3d.cloud`."""
    module = MagicMock()
    module.utility.Vector3dVector = lambda values=(): np.asarray(values)
    module.visualization.Visualizer.return_value.poll_events.return_value = False

    def cloud(points):
        module.cloud = MagicMock(points=points, normals=np.tile([0, 0, 1], (len(points), 1)))
        return module.cloud

    module.geometry.PointCloud = cloud
    monkeypatch.setitem(sys.modules, "open3d", module)
    monkeypatch.setenv("DISPLAY", "stand-in")
    return module
