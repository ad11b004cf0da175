import os
import re
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from survey.tile_helpers import split_tiles

from lcpseg.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_in_docs(pattern, *pages):
    texts = ((ROOT / "docs" / page).read_text(encoding="utf-8") for page in pages)
    return [match for text in texts for match in re.findall(pattern, text, re.DOTALL)]


EXAMPLES = find_in_docs(r"```python\n(.*?)```", "python.md", "surveys.md")
COMMANDS = find_in_docs(r"\n    ([^\n]*lcpseg predict[^\n]*)", "predicting.md", "surveys.md")


@pytest.fixture
def scans(village, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    village.write("scan.laz", labelled=False)
    village.write("labelled/village.laz")
    split_tiles(village.xyz, "survey", 2, 1)


@contextmanager
def slurm_on_loopback(**options):
    """Slurm's options make a real job script, but the one worker is a thread of this process."""
    from dask_jobqueue.slurm import SLURMJob
    from distributed import LocalCluster

    assert "--nthreads 1" in SLURMJob("tcp://127.0.0.1:1", name="docs", **options).job_script()
    addresses = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    worker = {"n_workers": 1, "threads_per_worker": 1, "processes": False}
    with LocalCluster(host="127.0.0.1", protocol="tcp://", **addresses, **worker) as cluster:
        yield SimpleNamespace(scale=lambda jobs: None, scheduler_address=cluster.scheduler_address)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.splitlines()[-1][:20])
def test_python_examples_run(example, scans, monkeypatch, capsys):
    if "SLURMCluster" in example:
        monkeypatch.setattr(pytest.importorskip("dask_jobqueue"), "SLURMCluster", slurm_on_loopback)
    exec(example, {})
    printed = capsys.readouterr().out
    assert (printed or Path("site.safetensors").exists()) and not re.search("failed|Error", printed)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[:50])
def test_predict_examples_run(command, scans, airborne):
    if "|" not in command:
        airborne.save(Path("site.safetensors"))
        if "scan.ply" in command:
            CliRunner().invoke(main, ["predict", "scan.laz", "-o", "scan.ply"])
        assert CliRunner().invoke(main, shlex.split(command, comments=True)[1:]).exit_code == 0
    elif os.name == "posix":
        command = command.replace("lcpseg", f"{shlex.quote(sys.executable)} -m lcpseg")
        assert subprocess.run(command, shell=True, capture_output=True).returncode == 0
    else:
        pytest.skip("needs a POSIX shell")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
