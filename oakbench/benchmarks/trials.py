"""Runs the trials of the task lane, and writes each trial's record into the run's `tasks` folder."""

import json
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from oakbench.agent_workflow.attempts import AgentAttempt
from oakbench.agent_workflow.running import AGENT_METRICS, SolverResult
from oakbench.agent_workflow.setup import AgentVariant
from oakbench.agent_workflow.solvers import reference_variant
from oakbench.agent_workflow.trials import SolverTrials
from oakbench.benchmarks import Trajectory
from oakbench.benchmarks.attempt import TaskAttempt, ask_without_sandbox
from oakbench.benchmarks.grading import SCORE_METRICS, grade_output, graded_outcome
from oakbench.benchmarks.placement import stood_in
from oakbench.benchmarks.reference_check import ReferenceCheck
from oakbench.benchmarks.tampering import VerifierTraces
from oakbench.benchmarks.task_set import (
    TASK_ROW,
    TaskSet,
    TaskSettings,
    environment_of,
    load_task_set,
    revision_of,
    scenario_name,
)
from oakbench.catalog import Catalog
from oakbench.catalog.selection import Selection, choose_profile, select_subjects, subject_fields
from oakbench.documents.files import safe_file_name
from oakbench.documents.units import plural
from oakbench.errors import InputError
from oakbench.rows import UNSOLVED, Row
from oakbench.runner.outcome import Outcome
from oakbench.runner.plan import Round
from oakbench.runner.setup import NewFolders, Options, Provenance, RunSettings, Setup, Steps, read_settings

_VERSION = 1
_FILE_NAME_FIELDS = ("benchmark", "task_id", "solver", "agent", "subject", "track", "round")
TASK_METRICS = (*AGENT_METRICS, *SCORE_METRICS)
_SCENARIO_OPTIONS = ("scenarios", "repo", "workers", "rtt_ms")


class TaskTrials(SolverTrials):
    def __init__(self, selection: Selection, task_set: TaskSet, probe: bool) -> None:
        super().__init__(selection, task_set.agent_setup, probe)
        self.task_set = task_set
        self.summary = plural(len(task_set.tasks), "task")
        self._reference = reference_variant(selection.catalog)
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        for name in task_set.tasks:
            self.add_variants(name)

    def provenance(self) -> Provenance:
        own = {"benchmark": self.task_set.provenance(), "fixtures": {}}
        return self.selection.provenance() | self.agent_setup.provenance() | own

    def differences(self, one: Provenance, other: Provenance) -> Iterator[str]:
        yield from super().differences(one, other)
        if one.get("benchmark") != other.get("benchmark"):
            yield "a task"

    def row_names(self, scenario: str) -> Sequence[str]:
        return [TASK_ROW]

    def metrics(self, scenario: str) -> Sequence[str]:
        return TASK_METRICS

    def row_fields(self, scenario: str, subject: str, operation: str) -> Row:
        task_set, name = self.task_set, self.base_names[scenario]
        benchmark, (split, task) = task_set.benchmark, task_set.tasks[name]
        installs = stood_in(task_set.host, environment_of(task))
        return {
            **subject_fields(self.selection.builds[subject], self.selection.catalog),
            **task_fields(
                benchmark.name,
                revision_of(benchmark),
                task.task_id,
                split,
                installs,
                benchmark.category_of(task),
            ),
            **self.run_context.fields(self.variants[scenario]),
        }

    def in_images(self) -> list[tuple[str, str]]:
        environments = ((name, environment_of(each.task)) for name, each in self.task_set.tasks.items())
        return [
            (name, env.image.name or "its Dockerfile")
            for name, env in environments
            if env.image and self.task_set.uses_image(env)
        ]

    def skip_reason(self, scenario: str, subject: str) -> str | None:
        task, variant = self.task_set.tasks[self.base_names[scenario]].task, self.variants[scenario]
        needs_programs = task.env or not variant.is_chat
        return (
            (super().skip_reason(scenario, subject) if needs_programs else None)
            or self.task_set.why_not_by(variant, task)
            or self.task_set.why_not(environment_of(task))
        )

    def run_trial(self, round_: Round, subject: str, new_folders: NewFolders) -> Steps:
        yield None  # the whole trial is one step
        name, variant = self.base_names[round_.scenario], self.variants[round_.scenario]
        if reason := self.skip_reason(round_.scenario, subject):
            return [Outcome(TASK_ROW, "skipped", reason)]
        check = self.check_reference(name, round_.track, subject, new_folders)
        outcome = check.unless_failed(
            lambda: self._solve(name, variant, round_, subject, new_folders, check.traces)
        )
        self.selection.require_unchanged()
        return [outcome]

    def write_files(self, run_dir: Path, rows: Sequence[Row]) -> None:
        write_records(run_dir, rows)

    def check_reference(self, name: str, track: str, subject: str, new_folders: NewFolders) -> ReferenceCheck:
        """Try a task's reference solution. Its first trial is stored, and later calls read that."""
        benchmark, task = self.task_set.benchmark, self.task_set.tasks[name].task
        if task.env:
            first = Round(name, track, 1, (subject,))
            with self._locks[name]:
                outcome = self._solve(name, self._reference, first, subject, new_folders, None)
            artifacts = self.run_context.run_dir / outcome.extra.get("artifacts", "")
            return ReferenceCheck.of_trial(outcome, VerifierTraces.stored_in(artifacts))
        if (output := benchmark.reference_output(task)) is None:
            return ReferenceCheck(None)
        grade = grade_output(benchmark, Trajectory(task, output))
        return ReferenceCheck.of_trial(graded_outcome(SolverResult(Outcome(TASK_ROW)), grade))

    def _solve(
        self,
        name: str,
        variant: AgentVariant,
        round_: Round,
        subject: str,
        new_folders: NewFolders,
        reference: VerifierTraces | None,
    ) -> Outcome:
        task, build = self.task_set.tasks[name].task, self.selection.builds[subject]

        def try_once(attempt: AgentAttempt) -> Outcome:
            if variant.is_chat and not environment_of(task).verifier:
                return ask_without_sandbox(self.task_set, task, attempt)
            with new_folders(sys.maxsize) as folders:
                return TaskAttempt(self.task_set, task, attempt, build, round_.track).run(
                    folders.root, reference
                )

        needs_network = environment_of(task).needs_network
        return self.run_context.run_with_retries(variant, round_, name, subject, try_once, needs_network)


