"""The kind of trial in which an agent works towards the goal in a scenario's last step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from oakbench.agent_workflow import archive
from oakbench.agent_workflow.attempts import AgentAttempt, AgentRunContext
from oakbench.agent_workflow.changes import StartingFiles
from oakbench.agent_workflow.goal import GoalOracle
from oakbench.agent_workflow.pipeline_solver import PipelineSolver
from oakbench.agent_workflow.prompts import compatibility_note, prompt_for, reference_commands
from oakbench.agent_workflow.running import AGENT_METRICS, SolverResult, run_agent, solve_within_limits
from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox
from oakbench.agent_workflow.sandbox.task_sandbox import Host, TaskSandbox
from oakbench.agent_workflow.scripted.model import Script
from oakbench.agent_workflow.session import AgentInput
from oakbench.agent_workflow.setup import AgentSettings, AgentSetup, AgentVariant, set_up_agents
from oakbench.agent_workflow.solver_context import SolverContext
from oakbench.catalog.selection import Selection
from oakbench.errors import InputError
from oakbench.execution.limits import LimitEnforcer, Limits, enforcing
from oakbench.execution.long_running import monitored
from oakbench.pipelines import load_pipeline
from oakbench.pipelines.graph import Pipeline
from oakbench.results import artifacts
from oakbench.rows import Row
from oakbench.runner.outcome import Outcome
from oakbench.runner.plan import Round, variant_name
from oakbench.runner.setup import (
    NewFolders,
    Options,
    Provenance,
    RunContext,
    Setup,
    Steps,
    TrialKind,
    read_settings,
    run_to_end,
)
from oakbench.scenarios.steps import AgentStep, pipelines_of
from oakbench.vcs.checkouts import Trial, TrialCheckouts
from oakbench.vcs.steps import skipped_trial
from oakbench.vcs.trials import VcsTrials, check_disk


class SolverTrials(TrialKind):
    """The base of agent trials and task trials. Each scenario runs once for each agent variant."""

    run_context: AgentRunContext
    """Set by `start`."""

    def __init__(self, selection: Selection, agent_setup: AgentSetup, probe: bool) -> None:
        if not selection.settings.scheduler:  # on a cluster, the workers hold the keys
            agent_setup.require_keys()
        if probe:
            builds = {name: agent_setup.check_subject(build) for name, build in selection.builds.items()}
            selection = replace(selection, builds=builds)
        self.selection, self.agent_setup = selection, agent_setup
        self.base_names: dict[str, str] = {}
        """For each name in the plan, the name of its scenario or task."""
        self.variants: dict[str, AgentVariant] = {}
        """For each name in the plan that has a solver, that solver."""

    def add_variants(self, name: str) -> None:
        for variant in self.agent_setup.variants:
            planned = variant_name(name, *variant.names)
            self.base_names[planned], self.variants[planned] = name, variant

    def in_images(self) -> list[tuple[str, str]]:
        """Return each task that is to run in a container image, with where that comes from."""
        return []

    def skip_reason(self, scenario: str, subject: str) -> str | None:
        return self.variants[scenario].build.skip_reason or self.selection.builds[subject].skip_reason

    def differences(self, one: Provenance, other: Provenance) -> Iterator[str]:
        yield from self.selection.differences(one, other)
        yield from self.agent_setup.differences(one, other)

    def start(self, context: RunContext) -> None:
        self.run_context = AgentRunContext(self.agent_setup, context)


class AgentTrials(SolverTrials):
    """Runs a scenario's other steps, and any scenario that has no agent step, as `VcsTrials` does."""

    def __init__(self, vcs: VcsTrials, agent_setup: AgentSetup, probe: bool) -> None:
        super().__init__(vcs.selection, agent_setup, probe)
        self.vcs = replace(vcs, selection=self.selection)
        self.summary = vcs.summary
        for name, scenario in vcs.scenarios.items():
            if scenario.has(AgentStep):
                self.add_variants(name)
            else:
                self.base_names[name] = name

    def provenance(self) -> Provenance:
        return {**self.vcs.provenance(), **self.agent_setup.provenance()}

    def row_names(self, scenario: str) -> Sequence[str]:
        return self.vcs.row_names(self.base_names[scenario])

    def metrics(self, scenario: str) -> list[str]:
        own = AGENT_METRICS if scenario in self.variants else ()
        return [*self.vcs.metrics(self.base_names[scenario]), *own]

    def row_fields(self, scenario: str, subject: str, operation: str) -> Row:
        name = self.base_names[scenario]
        own = self.run_context.fields(self.variants[scenario]) if scenario in self.variants else {}
        return {"scenario": name, **self.vcs.row_fields(name, subject, operation), **own}

    def run_trial(self, round_: Round, subject: str, new_folders: NewFolders) -> Steps:
        if round_.scenario not in self.variants:
            return (yield from self.vcs.run_trial(round_, subject, new_folders))
        name, variant = self.base_names[round_.scenario], self.variants[round_.scenario]
        trial = self.vcs.trial(replace(round_, scenario=name), subject)
        if reason := self.skip_reason(round_.scenario, subject):
            return skipped_trial(trial.scenario, reason)

        def try_once(attempt: AgentAttempt) -> Outcome:
            with_agent = replace(trial, run_agent_step=partial(_run_agent_step, attempt))
            return run_to_end(self.vcs.run_in_new_folders(with_agent, new_folders))[0]

        return [self.run_context.run_with_retries(variant, round_, name, subject, try_once)]


