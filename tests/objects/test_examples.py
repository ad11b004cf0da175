import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from objects.generated import generate_object
from training.toys import write_las

from lcpseg.cli import main

PAGE = (Path(__file__).parents[2] / "docs/objects.md").read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def named_files(object_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(object_root / "train", "objects")
    shutil.copytree(object_root / "new", "new")
    write_las(Path("lamp.laz"), *generate_object("lamp", 50))


def test_commands_run():
    for command in re.findall(r"^ +lcpseg (.*)", PAGE, re.MULTILINE):
        invocation = CliRunner().invoke(main, command.replace("--minutes 5", "--minutes 0.002").split())
        assert invocation.exit_code == 0, invocation.stderr
        assert invocation.stdout or command.startswith("train")


def test_the_script_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    assert len(capsys.readouterr().out.splitlines()) == 9 + 2