def set_up_task_trials(options: Options, catalog: Catalog, probe: bool = True) -> Setup[TaskTrials]:
    """Check the options of a run of a benchmark, and load its tasks."""
    run_settings, settings = read_settings(RunSettings, options), read_settings(TaskSettings, options)
    for name in _SCENARIO_OPTIONS:
        if options.get(name):
            flag = f"--{name.replace('_', '-')}"
            raise InputError(f"{flag} does not apply to a benchmark; `oakbench benchmark run` takes --tasks")
    _, profile = choose_profile(run_settings, catalog)
    task_set = load_task_set(settings, run_settings.data, catalog, profile, probe)
    trials = TaskTrials(select_subjects(run_settings, catalog, probe, most_by_default=1), task_set, probe)
    settings = replace(settings, agents=task_set.pipeline_agents or None)
    return replace(
        trials.selection.setup(trials, trials.base_names, settings), jobs=task_set.agent_setup.jobs
    )


def task_fields(
    benchmark: str,
    revision: str | None,
    task_id: str,
    split: str | None,
    host_stood_in: Sequence[str],
    category: str | None = None,
) -> Row:
    """Return the fields that every row of a task has."""
    return {
        "scenario": scenario_name(benchmark, task_id),
        "fixture_version": 1,
        "benchmark": benchmark,
        "benchmark_revision": revision,
        "task_id": task_id,
        "split": split,
        "host_stood_in": host_stood_in,
        "reference_passed": None,
        **({"category": category} if category else {}),
    }


def record_of(row: Row) -> dict[str, Any]:
    """Return a row's task record. If the verifier gave no verdict, `resolved` is null like the score."""
    status, score = row["outcome"] or row["status"], row["score"]
    return {
        "schema_version": _VERSION,
        "benchmark": row["benchmark"],
        "instance_id": row["task_id"],
        "solver": row["solver"],
        "passed": row["checks_passed"],
        "total": row["checks_total"],
        "score": score,
        "resolved": None if score is None else score == 1,
        "duration_seconds": None if row["wall_ms"] is None else round(row["wall_ms"] / 1000, 6),
        "status": "completed" if status in ("solved", UNSOLVED) else status,
        "timestamp": datetime.now(UTC).isoformat(timespec="seconds"),
        "details": {
            "trace_id": row.get("artifacts") and f"{row['run_id']}/{row['artifacts']}",
            "cost_usd": row["cost_usd"],
            "reason": row["skip_reason"] or row["detail"],
            **{name: row[name] for name in ("agent", "model", "subject", "round")},
            **{name: row[name] for name in ("rewards", "image") if name in row},
        },
    }


def write_records(run_dir: Path, rows: Iterable[Row]) -> None:
    """Write the task record of each row, atomically."""
    (run_dir / "tasks").mkdir(exist_ok=True)
    for row in rows:
        name = safe_file_name("+".join(str(row[key]) for key in _FILE_NAME_FIELDS if row[key]))
        draft = run_dir / "tasks" / f"{name}.new"
        draft.write_text(json.dumps(record_of(row), indent=2) + "\n", encoding="utf-8")
        draft.replace(draft.with_suffix(".json"))