def set_up_agent_trials(vcs: VcsTrials, options: Options, probe: bool) -> Setup[AgentTrials]:
    """Add the agents to a run of scenarios, of which at least one has an agent step."""
    settings, selection = read_settings(AgentSettings, options), vcs.selection
    plain = [name for name, scenario in vcs.scenarios.items() if not scenario.has(AgentStep)]
    if plain and (settings.jobs or 1) > 1:
        raise InputError(f"--jobs would disturb the times of {plain[0]}, which has no agent step; drop one")
    agent_setup = set_up_agents(settings, selection.catalog, selection.profile, probe)
    names = pipelines_of(vcs.scenarios.values())
    pipelines = {name: load_pipeline(name, selection.settings.data) for name in names}
    trials = AgentTrials(vcs, replace(agent_setup, pipelines=pipelines), probe)
    settings = replace(settings, agents=tuple(agent_setup.builds))
    setup = trials.selection.setup(trials, trials.base_names, vcs.settings, settings)
    setup = replace(setup, jobs=agent_setup.jobs)
    check_disk(setup, [vcs.scenarios[name] for name in trials.base_names.values()])
    return setup


def _run_agent_step(
    attempt: AgentAttempt, step: AgentStep, trial: Trial, checkouts: TrialCheckouts
) -> Outcome:
    note = compatibility_note(trial.scenario, trial.build.kind, trial.track, trial.build.version)
    return replace(_pursue_goal(attempt, step, trial, checkouts), compatibility_note=note)


def _pursue_goal(attempt: AgentAttempt, step: AgentStep, trial: Trial, checkouts: TrialCheckouts) -> Outcome:
    """Give the agent its goal, and grade what it leaves."""
    subject, oracle = trial.build, checkouts.checkout_oracles[step.checkout]
    agent_setup, level, checkout = attempt.run_context.agent_setup, attempt.variant.level, oracle.checkout
    assert level is not None
    # A live trial is skipped too if the subject has no reference solution, since the goal may be impossible.
    reference = reference_commands(step, oracle, trial.track, subject.version)
    if isinstance(reference, str):
        return Outcome(step.name, "skipped", reference)
    if (prompt := prompt_for(step, level, checkout, trial.track, subject.version)) is None:
        return Outcome(step.name, "skipped", f"capability_gap:{subject.kind.name}:{level}")
    sandbox = attempt.run_context.sandbox_for(subject)
    goal = GoalOracle(step, oracle, checkouts.scratch / "goal", sandbox.contain)
    checkouts.stop_processes()
    agent_input = AgentInput(
        prompt=prompt,
        script=Script(reference),
        work=checkout.work,
        home=checkout.home,
        timeout_s=agent_setup.timeout_s,
        env=checkout.env,
        programs=agent_setup.programs(subject),
        subject=subject.kind.name,
    )
    solver_result, exceeded = _run_within_limits(
        attempt, step, trial, sandbox, agent_input, checkouts.scratch / "sandbox"
    )
    if exceeded:
        return replace(solver_result.judged(False, f"it {exceeded}"), name=step.name, oracle="goal")
    grade = goal.grade()
    parts = {name: getattr(grade, name) for name in ("validators_ok", "expected_change_ok", "vcs_state_ok")}
    outcome = solver_result.judged(all(parts.values()), "; ".join(grade.faults))
    detail = outcome.detail and attempt.secrets.mask_text(checkout.portable(outcome.detail))
    return replace(outcome, name=step.name, oracle="goal", detail=detail, extra=outcome.extra | parts)


def _run_within_limits(
    attempt: AgentAttempt,
    step: AgentStep,
    trial: Trial,
    sandbox: Sandbox,
    agent_input: AgentInput,
    scratch: Path,
) -> tuple[SolverResult, str | None]:
    """Run the agent under the default limits and archive its work. Also return any limit that it exceeded."""

    def solve() -> SolverResult:
        if step.pipeline:
            pipeline = attempt.run_context.agent_setup.pipelines[step.pipeline]
            return _run_pipeline(attempt, pipeline, trial, sandbox, agent_input, scratch, enforcer)
        with monitored(enforcer):
            return run_agent(step.name, attempt, sandbox, agent_input)

    start = StartingFiles(agent_input.work, attempt.run_context.agent_setup.store_names)
    with enforcing(Limits(), agent_input.work.parent) as enforcer:
        try:
            return solve_within_limits(solve, enforcer, attempt, step.name), enforcer.exceeded
        finally:
            if not enforcer.deleted_files:
                archive.pack_tree(agent_input.work, attempt.folder / archive.WORK, attempt.secrets)
                start.write_diff(attempt.folder / artifacts.DIFF, agent_input.work, attempt.secrets)


def _run_pipeline(
    attempt: AgentAttempt,
    pipeline: Pipeline,
    trial: Trial,
    sandbox: Sandbox,
    agent_input: AgentInput,
    scratch: Path,
    enforcer: LimitEnforcer,
) -> SolverResult:
    """Run a pipeline as the solver. The scripted model plays the reference solution in its first session."""
    task_sandbox = replace(TaskSandbox.open(sandbox, Host(), scratch, agent_input.work), enforcer=enforcer)
    solver_context = SolverContext(task_sandbox, attempt, trial.build, trial.track)
    solver = PipelineSolver(
        solver_context,
        pipeline,
        lambda visit: () if visit else agent_input.script.commands,
        agent_input.timeout_s,
    )
    return solver.walk(agent_input.prompt)[1]
