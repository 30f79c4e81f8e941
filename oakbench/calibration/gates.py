"""Measures how often the gate gives the right verdict.

It runs real gates of identical builds and replays their trials, runs real gates on planted slowdowns beside
hyperfine, and checks whether the counted pass finds a little extra work on a busy machine.
"""

import itertools
import json
import random
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from oakbench.calibration import wrappers
from oakbench.calibration.context import LANE, CalibrationContext, Figure, UnavailableError, format_rate
from oakbench.calibration.replays import ARMS, GateOutcome, RecordedTrials, ScenarioOperation, replay
from oakbench.devloop.check import State, Workload
from oakbench.devloop.evidence import Result
from oakbench.devloop.gate import Gate, GateLimits, new_evidence
from oakbench.devloop.setup import BUDGET_S, THRESHOLD, GateSetup, gate_setups
from oakbench.execution.counters import CountingTool, find_counters
from oakbench.reporting import statistics
from oakbench.results.reader import RowsFile
from oakbench.rows.metrics import TIME
from oakbench.runner.run import Run
from oakbench.subjects.checkout import Checkout

_REAL_GATES, _REPLAYS = 10, 200
_REPLAYED_METRICS = (TIME, "total_cpu_ms")
_HYPERFINE_RUNS = 30
_METRIC = "instructions"
_EXTRA_INSTRUCTIONS = 0.02
_SIZING_SPINS = 1000
_COUNTED_GATES = 3

_Judged = tuple[GateOutcome, ScenarioOperation | None]
"""A gate's outcome, and the operation that was slowed in it."""


@dataclass(frozen=True, slots=True)
class Target:
    """The share of gates that must, or may at most, have some outcome."""

    words: str
    holds: Callable[[GateOutcome, ScenarioOperation | None], bool]
    share: float
    at_least: bool = True

    def figure(self, what: str, outcomes: Sequence[_Judged], judged: bool) -> Figure:
        hits = sum(itertools.starmap(self.holds, outcomes))
        rate = hits / len(outcomes)
        return Figure(
            f"{what}: {self.words}",
            format_rate(hits, len(outcomes)),
            f"at {'least' if self.at_least else 'most'} {self.share:.0%}",
            (rate >= self.share if self.at_least else rate <= self.share) if judged else None,
        )


def _ends_in(result: Result, share: float, at_least: bool) -> Target:
    return Target(str(result), lambda outcome, _: outcome.result is result, share, at_least)


def _named(share: float, within_s: float | None = None) -> Target:
    def holds(outcome: GateOutcome, slowed: ScenarioOperation | None) -> bool:
        named_at = outcome.slower.get(slowed) if slowed else None
        return named_at is not None and (within_s is None or named_at <= within_s)

    return Target(f"named within {within_s:g} s" if within_s else "named", holds, share)


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    factor: float
    targets: tuple[Target, ...]
    slowed_share: float = 1
    """The share of the calls that are slowed. Only replays can slow some of them."""
    screened: bool = False
    """Whether replays slow the operations that are only screened, and not the others."""


IDENTICAL = Case("identical", 1, (_ends_in(Result.PASS, 0.9, True), _ends_in(Result.REGRESSED, 0.01, False)))
SLOWED = (
    Case("one operation 15% slower", 1.15, (_named(0.95),)),
    Case("one operation 1.3x", 1.3, (_named(0.95, 60),)),
)
_REPLAYED_ONLY = (
    Case("one screened operation 15% slower", 1.15, (_named(0.95),), screened=True),
    Case("one screened operation 1.3x", 1.3, (_named(0.95, 60),), screened=True),
    Case("one operation 10% slower", 1.1, (_ends_in(Result.PASS, 0.05, False),)),
    Case("5x in one call of ten", 5, (_ends_in(Result.PASS, 0.05, False), _named(0.5)), slowed_share=0.1),
)
_DECIDED_QUICKLY = Target(
    "decided within 30 s",
    lambda outcome, _: outcome.result is not Result.INCONCLUSIVE and outcome.seconds <= 30,
    0.9,
)


