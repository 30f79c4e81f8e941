"""Groups the rows of agents' trials into the cohorts and columns that may be pooled."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from oakbench.rows import AGENT_FAILURES, SCRIPTED, Row, contradicts_outcome
from oakbench.rows.metrics import total_tokens

TOKENS = "tokens"
"""The name for all of a model's tokens: input, cached or not, and output."""

COSTS = (
    *("cost_usd", TOKENS, "model_calls", "agent_tool_calls", "failed_tool_calls"),
    *("vcs_calls", "other_vcs_calls", "prompt_tokens", "wall_ms"),
)
GRADED_ANSWERS = "answers"
"""The subject of a row of `benchmark grade`, in which no version control system took part."""
TOTALLED = (TOKENS, "cost_usd")


class Cohort(NamedTuple):
    """Trials are pooled only if they agree in all of these."""

    lane: str
    profile: str | None
    track: str
    agent: str | None
    agent_version: str | None
    model: str | None
    instruction_level: str | None
    benchmark: str | None
    benchmark_revision: str | None
    split: str | None

    @property
    def scripted(self) -> bool:
        return self.model == SCRIPTED


class Column(NamedTuple):
    subject: str
    subject_version: str | None
    solver: str | None
    """The solver's name with its agent and model. A benchmark's solvers are compared as subjects are."""


class ScoredTrial(NamedTuple):
    """A trial that counts for or against its agent."""

    solved: bool
    costs: tuple[float | None, ...]
    """The costs in the order of COSTS."""
    score: float | None


Scenario = tuple[str, int | None]
"""A scenario's name and version."""


@dataclass(slots=True)
class SubjectTrials:
    """One subject's trials in a cohort."""

    scenarios: dict[Scenario, dict[tuple[str | None, int], ScoredTrial]] = field(default_factory=dict)
    """The scored trials by scenario, and then by run and round."""
    spent: dict[tuple[object, ...], tuple[float | None, ...]] = field(default_factory=dict)
    """The TOTALLED costs of each trial whose solver ran, including the trials that are left out."""
    categories: dict[Scenario, str] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    flags: Counter[str] = field(default_factory=Counter)
    machines: set[str | None] = field(default_factory=set)


def is_agents_failure(row: Row) -> bool:
    """Return whether the row is a failure of the agent or solver, which is a measured result.

    When a CLI fails with the scripted model, the fault lies in the setup instead.
    """
    return row.get("outcome") in AGENT_FAILURES and (
        row.get("model") != SCRIPTED or ("task_id" in row and row.get("agent") is None)
    )


def _cohort_and_column(row: Row) -> tuple[Cohort, Column]:
    cohort, solver = Cohort._make(map(row.get, Cohort._fields)), row.get("solver")
    if solver is None:
        return cohort, Column(row["subject"], row.get("subject_version"), None)
    model = None if cohort.scripted else cohort.model
    details = " ".join(filter(None, (cohort.agent != solver and cohort.agent, cohort.agent_version, model)))
    return (
        cohort._replace(agent=None, agent_version=None, model=SCRIPTED if cohort.scripted else None),
        Column(row["subject"], row.get("subject_version"), f"{solver} ({details})" if details else solver),
    )


def add(cohorts: dict[Cohort, dict[Column, SubjectTrials]], row: Row) -> None:
    """Add a trial's row to its cohort. Raise TypeError or ValueError if the row is damaged."""
    cohort, column = _cohort_and_column(row)
    record = cohorts.setdefault(cohort, {}).setdefault(column, SubjectTrials())
    if any(row.get(name) is not None for name in ("solved", "wall_ms", "cost_usd")):
        trial = row.get("run_id"), row["scenario"], row.get("fixture_version"), row["round"]
        record.spent[trial] = total_tokens(row), row.get("cost_usd")
    if (solved := row.get("solved")) is None:
        record.left_out[str(row.get("outcome") or row["status"])] += 1
        return
    if contradicts_outcome(row):
        raise ValueError
    costs = tuple(total_tokens(row) if name == TOKENS else row.get(name) for name in COSTS)
    trials = record.scenarios.setdefault((row["scenario"], row.get("fixture_version")), {})
    trials[row.get("run_id"), row["round"]] = ScoredTrial(
        solved and row["status"] != "invalid", costs, row.get("score")
    )
    if "category" in row:
        record.categories[row["scenario"], row.get("fixture_version")] = str(row["category"])
    record.machines.add(row.get("machine_id"))
    record.flags.update(name for name, applies in _flags(row).items() if applies)


def _flags(row: Row) -> Mapping[str, object]:
    """Return each remark that a report can make about a trial, with a value that is true if it applies."""
    return {
        "ran beside others, so the times are contended": row.get("contended"),
        "ran without a sandbox, within reach of the oracles": row.get("sandboxed") is False,
        "ran out of time": row.get("outcome") == "timeout",
        "filled the model's context": row.get("context_full"),
        "had a reply cut off at the limit on its length": row.get("reply_cut"),
        "could reach any host": row.get("network") == "all",
        "waited for the API after a rate limit or an error, which is part of the time": row.get("backoff_ms"),
        f"had answers from {row.get('model_reported')}": row.get("model_reported")
        not in (None, row.get("model")),
        "called another version control system": row.get("other_vcs_calls"),
        "had tool output cut before the model saw it": row.get("tool_output_truncated"),
        "had events that the adapter does not know": row.get("unknown_events"),
        "had the host stand in for a container's installs": row.get("host_stood_in"),
        "had no reference solution to show that the task works here": "task_id" in row
        and not row.get("reference_passed")
        and row["subject_kind"] != GRADED_ANSWERS,
        "started again after a failure that was not the agent's": row.get("tries", 1) > 1,
    }
