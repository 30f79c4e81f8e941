"""Sets up a gate's runs: the builds that it compares, and the metrics and operations that it judges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from oakbench.catalog import Catalog
from oakbench.catalog.naming import Choice, choose, subject_options
from oakbench.catalog.selection import choose_profile, controls_of
from oakbench.errors import InputError, pick
from oakbench.execution.counters import COUNTED_METRICS, CountingTool
from oakbench.runner.plan import declared_name
from oakbench.runner.setup import FIXED, Options, RunSettings, Setup, read_settings
from oakbench.scenarios.lanes import Lane
from oakbench.scenarios.steps import AgentStep
from oakbench.vcs.trials import VcsTrials, check_disk, set_up_vcs_trials

if TYPE_CHECKING:
    from oakbench.subjects.building import Builder

PURPOSE = "gate"
LANE, PROFILE = "core", "gate"
THRESHOLD = 0.1
BUDGET_S = 120.0
CONTROL_ROUNDS = 1
"""The first rounds, in which the control and the guardrail run too."""
CONTROL_SCENARIOS = 2
"""They run in this many scenarios of each lane."""


@dataclass(frozen=True, slots=True)
class GateSettings:
    """The settings that a gate adds to a run's. They are stored, so that it is resumed with the same."""

    threshold: float = field(default=THRESHOLD, metadata=FIXED)
    count_threshold: float | None = None
    """The rise in a count that fails the gate. None if the gate makes no counted pass."""
    gated_metrics: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    """The metrics to judge, in place of the lane's."""
    gated_operations: tuple[str, ...] | None = field(default=None, metadata=FIXED)
    """The operations to judge. None means all of them."""
    screens: bool = False
    """Whether the operations that the profile lists under `screened` are only screened."""
    early_subjects: tuple[str, ...] = ()
    """The control and the guardrail, which run only in the first rounds."""
    early_rounds: int = CONTROL_ROUNDS
    lockstep: bool = True
    full_oracle_rounds: int = 1


GateSetup = Setup[VcsTrials]


def gate_settings(setup: GateSetup) -> GateSettings:
    return read_settings(GateSettings, setup.options())


def set_up_lane(options: Options, catalog: Catalog, probe: bool = True) -> GateSetup:
    """Set up the gate's run of one lane. The options already name its subjects."""
    run_settings, settings = read_settings(RunSettings, options), read_settings(GateSettings, options)
    if choose_profile(run_settings, catalog)[1].benchmark:
        raise InputError("a benchmark cannot be gated; use `oakbench benchmark run`")
    setup = set_up_vcs_trials(options, catalog, probe)
    scenarios = list(setup.trials.scenarios.values())
    if any(scenario.has(AgentStep) for scenario in scenarios):
        raise InputError(f"an agent step cannot be gated; use `oakbench run {run_settings.lane}`")
    early, operations = frozenset(settings.early_subjects), settings.gated_operations
    chosen = [each.name for each in scenarios if operations is None or set(operations) & set(each.row_names)]
    plan = replace(
        setup.plan,
        early_subjects=early,
        early_rounds=settings.early_rounds,
        early_scenarios=tuple(chosen[:CONTROL_SCENARIOS]),
        open_ended=True,
    )
    first_trials = frozenset((name, subject) for name in chosen for subject in plan.round(name, "", 1).order)
    setup = replace(
        setup,
        plan=plan,
        trials=replace(
            setup.trials,
            full_oracle_rounds=settings.full_oracle_rounds,
            controls=controls_of(run_settings),
            planned=first_trials,
        ),
        more_settings=(*setup.more_settings, settings),
        lockstep=settings.lockstep,
    )
    check_disk(setup, scenarios)
    return setup


def gate_setups(
    options: Options,
    catalog: Catalog,
    lanes: Sequence[str],
    builds: Sequence[str],
    guardrail: str | None,
    probe: bool = True,
    builder: "Builder | None" = None,
) -> list[GateSetup]:
    """Return the gate's setup of each lane. `builds` names the baseline and the candidate."""
    baseline, candidate, *others = choose([*builds, *filter(None, [guardrail])], catalog, builder)
    subjects = gate_subjects(options.get("bins", {}), catalog, baseline, candidate, *others)
    return lane_setups({**options, **subjects}, catalog, lanes, probe)


