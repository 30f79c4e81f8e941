"""Turns a Harbor job into a run of the task lane.

Each trial is scored by the lane's rules. A pipeline's usage is read from the logs of `oakbench pipeline run`.
"""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from oakbench.agent_workflow import running
from oakbench.agent_workflow.running import TIMEOUT, SolverResult, add_to_trial
from oakbench.agent_workflow.solvers import REFERENCE, TASK_LANE
from oakbench.benchmarks import grading
from oakbench.benchmarks.causes import cause_in, explained
from oakbench.benchmarks.environment import BrokenVerifierError, Reward, VerifierResult
from oakbench.benchmarks.reference_check import ReferenceCheck
from oakbench.benchmarks.sources.harbor_rewards import by_reward_file, reward_of
from oakbench.benchmarks.task_set import TASK_ROW
from oakbench.benchmarks.trials import TASK_METRICS, task_fields, write_records
from oakbench.catalog import Catalog
from oakbench.command_semantics import DEFAULT_TRACK
from oakbench.documents import loading
from oakbench.documents.files import read_tail
from oakbench.errors import InputError
from oakbench.harbor_bridge import inside
from oakbench.harbor_bridge.job_files import (
    CONFIG,
    RESULT,
    HarborFile,
    HarborTrial,
    JobInfo,
    SolverIdentity,
    TaskInfo,
    read_trials,
)
from oakbench.results import ResultsStore
from oakbench.rows import API_ERROR, INFRA_ERROR, SCRIPTED, Row
from oakbench.runner.outcome import Outcome
from oakbench.runner.plan import Round
from oakbench.runner.rounds import make_row
from oakbench.scenarios.lanes import DEFAULT_PROFILE

_SUBJECT = "harbor"
_UNKNOWN_TASK = TaskInfo(None, [], True, None)
_Case = tuple[str, SolverIdentity, HarborTrial | None, Outcome]
_SOURCE = "Harbor's result"
_JSON_REWARD = "reward.json"
_SOLVER_ERRORS = re.compile(
    r"NonZeroAgentExitCodeError|(Context|Output)\w+ExceededError|\w+(Refusal|Violation)Error"
)
_API_ERRORS = re.compile(
    r"Api|API|RateLimit|Authentication|ModelNotFound|InternalServer|ServiceUnavailable|BadRequest|^Timeout$"
)
_VERIFIER_ERRORS = re.compile(r"Verifier(Timeout|OutputParse)Error|RewardFile\w+|ValidationError")
_EXCERPT = 300
_ROW_VALIDATOR = loading.Validator({"properties": loading.read_schema("row")["properties"]})
"""Checks a pipeline's rows, which the solver could have changed."""
_ENDINGS_BY_EXIT_CODE = {0: ("finished",), 1: ("halted", "failed"), 4: ("broken",)}


