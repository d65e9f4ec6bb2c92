"""`python -m reach_core` is the `reach` command."""

from reach_core.cli import main

main(prog_name="reach")
