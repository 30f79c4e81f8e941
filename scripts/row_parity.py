#!/usr/bin/env python3
"""Same as `oakbench parity`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from oakbench.cli.dispatch import run_as_program

run_as_program(["parity"])
