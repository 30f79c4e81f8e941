"""Sets up a gate's runs: the builds that it compares, and the metrics and operations that it judges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from oakbench.catalog import Catalog
from oakbench.catalog.selection import choose_profile, with_bins
from oakbench.errors import InputError, pick
from oakbench.execution.counters import COUNTED_METRICS
from oakbench.runner.plan import declared_name
from oakbench.runner.setup import FIXED, Options, RunSettings, Setup, read_settings
from oakbench.scenarios.lanes import Lane
from oakbench.scenarios.steps import AgentStep
from oakbench.subjects import absolute_program, find_subject
from oakbench.subjects.discovery import find_build
from oakbench.vcs.trials import VcsTrials, check_disk, set_up_vcs_trials

PURPOSE = "gate"
PROFILE = "gate"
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
    copies: Mapping[str, str] = field(default_factory=dict)
    """Further subjects, each declared like the one that it names. One with no `--bin` is a control."""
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
    subjects = dict(catalog.subjects)
    for name, original in settings.copies.items():
        subjects[name] = replace(find_subject(original, subjects), name=name, source=None)
    subjects = with_bins(subjects, run_settings.bins)
    controls = {name: original for name, original in settings.copies.items() if name not in run_settings.bins}
    subjects |= {
        name: replace(find_subject(original, subjects), name=name) for name, original in controls.items()
    }
    setup = set_up_vcs_trials(options, catalog, probe, subjects)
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
            controls=controls,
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
    builds: tuple[str, str],
    guardrail: str | None,
    probe: bool = True,
) -> list[GateSetup]:
    """Return a setup for each lane that has any of the chosen scenarios."""
    shared = {**options, **_subject_options(options.get("bins", {}), catalog, *builds, guardrail)}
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
            setups.append(set_up_lane(shared | own, catalog, probe))
    check_gated_names(setups)
    return [setup for setup in setups if selected_scenarios(setup)]


def _subject_options(
    given_bins: Mapping[str, str], catalog: Catalog, baseline: str, candidate: str, guardrail: str | None
) -> Options:
    """Return the options that name the baseline, the candidate, the control and any guardrail."""
    copies: dict[str, str] = {}
    bins = dict(given_bins)
    names = []
    for role, text, other in (("baseline", baseline, candidate), ("candidate", candidate, baseline)):
        name = text
        if "/" in text or text in names:
            name = _unused(role, catalog)
            copies[name] = text
        if "/" in text:
            bins[name] = absolute_program(text)
            copies[name] = _template_subject(bins[name], other, catalog)
        find_subject(copies.get(name, name), catalog.subjects)
        names.append(name)
    control = _unused(f"{names[0]}.again", catalog)
    copies[control] = names[0]
    early = [control]
    if guardrail is not None and guardrail not in names:
        find_subject(guardrail, catalog.subjects)
        early.append(guardrail)
    return {
        "purpose": PURPOSE,
        "subjects": (*names, *early),
        "bins": bins,
        "copies": copies,
        "early_subjects": early,
    }


def _unused(name: str, catalog: Catalog) -> str:
    return _unused(f"{name}_", catalog) if name in catalog.subjects else name


def _template_subject(path: str, other: str, catalog: Catalog) -> str:
    """Return the subject to copy for a program given by path. If it is too broken to tell, use `other`."""
    if "/" in other:
        other = _subject_of_same_kind(absolute_program(other), other, catalog) or other
    name = _subject_of_same_kind(path, other, catalog) or other
    if name in catalog.subjects or ("@" in name and "/" not in name):
        return name
    raise InputError(
        f"{path} is not an executable of any known kind ({', '.join(catalog.kinds)}); check the path, "
        "or declare it with `oakbench subject add`"
    )


def _subject_of_same_kind(path: str, preferred: str, catalog: Catalog) -> str | None:
    tried = set()
    for subject in sorted(catalog.subjects.values(), key=lambda subject: subject.name != preferred):
        if subject.kind not in tried:
            tried.add(subject.kind)
            if find_build(replace(subject, bin=path, package=None), catalog).version:
                return subject.name
    return None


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
