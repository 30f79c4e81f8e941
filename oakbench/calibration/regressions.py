"""Runs the default gate on pairs of git releases between which a command is known to have changed speed."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

from oakbench.calibration.context import CalibrationContext, Figure
from oakbench.calibration.gates import run_gate, slower_checks

_CASES = Path(__file__).with_name("regressions.toml")


def real_regressions(context: CalibrationContext) -> Iterator[Figure]:
    """A case is found only if the verdict calls one of its operations slower, in a metric of time."""
    cases = tomllib.loads(_CASES.read_text(encoding="utf-8"))["cases"]
    verdicts = {}
    for case in cases[: context.scaled(len(cases))]:
        if (arms := (f"git@{case['fast']}", f"git@{case['slow']}")) not in verdicts:
            context.announce(f"gating {arms[1]} against {arms[0]}")
            verdicts[arms] = run_gate(context, arms, f"--seed={context.seed}")
        verdict = verdicts[arms]
        slower = slower_checks(verdict)
        hits = [check for check in slower if check["operation"] in case["operations"]]
        others = ", ".join(
            dict.fromkeys(c["operation"] for c in slower if c["operation"] not in case["operations"])
        )
        found = (
            f"{hits[0]['operation']} {hits[0]['ratio']['estimate']:.2f}x in {hits[0]['metric']}"
            if hits
            else "missed"
        )
        yield Figure(
            f"{'held out: ' if case.get('held_out') else ''}`{case['command']}`, {arms[1]} against {arms[0]}",
            f"{found}; {verdict['verdict']} in {verdict['spent_s']:.0f} s"
            + (f"; also slower: {others}" if others else ""),
            "named",
            bool(hits),
        )
