"""Grades a stored run again from its archives, into a new run. The old run is kept."""

import contextlib
import os
import tarfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from oakbench.agent_workflow import archive
from oakbench.agent_workflow.running import TIMEOUT, SolverResult
from oakbench.agent_workflow.sandbox.task_sandbox import NEVER, TaskSandboxError
from oakbench.agent_workflow.solvers import TASK_LANE
from oakbench.benchmarks import Task, grading
from oakbench.benchmarks.grading import VERIFIER_ERROR, Grade, Submission
from oakbench.benchmarks.placement import temporary_sandbox, with_stored_image
from oakbench.benchmarks.reference_check import ReferenceCheck
from oakbench.benchmarks.task_set import TASK_ROW, environment_of, revision_of, scenario_name
from oakbench.benchmarks.trials import set_up_task_trials, write_records
from oakbench.catalog import load_catalog
from oakbench.documents.secrets import Secrets
from oakbench.errors import InputError
from oakbench.results import ResultsStore
from oakbench.results.reader import RowsFile
from oakbench.rows import Row, RowChecker
from oakbench.runner.outcome import Outcome
from oakbench.runner.setup import RunContext
from oakbench.runner.workdir import RunFolder

_VERDICT_FIELDS = (
    "status",
    "oracle_passed",
    "returncode",
    "detail",
    "outcome",
    "solved",
    *grading.SCORE_METRICS,
)
_GRADING_SETTINGS = (
    *("profile", "config", "data", "benchmark", "dataset"),
    *("tools", "host_stands_in", "containers", "no_sandbox", "readable"),
)


