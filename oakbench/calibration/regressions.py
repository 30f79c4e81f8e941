"""Runs the default gate on pairs of git releases between which a command is known to have changed speed."""

import tomllib
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from oakbench.calibration.context import CalibrationContext, Figure
from oakbench.calibration.gates import run_gate, slower_checks
from oakbench.rows.metrics import TIME

_CASES = Path(__file__).with_name("regressions.toml")


def real_regressions(context: CalibrationContext) -> Iterator[Figure]:
    """A case is found only if the verdict calls one of its operations slower, in a metric of time."""
    cases = tomllib.loads(_CASES.read_text(encoding="utf-8"))["cases"]

    @cache
    def gate(fast: str, slow: str) -> dict[str, Any]:
        context.announce(f"gating {slow} against {fast}")
        return run_gate(context, (fast, slow), f"--seed={context.seed}")

    for case in cases[: context.scaled(len(cases))]:
        fast, slow, operations = f"git@{case['fast']}", f"git@{case['slow']}", case["operations"]
        what = f"{'held out: ' if case.get('held_out') else ''}`{case['command']}`, {slow} against {fast}"
        if operations:
            measured, is_found = _describe(gate(fast, slow), operations)
            yield Figure(what, measured, "named", is_found)
        else:
            yield Figure(what, "missed: no operation runs the command", "named", False)


def _describe(verdict: dict[str, Any], operations: Collection[str]) -> tuple[str, bool]:
    """Return what the verdict says is slower, and whether that includes one of `operations`."""
    slower = sorted(slower_checks(verdict), key=lambda check: check["metric"] != TIME)
    hit = next((check for check in slower if check["operation"] in operations), None)
    found = f"{hit['operation']} {hit['ratio']['estimate']:.2f}x in {hit['metric']}" if hit else "missed"
    text = f"{found}; {verdict['verdict']} in {verdict['spent_s']:.0f} s"
    if others := sorted({check["operation"] for check in slower}.difference(operations)):
        text += f"; also slower: {', '.join(others)}"
    return text, hit is not None
