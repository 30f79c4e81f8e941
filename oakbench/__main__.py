"""`python -m oakbench`."""

from oakbench.cli.dispatch import run_as_program

run_as_program()
