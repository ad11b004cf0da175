import os
import signal
import subprocess
import sys

import pytest

# The real command, which signals itself once the output is half written.
SIGNAL_WHILE_WRITING = """
import os, sys
from lcpseg.cli import main
from lcpseg.inference.results import ResultColumn
ResultColumn.__getitem__ = lambda *_: os.kill(os.getpid(), int(sys.argv[1]))
main(["predict", "scan.laz", "--units", "m"])
"""

pytestmark = pytest.mark.skipif(os.name != "posix", reason="POSIX signals and limits")


@pytest.fixture(autouse=True)
def scan(village, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    village.write("scan.laz", labelled=False)


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_leaves_nothing(tmp_path, name, status):
    assert run_python("-c", SIGNAL_WHILE_WRITING, int(getattr(signal, name))).returncode == status
    assert [path.name for path in tmp_path.iterdir()] == ["scan.laz"]


def test_the_next_run_clears_up_after_a_kill(tmp_path):
    assert run_python("-c", SIGNAL_WHILE_WRITING, int(signal.SIGKILL)).returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob(".lcpseg-*/*"))) == 1
    assert run_python("-m", "lcpseg", "predict", "scan.laz").returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scan.labelled.laz", "scan.laz"]


def test_running_out_of_disk_space_is_one_line_and_leaves_nothing(tmp_path):
    import resource

    assert (
        run_python("-m", "lcpseg", "predict", "scan.laz", "-o", "warm/").returncode == 0
    )  # kernels are cached
    limit = resource.RLIMIT_FSIZE, (50_000, 50_000)
    result = run_python("-m", "lcpseg", "predict", "scan.laz", preexec_fn=lambda: resource.setrlimit(*limit))
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1 and "cannot be written" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scan.laz", "warm"]