class Regrading:
    """Regrades one run. Only the reference solutions run again, to show that the verifiers work now."""

    def __init__(self, old: RowsFile, changes: dict[str, Any]) -> None:
        """`changes` replace settings of the old run."""
        self._old, self._old_dir, self._manifest = old, old.path.resolve().parent, old.manifest() or {}
        if not all(isinstance(self._manifest.get(key), dict) for key in ("benchmark", "settings")):
            raise InputError(
                f"{old.path}: not a run of `oakbench benchmark run`, in its folder with its manifest"
            )
        self._settings = self._manifest["settings"] | changes | {"purpose": "regrade"}
        given = {name: self._settings.get(name) for name in _GRADING_SETTINGS}
        if not any("image" in row for row in old):
            given["containers"] = NEVER
        catalog = load_catalog(given["data"], given["config"])
        setup = set_up_task_trials({"lane": TASK_LANE, "split": "all", **given}, catalog)
        self._trials, self._workdir, self._task_set = setup.trials, setup.workdir, setup.trials.task_set
        (self._subject,) = self._trials.selection.builds.values()
        if self._subject.program is None:
            raise InputError(f"{self._subject.name}: {self._subject.skip_reason}")
        stored_tasks = {name: self._task_set.tasks[name] for name in self._stored_task_names()}
        self._task_set = replace(self._task_set, tasks=stored_tasks)

    def _stored_task_names(self) -> list[str]:
        checker, names = RowChecker(self._old.contract(TASK_LANE)), []
        for number, _, row in self._old.lines():
            if problems := checker.problems(row):
                raise InputError(f"{self._old.path}:{number}: the row is damaged: {problems[0]}")
            if (name := self._name_of(row)) not in self._task_set.tasks:
                lacks = f"{self._task_set.benchmark.name} has no task {row.get('task_id')!r} now"
                raise InputError(f"{self._old.path}:{number}: {lacks}")
            names.append(name)
        return names

    def _name_of(self, row: Row) -> str:
        return scenario_name(self._task_set.benchmark.name, str(row.get("task_id")))

    def into(self, results_dir: Path, on_row: Callable[[], object]) -> Path:
        """Write the regraded run into `results_dir`, and return its rows file."""
        provenance: dict[str, Any] = {
            key: self._manifest[key] for key in ("machine", "subjects", "agents") if key in self._manifest
        }
        provenance |= {
            "benchmark": self._task_set.provenance(),
            "settings": self._settings,
            "regraded_from": self._manifest["run_id"],
        }
        with (
            ResultsStore(
                results_dir, TASK_LANE, _contract=self._old.contract(TASK_LANE), _provenance=provenance
            ) as store,
            contextlib.closing(RunFolder(self._workdir, store.run_id, keep=False)) as folder,
        ):
            self._trials.start(RunContext(store.run_dir, folder.path))

            def check_reference(row: Row) -> ReferenceCheck:
                name = self._name_of(row)
                new_folders = partial(folder.trial, name, slot=0)
                return self._trials.check_reference(name, row["track"], self._subject.name, new_folders)

            for number, row in enumerate(self._old, 1):
                new = self._regraded(row, check_reference, store.run_dir / "verifiers" / str(number))
                new |= {"run_id": store.run_id, "regraded_from": row.get("regraded_from", row["run_id"])}
                if "artifacts" in row:
                    new["artifacts"] = os.path.relpath(
                        self._old_dir / row["artifacts"], store.run_dir.resolve()
                    )
                write_records(store.run_dir, [new])
                store.append(new)
                on_row()
            store.finish()
        return store.rows_path

    def _regraded(self, row: Row, check_reference: Callable[[Row], ReferenceCheck], folder: Path) -> Row:
        """Return the row with a new verdict, or unchanged if its solver left nothing to grade."""
        if row["wall_ms"] is None or (row["solved"] is None and row["outcome"] != VERIFIER_ERROR):
            return dict(row)
        task, stored = self._task_set.tasks[self._name_of(row)].task, self._old_dir / row["artifacts"]
        submission, passed, row = Submission.stored_in(stored), None, dict(row)
        verdict: Grade | None = self._task_set.why_not(environment_of(task))
        if verdict is None:
            check = check_reference(row)
            passed = check.passed
            verdict = (
                f"the reference solution fails now: {check.detail}"
                if passed is False
                else self._verdict(task, row, submission, check, stored, folder)
            )
        outcome = Outcome(
            TASK_ROW, detail=submission.timeout, process_returncode=row["process_returncode"], ran=True
        )
        solver_result = SolverResult(outcome, submission.timeout and TIMEOUT)
        fields = grading.graded_outcome(solver_result, verdict).fields(grading.SCORE_METRICS)
        return {name: value for name, value in row.items() if name != "rewards"} | {
            **{name: fields[name] for name in fields.keys() & {"rewards"}},
            **{name: fields[name] for name in _VERDICT_FIELDS},
            "benchmark_revision": revision_of(self._task_set.benchmark),
            "reference_passed": passed,
            "measurement_source": row["measurement_source"] | fields["measurement_source"],
        }

    def _verdict(
        self, task: Task, row: Row, submission: Submission, check: ReferenceCheck, stored: Path, folder: Path
    ) -> Grade:
        """Grade the archive. If its image is gone, the task's present one is used, and is noted in `row`."""
        task_set, env = self._task_set, with_stored_image(environment_of(task), row.get("image"))
        needs_files = env.verifier and not submission.exceeded
        if needs_files and (stored / archive.LEFT_OUT).exists():
            return f"the archive lacks some of the solver's files; see {archive.LEFT_OUT}"
        try:
            with temporary_sandbox(
                task_set.agent_setup.sandbox_for(self._subject), task_set.host, env
            ) as task_sandbox:
                if needs_files and bool(task_sandbox.image_files) != (stored / archive.DELETED).exists():
                    how = "without" if task_sandbox.image_files else "in"
                    return f"the solver ran {how} the task's image, and the verifier would not"
                if task_sandbox.image_files:
                    row["image"] = task_sandbox.image_files.image.id
                if needs_files:
                    task_sandbox.unpack(stored, is_used=False)
                return grading.grade(
                    task_set.benchmark,
                    task,
                    submission,
                    task_sandbox,
                    check.traces,
                    stored,
                    folder,
                    Secrets(),
                )
        except TaskSandboxError as error:
            return str(error)
        except (OSError, EOFError, tarfile.TarError) as error:
            return f"the archive cannot be read: {error}"
