"""Implements `compare --explain`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from oakbench.command_trials import OPERATION, TRACK, CommandTrials
from oakbench.comparisons.commands import command_run
from oakbench.devloop.explain import explain, explaining_tools
from oakbench.reporting.markup import Block
from oakbench.reporting.report import Report
from oakbench.runner.setup import Setup


def explain_commands(setup: Setup[CommandTrials], report: Report, results: Path) -> Iterator[Block]:
    """Count each command that was ranked against the first of its group."""
    for section in report.sections:
        first, *others = section.layout.columns
        for name in others:
            commands = {each: setup.trials.commands[each] for each in (first, name)}
            counted = replace(
                setup,
                settings=replace(setup.settings, purpose="counters", subjects=(first, name)),
                plan=replace(setup.plan, subjects=(first, name)),
                trials=CommandTrials(commands, setup.trials.settings, explaining_tools()),
            )
            with command_run(counted, results, latest=False) as run:
                explanation = explain(run, section.layout.conditions.scenario, TRACK, OPERATION)
            yield from explanation.blocks(f"From `{first}` to `{name}`")