def lane_setups(
    options: Options, catalog: Catalog, lanes: Sequence[str], probe: bool = True
) -> list[GateSetup]:
    """Return a setup for each lane that has any of the chosen scenarios and operations."""
    profile = options.get("profile")
    chosen = [pick("lane", name, catalog.lanes) for name in lanes]
    known = {name: name for lane in chosen for name in lane.scenarios}
    wanted = options.get("scenarios") or ()
    for name in wanted:
        pick("scenario", declared_name(name), known)
    setups = []
    for lane in chosen:
        if profile is None and PROFILE not in lane.profiles:
            raise InputError(
                f"the lane {lane.name} has no profile named {PROFILE}; add one, or give --profile"
            )
        scenarios = tuple(name for name in wanted if declared_name(name) in lane.scenarios)
        if scenarios or not wanted:
            own = {"lane": lane.name, "profile": profile or PROFILE, "scenarios": scenarios or None}
            setups.append(set_up_lane({**options, **own}, catalog, probe))
    check_gated_names(setups)
    return [setup for setup in setups if selected_scenarios(setup)]


def check_choices(options: Options, catalog: Catalog, lanes: Sequence[str]) -> list[GateSetup]:
    """Refuse a wrong lane, scenario, operation or metric before any slow build. No process is started."""
    return lane_setups(
        {**options, "purpose": PURPOSE, "subjects": tuple(catalog.subjects)[:1]}, catalog, lanes, False
    )


def gate_subjects(
    bins: Mapping[str, str],
    catalog: Catalog,
    baseline: Choice,
    candidate: Choice,
    guardrail: Choice | None = None,
) -> Options:
    """Return the options that name the baseline, the candidate, the control and any guardrail."""
    arms: dict[str, Choice] = {}
    for role, choice in (("baseline", baseline), ("candidate", candidate)):
        is_path = choice.program and not choice.built
        arms[_unused(role, catalog) if is_path or choice.text in arms else choice.text] = choice
    options = subject_options(arms, catalog, bins)
    first = next(iter(arms))
    early = [_unused(f"{first}.again", catalog)]
    options["copies"][early[0]] = first
    if guardrail and guardrail.text not in arms:
        early.append(guardrail.text)
        own = subject_options({guardrail.text: guardrail}, catalog, {})
        options |= {key: options[key] | own[key] for key in ("bins", "copies", "revisions")}
    return options | {"purpose": PURPOSE, "subjects": (*arms, *early), "early_subjects": early}


def _unused(name: str, catalog: Catalog) -> str:
    return _unused(f"{name}_", catalog) if name in catalog.subjects else name


def counted_setup(setup: GateSetup, counters: tuple[CountingTool, ...], arms: Sequence[str]) -> GateSetup:
    """Return the setup of a run in which these subjects are counted, and not timed."""
    selection = setup.trials.selection
    selection = replace(selection, builds={name: selection.builds[name] for name in arms})
    return replace(
        setup,
        settings=replace(setup.settings, purpose="counters", subjects=tuple(arms)),
        plan=replace(setup.plan, subjects=tuple(arms)),
        trials=replace(setup.trials, selection=selection, counters=counters),
        lockstep=False,
    )


def check_gated_names(setups: Sequence[GateSetup]) -> None:
    """Refuse a name that the gate would never measure."""
    settings = gate_settings(setups[0])
    operations = {
        name: name for setup in setups for each in setup.trials.scenarios.values() for name in each.row_names
    }
    for name in settings.gated_operations or ():
        pick("operation", name, operations)
    for name in settings.gated_metrics or ():
        pick("metric", name, setups[0].trials.selection.catalog.metrics)
        if name in COUNTED_METRICS and settings.count_threshold is None:
            raise InputError(f"--metrics {name} is counted in a pass of its own; add --counters")


def gated_lane(setup: GateSetup) -> Lane:
    """Return the lane, with only the chosen metrics and operations gated."""
    lane, settings = setup.trials.selection.lane, gate_settings(setup)
    metrics = settings.gated_metrics or lane.contract.gated_metrics
    if settings.count_threshold and COUNTED_METRICS.isdisjoint(metrics):
        metrics = (*metrics, "instructions")  # or else --counters would gate nothing
    contract = replace(lane.contract, gated_metrics=metrics)
    operations = {name for scenario in setup.trials.scenarios.values() for name in scenario.row_names}
    left_out = operations - set(settings.gated_operations or operations)
    return replace(
        lane, contract=contract, ungated={**lane.ungated, **dict.fromkeys(left_out, contract.gated_metrics)}
    )


def selected_scenarios(setup: GateSetup) -> list[str]:
    """Return the scenarios that have any of the chosen operations."""
    chosen = gate_settings(setup).gated_operations
    return [
        name
        for name in setup.plan.scenarios
        if chosen is None or set(chosen) & set(setup.trials.scenarios[name].row_names)
    ]