def identical_builds(context: CalibrationContext) -> Iterator[Figure]:
    """Gate the subject against itself, and replay those trials with and without a slowdown."""
    subject = context.subject().name
    stored = context.catalog.lanes[LANE].contract.metrics
    names = dict.fromkeys(part for name in _REPLAYED_METRICS for part in stored[name].sum_of or (name,))
    recording, outcomes = RecordedTrials([stored[name] for name in names]), list[_Judged]()
    for turn in range(context.scaled(context.real_gates or _REAL_GATES)):
        outcomes.append((_record_gate(context, recording, context.seed + turn), None))
        context.announce(f"gate {turn + 1}: {outcomes[-1][0].result} in {outcomes[-1][0].seconds:.0f} s")
    yield from _real_figures(f"real gates, identical {subject}", IDENTICAL.targets, outcomes)
    setup = _setup(context, context.seed, gated_metrics=_REPLAYED_METRICS)
    for case in (IDENTICAL, *SLOWED, *_REPLAYED_ONLY):
        replays = replay_many(recording, setup, case, context.scaled(_REPLAYS), context.seed)
        yield from (t.figure(f"replays, {case.name}", replays, context.effort >= 1) for t in case.targets)


def _setup(context: CalibrationContext, seed: int, **options: object) -> GateSetup:
    """Set up the gate that `oakbench devloop` runs by default. Below full effort, it has one scenario."""
    subject, scenarios = context.subject().name, None if context.effort >= 1 else (wrappers.SCENARIO,)
    given = {
        "seed": seed,
        "workdir": str(context.scratch),
        "screens": True,
        "scenarios": scenarios,
        **options,
    }
    return gate_setups(given, context.catalog, [LANE], (subject, subject), "git")[0]


def _record_gate(context: CalibrationContext, recording: RecordedTrials, seed: int) -> GateOutcome:
    run = Run.start(_setup(context, seed), context.scratch / "results")
    with Gate([run], GateLimits(budget_s=BUDGET_S * min(context.effort, 1))) as gate:
        verdict = gate.conclude(gate.sample(time.monotonic(), lambda _workload, _slower: None))
    if verdict.broken or verdict.unjudged:
        fault = [*verdict.broken, *verdict.unjudged][0]
        raise UnavailableError(f"{fault.operation} is {fault.status}: {fault.reason}")
    rounds = itertools.groupby(
        RowsFile(run.store.rows_path), lambda r: (r["scenario"], r["track"], r["round"])
    )
    for (scenario, track, number), rows in rounds:
        workload = Workload(LANE, scenario, track)
        recording.add_round(workload, rows, run.setup.plan.subjects, gate.round_seconds[workload][number - 1])
    return GateOutcome(verdict.verdict, {}, verdict.spent_s)


def replay_many(
    recording: RecordedTrials, setup: GateSetup, case: Case, count: int, seed: int
) -> list[_Judged]:
    """Replay `count` gates, in which each operation that the case is about takes its turn as the slow one."""
    rng, selection = random.Random(f"{seed}/{case.name}"), setup.trials.selection
    kind = selection.builds[setup.plan.subjects[0]].kind.name
    places = [p for p in recording.operations if selection.profile.is_screened(kind, *p) == case.screened]
    run = partial(replay, recording, budget_s=BUDGET_S, rng=rng)

    def next_factor() -> float:
        return case.factor if rng.random() < case.slowed_share else 1

    return [
        (run(evidence=new_evidence([setup], ARMS, THRESHOLD), slowed={place}, next_factor=next_factor), place)
        for place in itertools.islice(itertools.cycle(places), count)
    ]


def _real_figures(what: str, targets: Sequence[Target], outcomes: Sequence[_Judged]) -> Iterator[Figure]:
    """Real gates check that the replays are realistic. They are too few to be held to a target."""
    yield from (target.figure(what, outcomes, False) for target in targets)
    seconds = sorted(outcome.seconds for outcome, _ in outcomes)
    yield Figure(
        f"{what}: time", f"median {median(seconds):.0f} s, from {seconds[0]:.0f} to {seconds[-1]:.0f} s"
    )


def planted_slowdowns(context: CalibrationContext) -> Iterator[Figure]:
    """Run real gates on a wrapper that slows one operation, and one that is asked to rule out 5%."""
    context.tool("hyperfine")
    context.announce("sizing the slowdowns")
    doubling, turns = (
        wrappers.spins_to_double(context),
        range(context.scaled(context.real_gates or _REAL_GATES)),
    )
    trial_run = (
        []
        if context.effort >= 1
        else ["--scenarios", wrappers.SCENARIO, f"--budget={BUDGET_S * context.effort}"]
    )
    for case in SLOWED:
        spins = round((case.factor - 1) * doubling)
        yield Figure(f"{case.name}, measured apart", str(wrappers.measure_slowdown(context, spins)))
        arms, outcomes, different = wrappers.arms(context, spins), list[_Judged](), []
        for turn in turns:
            context.announce(f"{case.name}: gate {turn + 1}")
            verdict = run_gate(context, arms, f"--seed={context.seed + turn}", *trial_run)
            outcomes.append((outcome_of(verdict), (wrappers.SCENARIO, wrappers.OPERATION)))
            different.append(_hyperfine_says_different(context, arms))
        yield from _real_figures(f"real gates, {case.name}", case.targets, outcomes)
        yield Figure(f"hyperfine, {case.name}: different", format_rate(sum(different), len(different)))
    flags, subject = (
        ["--threshold=5%", f"--operations={wrappers.OPERATION}", *trial_run],
        context.subject().name,
    )
    verdicts = (
        run_gate(context, (subject, subject), f"--seed={context.seed + turn}", *flags) for turn in turns
    )
    outcomes = [(outcome_of(verdict), None) for verdict in verdicts]
    yield from _real_figures("real gates, identical, 5% in one operation", [_DECIDED_QUICKLY], outcomes)


