"""The `lcpseg` command. Its modules import torch and numba only when a subcommand runs, so help is fast."""

import errno
import sys
from typing import Any

import click

from lcpseg.cli.classify import classify
from lcpseg.cli.describe import info, models
from lcpseg.cli.evaluate import evaluate
from lcpseg.cli.predict import demo, predict
from lcpseg.cli.render import render, view
from lcpseg.cli.terminal import print_error
from lcpseg.cli.train import train
from lcpseg.errors import LcpsegError, SettingsError


class ErrorHandlingGroup(click.Group):
    """Converts expected exceptions to one line on stderr and an exit status."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except LcpsegError as error:
            print_error(error)
            sys.exit(2 if isinstance(error, SettingsError) else 1)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):  # `filename` is None for stdout
                print_error(f"{error.filename or 'stdout'}: {error.strerror}; free some space")
            elif error.filename is not None:
                print_error(f"{error.filename}: {error.strerror}; check the path and its permissions")
            else:
                raise
            sys.exit(1)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(130)


@click.group(
    cls=ErrorHandlingGroup,
    commands=[classify, demo, evaluate, info, models, predict, render, train, view],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="lcpseg")
def main() -> None:
    """Label every point of a lidar scan: ground, vegetation, building and more.

    \b
    Examples:
      lcpseg demo
      lcpseg predict scan.laz
      lcpseg render scan.labelled.laz
    """
