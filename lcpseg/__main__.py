"""`python -m lcpseg`, which is also how `torchrun` starts it."""

from lcpseg.cli import main

main(prog_name="lcpseg")