def run_gate(context: CalibrationContext, arms: tuple[str, str], *flags: str) -> dict[str, Any]:
    """Run `oakbench devloop` on the two subjects or programs, and return its JSON verdict."""
    builds = ["--baseline", arms[0], "--candidate", arms[1]]
    places = ["--results", str(context.scratch / "results"), "--workdir", str(context.scratch)]
    result = context.python(
        "-m", "oakbench", "devloop", *builds, *places, "--format=json", *flags, codes=(0, 1, 3)
    )
    return dict(json.loads(result.stdout))


def slower_checks(verdict: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        check for check in verdict["checks"] if check["state"] == State.REGRESSED and check["unit"] == "ms"
    ]


def outcome_of(verdict: dict[str, Any]) -> GateOutcome:
    """Return the outcome of a real gate. An operation counts as named when the gate ends."""
    slower = {(check["scenario"], check["operation"]): verdict["spent_s"] for check in slower_checks(verdict)}
    return GateOutcome(Result(verdict["verdict"]), slower, verdict["spent_s"])


def _hyperfine_says_different(context: CalibrationContext, arms: tuple[str, str]) -> bool:
    """Whether a rank test at 5% finds hyperfine's times different. It is told which command was slowed."""
    checkout = wrappers.edited_repository(context)
    commands = [shlex.join([arm, wrappers.SUBCOMMAND]) for arm in arms]
    before, after = context.hyperfine(commands, _HYPERFINE_RUNS, checkout.work, checkout.env)
    return statistics.unpaired_shift(before, after).p_value < 0.05


def _count_instructions(
    context: CalibrationContext, counter: CountingTool, checkout: Checkout, spins: int
) -> int:
    program = wrappers.write_wrapper(context, "counted", spins)
    with counter.counting() as count:
        context.run([*count.prefix, program, wrappers.SUBCOMMAND], checkout.work, checkout.env)
        if counts := count.read():
            return counts[_METRIC]
    raise UnavailableError(f"{counter.name} gave no count")


def counters(context: CalibrationContext) -> Iterator[Figure]:
    """Measure whether the counted pass finds a few extra instructions on a busy machine."""
    found, missing = find_counters()
    if (counter := next((each for each in found if _METRIC in each.metrics), None)) is None:
        raise UnavailableError(missing[0])
    checkout = wrappers.edited_repository(context)
    _count_instructions(context, counter, checkout, 0)  # a warm-up
    plain = _count_instructions(context, counter, checkout, 0)
    slowed = _count_instructions(context, counter, checkout, _SIZING_SPINS)
    spins = round(_EXTRA_INSTRUCTIONS * plain * _SIZING_SPINS / (slowed - plain))
    extra = _count_instructions(context, counter, checkout, spins) / plain - 1
    yield Figure(f"planted instructions, counted apart by {counter.name}", f"{extra:.1%}")
    arms = wrappers.arms(context, spins)
    flags = ["--counters", "--runs=1", "--scenarios", wrappers.SCENARIO]
    moved = []
    with context.cpu_load(busy=True):
        for _ in range(context.scaled(_COUNTED_GATES)):
            counts = run_gate(context, arms, *flags)["counts"]
            moved.append(
                {c["operation"] for c in counts if c["metric"] == _METRIC and c["state"] != State.PASSED}
            )
    hits = sum(wrappers.OPERATION in operations for operations in moved)
    yield Figure("counted passes, busy: named it", format_rate(hits, len(moved)), "all", hits == len(moved))
    others = sorted({operation for operations in moved for operation in operations} - {wrappers.OPERATION})
    yield Figure("counted passes, busy: other operations said to have moved", ", ".join(others) or "none")
