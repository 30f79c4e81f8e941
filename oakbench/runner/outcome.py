"""The outcome of one recorded step, and its conversion to the fields of a row."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from oakbench.execution import TimedResult
from oakbench.execution.breakdown import Breakdown
from oakbench.execution.counters import Count, CountingTool
from oakbench.execution.messages import NO_DAEMON
from oakbench.rows import SKIP_RETURNCODE, TIMEOUT_RETURNCODE, UNMEASURED, oracle_passed
from oakbench.tokens import TokenFields

SUMMED = ("wall_ms", "cpu_user_ms", "cpu_system_ms", "background_cpu_ms", "daemon_cpu_ms")
_STREAMS = ("stdout", "stderr")
_TRIAL_PLACEHOLDER = b"{trial}"
_KEPT_BYTES = 200_000
_DEFAULT_SOURCES = {
    "wall_ms": "monotonic clock",
    "cpu_user_ms": "wait4",
    "cpu_system_ms": "wait4",
    "background_cpu_ms": "wait4 of adopted orphans",
    "daemon_cpu_ms": "process table",
    "peak_rss_bytes": "wait4",
    "stdout_bytes": "pipe",
    "stderr_bytes": "pipe",
    "tool_calls": "counted",
    "information_recall": "oracle",
    "store_bytes": "lstat",
    "store_disk_bytes": "lstat",
    "disk_bytes": "lstat",
    "wire_bytes": "relay",
    "pipe_faults": "oracle",
}


@dataclass(slots=True)
class Outcome:
    name: str
    status: str = "ok"
    detail: str | None = None
    """The reason for a status other than ok."""
    oracle: str | None = None
    oracle_depth: str | None = None
    compatibility_note: str | None = None
    commands: list[list[str]] = field(default_factory=list)
    process_returncode: int | None = None
    background_killed: bool | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    unmeasured: dict[str, str] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)
    """How each metric was observed, where that differs from the default."""
    counted: set[str] = field(default_factory=set)
    extra: dict[str, Any] = field(default_factory=dict)
    """The fields that only some rows have."""
    ran: bool = False
    output: bytes = b""
    """The first part of the commands' output. It is not stored in the row."""
    output_digests: frozenset[str] = frozenset()
    """Identify the output of a step whose proof is that another build prints the same."""
    breakdown: Breakdown | None = None
    """The counts by function and by system call, if the counting tool gives them. They are not in the row."""

    def skip(self, reason: str) -> None:
        """Discard the measurements of a step that ran and could not be proved."""
        self.metrics, self.extra, self.commands = {}, {}, []
        self.ran, self.oracle, self.oracle_depth, self.process_returncode = False, None, None, None
        self.end("skipped", reason)

    def end(self, status: str, detail: str) -> "Outcome":
        self.status, self.detail = status, detail
        return self

    def add_costs(self, results: Sequence[TimedResult], trial_path: bytes) -> None:
        """Add up the costs of the step's commands. A cost is null if any command did not measure it."""
        for result in results:
            self.unmeasured |= result.unmeasured
        for name in (*SUMMED, "peak_rss_bytes"):
            if name not in self.unmeasured:
                values = [getattr(result, name) for result in results]
                self.metrics[name] = round(sum(values), 4) if name in SUMMED else max(values)
        for stream in _STREAMS:
            # Count the trial's path at a fixed length, so that --workdir does not affect the measurement.
            paths = sum(getattr(result, stream).count(trial_path) for result in results)
            total = sum(getattr(result, f"{stream}_bytes") for result in results)
            self.metrics[f"{stream}_bytes"] = total - paths * (len(trial_path) - len(_TRIAL_PLACEHOLDER))
        printed = (getattr(result, stream)[:_KEPT_BYTES] for result in results for stream in _STREAMS)
        self.output = b"".join(printed)[:_KEPT_BYTES].replace(trial_path, _TRIAL_PLACEHOLDER)
        self.metrics["tool_calls"] = len(results)
        self.process_returncode, self.ran = results[-1].returncode, True
        self.background_killed = any(result.background_killed for result in results)

    def add_tokens(self, call: TokenFields) -> None:
        for name, count in (
            ("command_tokens", call["command_tokens"]),
            ("output_tokens", call["output_tokens"]),
        ):
            self.metrics[name] = count + self.metrics.setdefault(name, 0)
            self.sources[name] = call["tokenizer"]
        truncated = call["output_truncated"] or self.extra.get("output_truncated", False)
        self.extra |= {"tokenizer": call["tokenizer"], "output_truncated": truncated}

    def add_daemon_cpu(self, ms: float) -> None:
        """Add a server's CPU time. The metric stays null if declared daemons could not be observed."""
        if self.unmeasured.get("daemon_cpu_ms", NO_DAEMON) != NO_DAEMON:
            return
        self.unmeasured.pop("daemon_cpu_ms", None)
        self.metrics["daemon_cpu_ms"] = round(max(ms, 0) + self.metrics.setdefault("daemon_cpu_ms", 0), 4)

    def add_pipe_checks(self, checks: Mapping[str, bool]) -> None:
        failed = [name for name, passed in checks.items() if not passed]
        self.metrics["pipe_faults"] = len(failed)
        if failed or len(checks) > 1:
            self.extra["pipe_checks"] = dict(checks)

    def add_counts(self, counter: CountingTool, count: Count) -> None:
        """Add one command's counts. If any command has no counts, the step's counts are null."""
        counts = count.read()
        if counter.break_down:
            self.breakdown = (self.breakdown or Breakdown()) + counter.break_down(count.text())
        for name in counter.metrics:
            if counts is None or name in self.unmeasured:
                self.metrics.pop(name, None)
                self.unmeasured[name] = f"{counter.name} gave no count"
            else:
                self.metrics[name] = counts[name] + self.metrics.setdefault(name, 0)
                self.sources[name] = counter.name
                self.counted.add(name)

    def keep_only_counts(self) -> None:
        """Drop all metrics except the counts, because under a counting tool they mostly measure the tool."""
        for name in [name for name in self.metrics if name not in self.counted]:
            del self.metrics[name]
            self.unmeasured[name] = "a counted pass measures only counts"

    def fields(self, metrics: Iterable[str]) -> dict[str, Any]:
        skipped = self.status == "skipped"
        values = {name: self.metrics.get(name) for name in metrics}
        return {
            "status": self.status,
            "oracle": self.oracle,
            "oracle_depth": self.oracle_depth,
            "oracle_passed": oracle_passed(self.status, "unchecked" in self.extra),
            "returncode": self._returncode(),
            "process_returncode": self.process_returncode,
            "skip_reason": self.detail if skipped else None,
            "detail": None if skipped else self.detail,
            "commands": self.commands,
            "compatibility_note": self.compatibility_note,
            "background_killed": self.background_killed,
            **self.extra,
            **values,
            "measurement_source": {name: self._source(name) for name in values},
        }

    def _returncode(self) -> int:
        if self.status != "failed":
            return {"skipped": SKIP_RETURNCODE, "timeout": TIMEOUT_RETURNCODE}.get(self.status, 0)
        code = self.process_returncode
        return 1 if code is None or code in (0, SKIP_RETURNCODE) else code

    def _source(self, name: str) -> str:
        if name in self.metrics:
            return self.sources.get(name) or _DEFAULT_SOURCES.get(name, "the command's stdout")
        if not self.ran:
            return UNMEASURED + ("skipped" if self.status == "skipped" else "the step did not run")
        otherwise = "not part of this step" if self.status == "ok" else f"the step's status is {self.status}"
        return UNMEASURED + (self.unmeasured.get(name) or otherwise)


def merge_counted(outcomes: Sequence[Outcome]) -> Outcome:
    """Merge one step's outcomes under each counting tool. The result is ok only if all of them are."""
    merged = next((outcome for outcome in outcomes if outcome.status != "ok"), outcomes[0])
    for outcome in outcomes:
        outcome.keep_only_counts()
        if merged.status == "ok":
            merged.metrics |= outcome.metrics
            merged.unmeasured |= outcome.unmeasured
            merged.sources |= outcome.sources
            merged.counted |= outcome.counted
    if breakdowns := [outcome.breakdown for outcome in outcomes if outcome.breakdown]:
        merged.breakdown = sum(breakdowns, Breakdown())
    return merged
