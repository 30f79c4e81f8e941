"""Slows one operation of the real git by a known amount, with a wrapper script that only tests the gate."""

import math
import shlex
from dataclasses import replace

from oakbench.calibration.context import LANE, CalibrationContext, UnavailableError
from oakbench.devloop.setup import gate_setups
from oakbench.reporting import statistics
from oakbench.reporting.statistics import Ratio
from oakbench.rows.metrics import TIME
from oakbench.runner.run import Run
from oakbench.scenarios.steps import EditStep
from oakbench.subjects.checkout import Checkout

SCENARIO, OPERATION, SUBCOMMAND = "tiny_text", "diff.dirty", "diff"
# The script does not exec after the loop, because Cachegrind would then drop the loop's instructions.
_WRAPPER = """#!/bin/sh
[ "$*" = {subcommand} ] || exec {program} "$@"
left={spins}
while [ "$left" -gt 0 ]; do left=$((left - 1)); done
{program} "$@"
exit
"""
_SIZING_SPINS = 2000
_ROUNDS, _CALLS = 20, 6


def write_wrapper(context: CalibrationContext, name: str, spins: int) -> str:
    """Write a script that loops `spins` times before the operation, and return its path."""
    path, program = context.scratch / name, shlex.quote(str(context.subject().program))
    path.write_text(_WRAPPER.format(subcommand=SUBCOMMAND, program=program, spins=spins))
    path.chmod(0o755)
    return str(path)


def arms(context: CalibrationContext, spins: int) -> tuple[str, str]:
    """Write the wrappers of the baseline and of the slowed candidate, and return their paths."""
    return write_wrapper(context, "plain", 0), write_wrapper(context, "spins", spins)


def measure_slowdown(context: CalibrationContext, spins: int) -> Ratio:
    """Measure how much the spins slow the operation, in a fixed number of rounds that no gate sees."""
    options = {"seed": context.seed, "workdir": str(context.scratch), "scenarios": (SCENARIO,)}
    (setup,) = gate_setups(options, context.catalog, [LANE], arms(context, spins), None)
    logs = []
    with Run.start(setup, context.scratch / "results") as run:
        for number in range(2, 2 + context.scaled(_ROUNDS, 3)):
            round_ = setup.plan.round(SCENARIO, setup.plan.tracks[0], number)
            rows = {row["subject"]: row for row in run.run_round(replace(round_, calls={OPERATION: _CALLS}))}
            before, after = (rows[name] for name in setup.plan.subjects[:2])
            if bad := next((row for row in (before, after) if row["status"] != "ok"), None):
                raise UnavailableError(
                    f"{OPERATION} is {bad['status']}: {bad['detail'] or bad['skip_reason']}"
                )
            logs.append(math.log(after[TIME] / before[TIME]))
    shift = statistics.paired_shift(logs)
    return Ratio.from_logs(shift.estimate, *shift.interval(0.05) or ())


def spins_to_double(context: CalibrationContext) -> float:
    """Estimate the spins that double the operation's time, from a slowdown large enough to measure well."""
    return _SIZING_SPINS / max(measure_slowdown(context, _SIZING_SPINS).estimate - 1, 0.05)


def edited_repository(context: CalibrationContext) -> Checkout:
    """Create the scenario's repository with its first edit applied, as the slowed operation finds it."""
    fixture, steps = context.fixture(SCENARIO), context.catalog.lanes[LANE].scenarios[SCENARIO].steps
    checkout = context.repository(SCENARIO, fixture)
    list(next(step.edit for step in steps if isinstance(step, EditStep)).apply(fixture, checkout.work, 1))
    return checkout
