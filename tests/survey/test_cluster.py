"""A real Dask scheduler and two workers, on loopback."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from survey.tile_helpers import SMALL_PILLARS, get_statuses, read_tree, split_tiles

import lcpseg
from lcpseg import PredictOptions
from lcpseg.errors import SettingsError
from lcpseg.survey import cluster

distributed = pytest.importorskip("distributed")

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
# Loaded by one worker: it is killed with one output of its job written and the next half done.
DIE_MIDWAY = """
import itertools, os, pathlib
renames, rename = itertools.count(1), pathlib.Path.replace
def replace(path, target):
    if next(renames) == 2:
        os.kill(os.getpid(), 9)
    return rename(path, target)
pathlib.Path.replace = replace
"""


@pytest.fixture
def dask(tmp_path, monkeypatch):
    """The scheduler's address and the workers' processes, whose working directory is not ours."""
    (home := tmp_path / "cluster").mkdir()
    (home / "die_midway.py").write_text(DIE_MIDWAY)
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(home))
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
            log = stack.enter_context((home / "log").open("ab"))
            process = stack.enter_context(subprocess.Popen(command, cwd=home, stdout=log, stderr=log))
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        while not (file := home / "scheduler.json").exists() or not file.read_text().endswith("}"):
            assert scheduler.poll() is None, (home / "log").read_text()
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        worker = ["worker", address, "--nthreads", "1", "--no-nanny"]
        workers = start(*worker, "--preload", "die_midway.py"), start(*worker)
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers


def test_a_cluster_that_loses_a_worker_writes_the_bytes_of_a_local_run(xyz, dask):
    address, (killed_worker, other_worker) = dask
    bad, *_ = split_tiles(np.vstack([xyz, xyz + np.array([70, 0, 0])]), "in", 4, 2)
    bad.write_bytes(bad.read_bytes()[:5000])
    local = lcpseg.label_survey("in", "local", options=SMALL_PILLARS)
    remote = lcpseg.label_survey("in", "remote", options=SMALL_PILLARS, scheduler=address)
    assert killed_worker.poll() is not None and other_worker.poll() is None
    assert get_statuses(remote) == get_statuses(local) and len(remote) == 8
    assert {result.output.parent for result in remote} == {Path("remote")}
    assert read_tree("remote") == read_tree("local")


def test_a_mistyped_address_is_rejected_before_any_work():
    with pytest.raises(SettingsError, match="check the address"):
        lcpseg.label_survey("in.laz", scheduler="tpc://127.0.0.1:8786")


def test_the_workers_of_a_machine_take_its_gpus_round_robin(monkeypatch):
    slots = {"tcp://a:1": 1, "tcp://a:2": 1, "tcp://a:3": 1, "tcp://b:1": 1}
    monkeypatch.setattr(cluster.torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(distributed, "get_client", lambda: SimpleNamespace(nthreads=lambda: slots))

    def device(address, **options):
        monkeypatch.setattr(distributed, "get_worker", lambda: SimpleNamespace(address=address))
        return cluster._assign_worker_resources(PredictOptions(**options)).device

    assert list(map(device, slots)) == ["cuda:0", "cuda:1", "cuda:0", "cuda:0"]
    assert device("tcp://a:2", device="cpu") == "cpu"
