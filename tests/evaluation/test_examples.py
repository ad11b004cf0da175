import re
import shutil
from pathlib import Path

import pytest
from evaluation.scans import PREDICTED, label, run, write_model

from lcpseg.cli import main

PAGE = (Path(__file__).parents[2] / "docs/checking.md").read_text(encoding="utf-8")
HELP = [main.commands[command_name].help for command_name in ("evaluate", "info", "models", "render", "view")]
COMMANDS = sorted(
    {line for text in [PAGE, *HELP] for line in re.findall(r"^ +lcpseg (.*)", text, re.MULTILINE)}
)
SCRIPTS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def named_files(scans):
    for directory, source in [("labelled", "out.laz"), ("truth", "truth.laz")]:
        Path(directory).mkdir()
        shutil.copy(source, f"{directory}/a.laz")
    shutil.copy("truth.laz", "scan.laz")
    for name in ("scan.labelled.laz", "out.ply"):
        label("scan.laz", name, PREDICTED)
    write_model("site.safetensors", {2: "ground", 6: "building"})


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_run(command, open3d):
    small = ["--size", "200"] if command.startswith("render") else []
    result = run(*command.split(), *small)
    assert result.exit_code == 0, result.stderr
    assert result.stdout or list(Path().glob("*.png")) or len(open3d.cloud.points)


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.splitlines()[2][:20])
def test_scripts_run(script, capsys):
    exec(script, {})
    assert capsys.readouterr().out
