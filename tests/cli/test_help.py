import re
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from lcpseg.cli import main, options

MAX_OPTIONS_PER_HEADING = 8

for_each_command = pytest.mark.parametrize("command_name", sorted(main.commands))


def get_help(command, *arguments):
    result = CliRunner().invoke(command, [*arguments, "--help"])
    assert result.exit_code == 0
    return result.stdout


def parse_sections(text):
    """The first name of each option, by heading."""
    found = re.findall(r"^(\S.*):\n((?:  .*\n)+)", text, re.MULTILINE)
    return {heading: re.findall(r"^  (-[\w-]+)", rows, re.MULTILINE) for heading, rows in found}


@for_each_command
def test_help_has_an_example(command_name):
    assert re.search(rf"Examples?:\n +lcpseg {command_name}\b", get_help(main, command_name))


@for_each_command
def test_many_options_are_grouped(command_name):
    listed = parse_sections(get_help(main, command_name))
    assert listed
    assert [heading for heading, names in listed.items() if len(names) > MAX_OPTIONS_PER_HEADING] == []


@for_each_command
def test_every_option_is_explained(command_name):
    arguments = [each for each in main.commands[command_name].params if isinstance(each, click.Option)]
    assert [each.name for each in arguments if not (each.help or "").partition("[default")[0].strip()] == []


def test_groups_keep_their_order_and_their_own_headings():
    @click.command(cls=options.GroupedCommand)
    @click.option("--loose")
    @options.group("Outer", click.option("--a"), options.group("Inner", click.option("--b")))
    @options.group("Outer", click.option("--c"))
    def command(**arguments):
        pass

    assert list(parse_sections(get_help(command)).items()) == [
        ("Outer", ["--a", "--c"]),
        ("Inner", ["--b"]),
        ("Other options", ["--loose", "--help"]),
    ]


def test_help_imports_nothing_heavy():
    script = """
import sys
from lcpseg.cli import main

for arguments in [[], *([command_name] for command_name in main.commands)]:
    main([*arguments, "--help"], standalone_mode=False)
sys.exit(" ".join({"torch", "numba", "numpy", "rich"} & sys.modules.keys()) or 0)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