class JobImport:
    """Reads a whole job at once, so that a bad file raises InputError before anything is written."""

    def __init__(self, job: Path, catalog: Catalog) -> None:
        if not job.is_dir():
            raise InputError(f"{job} is not a folder; name the folder of a Harbor job")
        self._job, self._catalog, self._info = job, catalog, JobInfo.stored_in(job)
        self._contract = catalog.lanes[TASK_LANE].contract
        self._metrics = self._contract.metrics_of(TASK_METRICS)
        self._trials = read_trials(job)
        if not self._trials and not self._info:
            raise InputError(
                f"{job} holds no trial's folder with a {RESULT}; name the folder of a Harbor job"
            )
        self._version = self._job_value("lock.json", "harbor.version", str)
        self._contended = self._job_value(CONFIG, "n_concurrent_trials", int) != 1 and len(self._trials) > 1
        planned = None if self._info else self._job_value(RESULT, "n_total_trials", int)
        self.absent = max(planned - len(self._trials), 0) if isinstance(planned, int) else None
        """How many trials never began, and have no row."""
        self._cases = list(self._cases_from_plan(self._info) if self._info else self._cases_from_trials())

    def _job_value(self, name: str, dotted: str, kind: type) -> object:
        return HarborFile(self._job / name).get(dotted, kind) if (self._job / name).exists() else None

    def _cases_from_trials(self) -> Iterator[_Case]:
        """Yield the cases of a job that oakbench did not start. An agent with two models is two solvers."""
        name_counts = Counter(each.solver for each in {trial.solver_id for trial in self._trials})
        for trial in self._trials:
            solver_id = trial.solver_id
            if name_counts[solver_id.solver] > 1 and not trial.is_pipeline:
                solver_id = solver_id._replace(solver=f"{solver_id.solver}:{solver_id.model}")
            yield trial.task_id, solver_id, trial, _trial_outcome(trial, self._metrics, None)

    def _cases_from_plan(self, info: JobInfo) -> Iterator[_Case]:
        """Yield a case for every task and solver. A task whose reference solution fails is not scored."""
        trials = {
            (trial.task_id, trial.solver_id.solver, trial.solver_id.agent): trial for trial in self._trials
        }

        def scored(trial: HarborTrial | None, reference_logs: frozenset[str] | None = None) -> Outcome:
            if trial is None:
                return _infra_error("Harbor did not begin this trial")
            return _trial_outcome(trial, self._metrics, info.tasks[trial.task_id].reward_name, reference_logs)

        for name, entry in info.tasks.items():
            reference = trials.get((name, REFERENCE, None))
            check = ReferenceCheck(None)
            if (
                entry.has_reference
                and (reference_outcome := scored(reference)).extra["outcome"] != INFRA_ERROR
            ):
                check = ReferenceCheck.of_trial(reference_outcome)
            logs = reference.logs if reference and check.passed else None
            for solver_id in info.players:
                trial = trials.get((name, solver_id.solver, solver_id.agent))
                if entry.refused:
                    outcome = Outcome(TASK_ROW, "skipped", entry.refused)
                elif not entry.has_reference and solver_id.solver == REFERENCE:
                    outcome = Outcome(
                        TASK_ROW, "skipped", f"no_solution: the task has none named {REFERENCE}"
                    )
                else:
                    outcome = check.unless_failed(partial(scored, trial, logs))
                    trial = reference if check.passed is False else trial
                yield name, solver_id, trial, outcome

    def into(self, results_dir: Path) -> Path:
        """Write the run into `results_dir`, and return the path of its rows file."""
        provenance = {
            "settings": {"purpose": "harbor"},
            "harbor": {"job": str(self._job), "version": self._version, "agents": self._agent_versions()},
            **({"machine": self._info.machine} if self._info else {}),
        }
        rounds: Counter[object] = Counter()
        with ResultsStore(results_dir, TASK_LANE, _contract=self._contract, _provenance=provenance) as store:
            for case in self._cases:
                row = self._row(store, *case)
                key = row["scenario"], row["solver"], row["agent"]
                rounds[key] += 1
                row = row | {"round": rounds[key]}
                store.append(row)
                write_records(store.run_dir, [row])
            store.finish()
        return store.rows_path

    def _agent_versions(self) -> dict[str, str]:
        return {t.solver_id.solver: t.result.get("agent_info.version") for t in self._trials if t.result}

    def _row(
        self,
        store: ResultsStore,
        name: str,
        solver_id: SolverIdentity,
        trial: HarborTrial | None,
        outcome: Outcome,
    ) -> Row:
        info = self._info
        entry = info.tasks[name] if info else _UNKNOWN_TASK
        benchmark = info.benchmark if info else (trial and trial.source) or _SUBJECT
        is_harbor_agent = trial and not trial.is_pipeline and solver_id.model and solver_id.agent
        result = trial.result if trial and is_harbor_agent else None
        fields = {
            "machine_id": info.machine["id"] if info else f"unknown:{self._job.name}",
            "contract_version": self._catalog.semantics.contract_version,
            "subject_kind": _SUBJECT,
            "subject_version": self._version,
            **task_fields(benchmark, info.revision if info else None, name, entry.split, entry.host_stood_in),
            **solver_id._asdict(),
            "agent_version": result.get("agent_info.version", str) if result else None,
            "contended": self._contended,
            **dict.fromkeys(("outcome", "solved", "completed", "tool_output_truncated")),
        }
        round_ = Round(name, DEFAULT_TRACK, 1, (_SUBJECT,))  # the caller numbers the rounds
        row = make_row(
            store.run_id, self._contract, DEFAULT_PROFILE, round_, _SUBJECT, fields, outcome, TASK_METRICS
        )
        if trial:
            row["artifacts"] = os.path.relpath(trial.folder.resolve(), store.run_dir.resolve())
        return row


