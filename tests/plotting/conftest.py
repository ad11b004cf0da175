from evaluation.conftest import open3d, scans  # noqa: F401 (fixtures)
