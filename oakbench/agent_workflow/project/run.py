"""Walks a pipeline in a user's own folder, with a row for each visit of a node."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from oakbench.agent_workflow import solvers
from oakbench.agent_workflow.attempts import AgentAttempt, AgentRunContext
from oakbench.agent_workflow.pipeline_solver import PipelineSolver, visit_outcome
from oakbench.agent_workflow.project.guard import ProjectGuard
from oakbench.agent_workflow.running import AGENT_METRICS
from oakbench.agent_workflow.sandbox.task_sandbox import Host, TaskSandbox
from oakbench.agent_workflow.setup import AgentVariant
from oakbench.agent_workflow.solver_context import SolverContext
from oakbench.agent_workflow.solvers import TASK_LANE, SolverSettings, set_up_solvers
from oakbench.catalog import Catalog, load_catalog
from oakbench.catalog.selection import subject_fields, with_bins
from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.errors import InputError
from oakbench.execution import machine
from oakbench.pipelines.graph import Pipeline
from oakbench.pipelines.walk import Visit, Walk
from oakbench.results import ResultsStore
from oakbench.rows import SCRIPTED, Row
from oakbench.runner import workdir
from oakbench.runner.plan import Round
from oakbench.runner.rounds import make_row
from oakbench.runner.setup import Options, RunContext, RunSettings, read_settings
from oakbench.runner.workdir import RunFolder
from oakbench.scenarios.lanes import DEFAULT_PROFILE
from oakbench.subjects import discovery, find_subject
from oakbench.subjects.discovery import Build, find_build


@dataclass(frozen=True, slots=True)
class ProjectRequest:
    project: Path
    instruction: str
    scripts: Sequence[str]
    """What the scripted model runs at each visit to an agent node. The last script is repeated."""
    is_throwaway: bool = False
    """The project is a copy that nobody else uses, so nothing in it is checked or protected."""


class ProjectRun:
    """One walk in a user's project. Creating it checks the request and may raise InputError."""

    def __init__(self, options: Options, request: ProjectRequest) -> None:
        run_settings, settings = read_settings(RunSettings, options), read_settings(SolverSettings, options)
        self._run_settings, self._settings, self._request = run_settings, settings, request
        self._catalog = catalog = load_catalog(run_settings.data, run_settings.config)
        chosen = solvers.read_solvers(settings.solver or (), catalog, run_settings.data)
        (pipeline,) = (solver.pipeline for solver in chosen.values() if solver.pipeline)
        self.pipeline: Pipeline = pipeline
        _check_project(request.project, pipeline.has_operations, catalog)
        self._host = Host(settings.tools or ())
        self._host.check()
        self.agent_setup, _ = set_up_solvers(
            chosen, settings, catalog, catalog.lanes[TASK_LANE].profiles[DEFAULT_PROFILE], True
        )
        self.agent_setup.require_keys()
        if len(self.agent_setup.variants) > 1:
            raise InputError("a project is worked on once; name one agent")
        (self.variant,) = self.agent_setup.variants
        check_scripts(request.scripts, self.agent_setup.variants)
        self._subject = self._find_subject()
        if reason := self.variant.build.skip_reason or self._subject.skip_reason:
            raise InputError(
                f"{self.variant.agent if self.variant.build.skip_reason else self._subject.name}: {reason}"
            )

    def _find_subject(self) -> Build:
        """Return the subject that the user named, or else the first one of the project's kind."""
        catalog, known = self._catalog, with_bins(self._catalog.subjects, self._run_settings.bins)
        project = self._request.project
        kinds = {name for name, kind in catalog.kinds.items() if kind.has_repository_at(project)}
        suitable = [name for name, subject in known.items() if subject.kind in kinds or not kinds]
        (name,) = self._run_settings.subjects or suitable[:1]
        subject = find_subject(name, known)
        if kinds and subject.kind not in kinds:
            raise InputError(f"--subject {name} cannot work in the project, whose kind is {', '.join(kinds)}")
        build = find_build(subject, catalog)
        return self.agent_setup.check_subject(build)

    def walk(
        self, results_dir: Path, on_row: Callable[[Row], None], tell: Callable[[str], None] = lambda _: None
    ) -> tuple[Walk, Path]:
        """Return the walk and the rows file, which gets a row as each visit ends. `tell` informs the user."""
        guard = None if self._request.is_throwaway else self._checked_guard(results_dir, tell)
        subject = guard.subject if guard else self._subject
        project, scripts = self._request.project, self._request.scripts
        lane = self._catalog.lanes[TASK_LANE]
        provenance = {
            "settings": asdict(replace(self._run_settings, purpose="pipeline")) | asdict(self._settings),
            "project": str(project),
            "machine": machine.describe(),
            "subjects": {self._subject.name: discovery.subject_provenance(self._subject, self._catalog)},
            "agents": self.agent_setup.provenance()["agents"],
        }
        with (
            ResultsStore(results_dir, TASK_LANE, _contract=lane.contract, _provenance=provenance) as store,
            contextlib.closing(
                RunFolder(workdir.choose_workdir(self._run_settings.workdir), store.run_id, False)
            ) as folder,
            folder.trial("project", 2**62, 0) as trial,
            contextlib.ExitStack() as protection,
        ):
            run_context = AgentRunContext(self.agent_setup, RunContext(store.run_dir, folder.path))
            task_sandbox = TaskSandbox.open(
                run_context.sandbox_for(self._subject), self._host, trial.root, project
            )
            solver_context = SolverContext(
                task_sandbox, AgentAttempt(run_context, self.variant, "visits"), subject, DEFAULT_TRACK
            )

            def store_row(visit: Visit) -> None:
                store.append(row := self._row(visit, run_context, store.run_id))
                on_row(row)

            if self.pipeline.has_operations:
                solver_context.start_repository()
            if guard:
                protecting = guard.protecting(solver_context, folder.path / "backup", store.run_dir)
                solver_context = protection.enter_context(protecting)
            limit_s = self._settings.agent_timeout or float("inf")
            walker = PipelineSolver(
                solver_context, self.pipeline, lambda n: scripts[n : n + 1] or scripts[-1:], limit_s, guard
            )
            walked, _ = walker.walk(self._request.instruction, store_row)
            store.finish()
        return walked, store.rows_path

    def _checked_guard(self, results_dir: Path, tell: Callable[[str], None]) -> ProjectGuard:
        known = with_bins(self._catalog.subjects, self._run_settings.bins)
        guard = ProjectGuard(self._request.project, self.pipeline, self._subject, known, self._catalog, tell)
        guard.check(self.agent_setup.sandbox_for(self._subject).hiding([results_dir]))
        return guard

    def _row(self, visit: Visit, run_context: AgentRunContext, run_id: str) -> Row:
        contract, is_agent = self._catalog.lanes[TASK_LANE].contract, visit.node.type == "agent"
        fields = {"fixture_version": 1, **subject_fields(self._subject, self._catalog)}
        if is_agent:
            fields |= run_context.conditions(self.variant)
        subject, metrics = self._subject.name, AGENT_METRICS if is_agent else ()
        round_ = Round(self.pipeline.name, DEFAULT_TRACK, visit.number, (subject,))
        return make_row(
            run_id, contract, DEFAULT_PROFILE, round_, subject, fields, visit_outcome(visit), metrics
        )


def check_scripts(scripts: Sequence[object], variants: Iterable[AgentVariant]) -> None:
    if scripts and not any(variant.model == SCRIPTED for variant in variants):
        raise InputError("--script is for the scripted model at a pipeline's agent nodes; drop it")


def _check_project(project: Path, has_operations: bool, catalog: Catalog) -> None:
    if not project.is_dir():
        raise InputError(f"--project {project} is not a folder")
    if Path.home().resolve().is_relative_to(project):
        raise InputError(f"--project {project} holds your home, which the pipeline could then change")
    around = catalog.repository_around(project)
    if has_operations and around and around[0] != project:
        raise InputError(f"--project {project} lies inside the repository {around[0]}; name that, or a copy")