def _infra_error(reason: str) -> Outcome:
    return grading.graded_outcome(SolverResult(Outcome(TASK_ROW, detail=reason), INFRA_ERROR), None)


def _trial_outcome(
    trial: HarborTrial,
    metrics: list[str],
    reward_name: str | None,
    reference_logs: frozenset[str] | None = None,
) -> Outcome:
    if (result := trial.result) is None:
        return _infra_error("Harbor was stopped before it stored a result")
    solver_result = SolverResult(_usage(result, trial.solver_id.model, metrics))
    outcome, (kind, message) = solver_result.outcome, _exception(result)
    verifier_failed = bool(result.get("verifier") and _VERIFIER_ERRORS.fullmatch(kind))
    if kind == "AgentTimeoutError":
        solver_result.cut = TIMEOUT
    elif kind and not verifier_failed and not _SOLVER_ERRORS.fullmatch(kind):
        solver_result.cut = API_ERROR if _API_ERRORS.search(kind) else INFRA_ERROR
    outcome.detail = message if solver_result.cut else None
    outcome.extra["completed"] = outcome.ran and (not kind or verifier_failed)
    if trial.is_pipeline and outcome.ran:
        outcome.process_returncode = result.get("agent_result.metadata.exit_code", int)
        _read_pipeline_usage(solver_result, trial.folder / "agent")
    if solver_result.cut not in (None, TIMEOUT):
        return grading.graded_outcome(solver_result, None)
    if reference_logs is not None and _JSON_REWARD in trial.logs - reference_logs:
        # Harbor has read a reward.json that the solver's code wrote, which the lane scores as tampering.
        return grading.graded_outcome(
            solver_result, _reward_from_files(trial, kind == "VerifierTimeoutError", reference_logs)
        )
    return grading.graded_outcome(
        solver_result, _stored_reward(trial, result, message if verifier_failed else None, reward_name)
    )


def _exception(result: HarborFile) -> tuple[str, str]:
    """Return the type of the trial's first exception and a description of it, or two empty texts."""
    steps = (step for step in result.get("step_results", list) or () if isinstance(step, dict))
    for found in (result.get("exception_info", dict), *(step.get("exception_info") for step in steps)):
        if isinstance(found, dict):
            kind, message = str(found.get("exception_type")), str(found.get("exception_message"))
            return kind, f"{kind}: {' '.join(message.split())[:400]}"
    return "", ""


def _usage(result: HarborFile, model: str | None, metrics: list[str]) -> Outcome:
    outcome = Outcome(TASK_ROW, ran=bool(result.get("agent_execution") or result.get("step_results")))
    input_tokens, cached = (result.amount(f"agent_result.n_{name}_tokens") for name in ("input", "cache"))
    figures = {
        "wall_ms": result.span_ms("agent_execution"),
        "model_input_tokens": None
        if input_tokens is None or cached is None or cached > input_tokens
        else input_tokens - cached,
        "cache_read_tokens": cached,
        "model_output_tokens": result.amount("agent_result.n_output_tokens"),
        "cost_usd": None if model == SCRIPTED else result.amount("agent_result.cost_usd"),
    }
    outcome.metrics = {name: value for name, value in figures.items() if value is not None}
    outcome.sources = dict.fromkeys(outcome.metrics, _SOURCE)
    outcome.unmeasured = {
        name: "Harbor did not measure it" for name in metrics if name not in outcome.metrics
    }
    return outcome


def _stored_reward(
    trial: HarborTrial, result: HarborFile, failure: str | None, name: str | None
) -> grading.Grade:
    """Return the reward that Harbor read. The verifier's files add only the count of its checks."""
    if failure or (rewards := result.get("verifier_result.rewards")) is None:
        return failure or "Harbor stored no reward"
    try:
        reward = reward_of(rewards, name)
    except BrokenVerifierError as error:
        return str(error)
    counted = _reward_from_files(trial, False, None, name)
    if isinstance(counted, Reward) and counted.score == reward.score:
        reward = counted
    printed = trial.logs_folder / "test-stdout.txt"
    cause = cause_in([read_tail(printed, 200_000).decode(errors="replace")]) if printed.is_file() else None
    return explained(reward, cause)


def _reward_from_files(
    trial: HarborTrial, timed_out: bool, reference_logs: frozenset[str] | None, name: str | None = None
) -> grading.Grade:
    try:
        return by_reward_file(VerifierResult(0, timed_out, "", trial.logs_folder, reference_logs), name)
    except BrokenVerifierError as error:
        return str(error)


def _read_pipeline_usage(solver_result: SolverResult, logs: Path) -> None:
    """Add a pipeline's path, ending and usage to `solver_result`.

    A crash and a halt both exit 1, so a failure is the solver's only if the pipeline printed how it ended.
    """
    outcome, rows = solver_result.outcome, _pipeline_rows(logs)
    ending = _tail(logs / inside.STDOUT).rpartition(" ")[2]
    if rows:
        outcome.extra["path"] = [str(row.get("operation")) for row in rows]
    code = outcome.process_returncode
    ended = code is not None and ending in _ENDINGS_BY_EXIT_CODE.get(code, ())
    if ended:
        outcome.extra["ending"] = ending
        _sum_usage(solver_result, [row for row in rows if row.get("node_type") == "agent"])
    was_killed = code is not None and not 0 <= code < 128  # a node can do that, so its work is graded
    if solver_result.cut is None and not was_killed and (not ended or ending == "broken"):
        api_failed = any(str(row.get("detail")).startswith("the API ") for row in rows)
        api_failed |= "oakbench: the API failed" in _tail(logs / inside.STDERR, 4000)
        solver_result.cut = API_ERROR if api_failed else INFRA_ERROR
        outcome.detail = f"the pipeline exited {code}: {_tail(logs / inside.STDERR)}"


def _sum_usage(solver_result: SolverResult, agent_rows: list[dict[str, Any]]) -> None:
    """Sum the metrics of the rows of a pipeline's agent nodes into `solver_result`."""
    outcome = solver_result.outcome
    if not agent_rows:
        return
    for name in running.AGENT_METRICS:
        values = [row.get(name) for row in agent_rows]
        figures = [each for each in values if isinstance(each, int | float) and 0 <= each < math.inf]
        if len(figures) == len(agent_rows):
            outcome.metrics[name], outcome.sources[name] = round(sum(figures), 8), "the sum of the visits"
        else:
            outcome.unmeasured[name] = "a visit did not measure it"
    if isinstance(version := agent_rows[0].get("agent_version"), str):
        outcome.extra["agent_version"] = version
    for row in agent_rows:
        if not any(_ROW_VALIDATOR.iter_errors(row)):
            add_to_trial(outcome.extra, row)
    faults = (row.get("detail") for row in agent_rows if row.get("status") == "invalid")
    solver_result.miscount = next(
        (f for f in map(str, faults) if f.startswith("against the scripted server")), None
    )


def _pipeline_rows(logs: Path) -> list[dict[str, Any]]:
    """Return a pipeline's rows, or none if any is damaged, since a sum of the rest would be too small."""
    try:
        (path,) = logs.glob(f"{inside.RESULTS}/*/rows.jsonl")
        return [dict(json.loads(line)) for line in path.read_bytes().splitlines()]
    except (OSError, ValueError, TypeError, RecursionError):
        return []


def _tail(path: Path, length: int = _EXCERPT) -> str:
    text = read_tail(path, 4000).decode(errors="replace") if path.is_file() else ""
    return " ".join(text.split())[-length:]
