"""Reads what was kept of each trial of a run, as titled texts for a terminal or a page."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from oakbench.documents import untrusted
from oakbench.documents.files import safe_file_name
from oakbench.documents.units import amount, printable
from oakbench.errors import InputError, suggestion
from oakbench.results import artifacts
from oakbench.results.reader import RowsFile
from oakbench.rows import AGENT_KEY_FIELDS, SCRIPTED, Row
from oakbench.rows.metrics import TIME, TOKEN_FIELDS

_LARGEST_JSON_BYTES = 200_000_000
_MOST_NAMES_FOR_SUGGESTION = 5000
_SOLVED, _SKIPPED = "solved", "skipped"
_TOKEN_WORDS = {
    "model_input_tokens": "in",
    "cache_read_tokens": "read from the cache",
    "cache_write_tokens": "written to the cache",
    "model_output_tokens": "out",
}
_SPEAKERS = {"user": "User", "system": "System prompt", "agent": "Model"}
_HARBOR_VERIFIER = "verifier/test-stdout.txt"
ANSWER, EXPECTED = "Answer", "Expected answer"


class Part(NamedTuple):
    title: str
    text: str

    def lines(self) -> list[str]:
        """Return its lines, with the characters that a terminal would act on written as escapes."""
        return [
            printable(line.removesuffix("\r").expandtabs()) for line in self.text.rstrip("\n").split("\n")
        ]


@dataclass(frozen=True, slots=True)
class Trial:
    row: Row

    @property
    def name(self) -> str:
        return artifacts.trial_name(self.row)

    @property
    def task(self) -> str:
        return str(self.row.get("task_id") or self.row["scenario"])

    @property
    def column(self) -> tuple[object, ...]:
        """What it has in common with the other rounds of its solver and subject."""
        return tuple(self.row.get(name) for name in (*AGENT_KEY_FIELDS, "subject", "track"))

    @property
    def outcome(self) -> str:
        is_wrong = self.row["outcome"] == _SOLVED and self.row["status"] != "ok"
        return str(self.row["status"] if is_wrong else self.row["outcome"] or self.row["status"])

    @property
    def cause(self) -> str:
        return str(self.row.get("skip_reason") or self.row.get("detail") or "")

    @property
    def rank(self) -> int:
        """Errors come first, then failures, skips and successes."""
        return {_SOLVED: 3, _SKIPPED: 2}.get(self.outcome, int(self.row.get("solved") is not None))

    @property
    def time(self) -> str:
        return "-" if self.row.get(TIME) is None else amount(self.row[TIME], "ms")

    def facts(self) -> Iterator[tuple[str, str]]:
        row = self.row
        yield (
            "outcome",
            self.outcome + ("" if row.get("score") is None else f", with the score {row['score']:g}"),
        )
        if rewards := row.get("rewards"):
            yield "rewards", ", ".join(f"{name} {value:g}" for name, value in rewards.items())
        if image := row.get("image"):
            yield "image", str(image)
        if self.cause:
            yield "cause", self.cause
        if row.get("reference_passed") is False and "regraded_from" not in row:
            yield "note", "the solver did not run; what follows is the trial of the reference solution"
        if model := row.get("model_reported") or row.get("model"):
            yield "model", "none; a given solution was played" if model == SCRIPTED else str(model)
        if row.get(TIME) is not None:
            yield "time", self.time
        counts = [
            f"{row[name]:,.0f} {_TOKEN_WORDS[name]}" for name in TOKEN_FIELDS if row.get(name) is not None
        ]
        if counts and model != SCRIPTED:
            yield "tokens", ", ".join(counts)
        if row.get("cost_usd") is not None:
            yield "cost", amount(row["cost_usd"], "USD")


class TrialReader:
    def __init__(self, file: RowsFile) -> None:
        self._file, self._run_dir = file, file.path.resolve().parent
        self._numbers: dict[int, int] = {}
        found = []
        for number, (_, _, row) in enumerate(file.lines(), 1):
            if artifacts.is_trial(row):
                found.append(Trial(row))
                self._numbers[id(row)] = number
        self.trials = sorted(found, key=lambda trial: trial.rank)

    def find(self, text: str) -> list[Trial]:
        """Return the trials of this name, or else of this task, or else whose names begin so."""
        prefix = text.rstrip("/") + "/"
        found = (
            [trial for trial in self.trials if trial.name == text]
            or [trial for trial in self.trials if text in (trial.task, trial.row["scenario"])]
            or [trial for trial in self.trials if trial.name.startswith(prefix)]
        )
        if not found:
            few = self.trials[:_MOST_NAMES_FOR_SUGGESTION]
            near = suggestion(text, {trial.name if "/" in text else trial.task for trial in few})
            hint = near if "did you mean" in near else f"(names look like {self.trials[0].name!r})"
            raise InputError(f"{self._file.path} has no trial {text!r} {hint}")
        return found

    def folder_of(self, trial: Trial) -> Path | None:
        name = trial.row.get("artifacts")
        return Path(os.path.normpath(self._run_dir / name)) if isinstance(name, str) else None

    def parts(self, trial: Trial, most_bytes: int) -> list[Part]:
        """Return a trial's texts in order. The middle of one that is longer than `most_bytes` is left out."""
        if (folder := self.folder_of(trial)) is None:
            parts = self._answer_parts(trial)
        elif not folder.is_dir():
            parts = iter([Part("Files", f"{trial.row['artifacts']} is not beside these rows.")])
        else:
            regraded = self._run_dir / "verifiers" / str(self._numbers[id(trial.row)])
            parts = _Folder(folder, most_bytes).trial_parts(regraded if regraded.is_dir() else folder)
        return [Part(title, _shortened(text, most_bytes)) for title, text in parts if text.strip()]

    @cached_property
    def _answers(self) -> dict[tuple[object, ...], Mapping[str, Any]]:
        path = self._run_dir / artifacts.ANSWERS
        found: dict[tuple[object, ...], Mapping[str, Any]] = {}
        with contextlib.suppress(OSError), path.open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    entry = json.loads(line)
                    found[entry["task_id"], entry["solver"], entry["round"]] = entry
        return found

    def _answer_parts(self, trial: Trial) -> Iterator[Part]:
        if entry := self._answers.get(tuple(trial.row.get(name) for name in ("task_id", "solver", "round"))):
            yield Part("Prompt", _text(entry.get("question")))
            yield Part(ANSWER, _text(entry.get("output")).strip("\n") or "(none)")
            yield Part(EXPECTED, _text(entry.get("expected")))


@dataclass(frozen=True, slots=True)
class _Folder:
    """The files of a trial, or of one visit of a pipeline's node. Links in it are not followed."""

    path: Path
    most_bytes: int

    def trial_parts(self, verifier_folder: Path) -> Iterator[Part]:
        if (self.path / artifacts.VISITS).exists():
            yield from self._visits()
        else:
            yield from self._session()
        if (self.path / artifacts.DIFF).exists():
            yield Part("Changes", self._read(artifacts.DIFF) or "(none)")
        verifier = _Folder(verifier_folder, self.most_bytes)
        yield Part(
            "Verifier's output", verifier._read(artifacts.VERIFIER_STDOUT) or self._read(_HARBOR_VERIFIER)
        )
        yield Part("Verifier's errors", verifier._read(artifacts.VERIFIER_STDERR))
        expected, submission = self._read(artifacts.EXPECTED), self._json(artifacts.SUBMISSION)
        if (output := _text(submission.get("output")).strip("\n")) or expected:
            yield from (Part(ANSWER, output or "(none)"), Part(EXPECTED, expected))
        yield Part("The simulator's final state", _text(submission.get("state")))

    def _visits(self) -> Iterator[Part]:
        visits = (
            untrusted.read(self.path, self.path / artifacts.VISITS, _LARGEST_JSON_BYTES) or b""
        ).splitlines()
        for line in visits:
            with contextlib.suppress(ValueError, KeyError, TypeError):
                visit = json.loads(line)
                name = f"{visit['operation']}, visit {visit['visit']}"
                yield Part(
                    name,
                    ": ".join(str(visit[key]) for key in ("status", "verdict", "detail") if visit.get(key)),
                )
                folder = self.path / f"{safe_file_name(visit['operation'])}.{visit['visit']:d}"
                for title, text in _Folder(folder, self.most_bytes)._session():
                    yield Part(f"{name}: {title}", text)

    def _session(self) -> Iterator[Part]:
        trajectory = self._json(artifacts.TRAJECTORY) or self._json(f"agent/{artifacts.TRAJECTORY}")
        if steps := _entries(trajectory.get("steps")):
            agent = trajectory.get("agent")
            tools = _entries(agent.get("tool_definitions") if isinstance(agent, dict) else None)
            yield from _step_parts(steps)
            yield Part(
                "Tools that were offered", "\n".join(_text(tool.get("function", tool)) for tool in tools)
            )
        else:
            yield Part("Prompt", self._read(artifacts.PROMPT) or self._read("agent/instruction.md"))
            yield Part("Solution that was run", self._read(artifacts.SOLUTION))
            outputs = (artifacts.STREAM, artifacts.STDOUT, "agent/oracle.txt")
            yield Part("Output", "".join(map(self._read, outputs)))
        yield Part("Errors", self._read(artifacts.STDERR) or self._read("exception.txt"))

    def _read(self, name: str) -> str:
        with contextlib.suppress(OSError), untrusted.open_regular(self.path / name, self.path, True) as file:
            if (size := os.fstat(file.fileno()).st_size) <= self.most_bytes:
                return file.read().decode(errors="replace")
            kept = max(self.most_bytes // 2 - 40, 1)
            start = file.read(kept)
            file.seek(-kept, os.SEEK_END)
            return (start + _gap(size - 2 * kept).encode() + file.read()).decode(errors="replace")
        return ""

    def _json(self, name: str) -> Mapping[str, Any]:
        with contextlib.suppress(ValueError, RecursionError):
            found = json.loads(untrusted.read(self.path, self.path / name, _LARGEST_JSON_BYTES) or b"{}")
            return found if isinstance(found, dict) else {}
        return {}


def _entries(value: object) -> list[Mapping[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _step_parts(steps: Sequence[Mapping[str, Any]]) -> Iterator[Part]:
    """Yield the messages, commands and outputs of a trajectory in Harbor's format, ATIF."""
    has_prompt = False
    for step in steps:
        is_prompt = step.get("source") == "user" and not has_prompt
        has_prompt |= is_prompt
        yield Part("Reasoning", _text(step.get("reasoning_content")))
        yield Part(
            "Prompt" if is_prompt else _SPEAKERS.get(str(step.get("source")), "Message"),
            _text(step.get("message")),
        )
        observation = step.get("observation")
        results = _entries(observation.get("results") if isinstance(observation, dict) else None)
        for call in _entries(step.get("tool_calls")):
            arguments = call.get("arguments")
            command = isinstance(arguments, dict) and (arguments.get("command") or arguments.get("cmd"))
            if isinstance(command, str):
                yield Part("Command", command)
            else:
                yield Part(f"Call of {call.get('function_name')}", _text(arguments) or "{}")
            own = [each for each in results if each.get("source_call_id") == call.get("tool_call_id")]
            results = [each for each in results if each not in own]
            yield from (Part("Its output", _text(each.get("content"))) for each in own)
        yield from (Part("Output", _text(each.get("content"))) for each in results)


def _text(value: object) -> str:
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _gap(count: int) -> str:
    return f"\n[... {count:,} more ...]\n"


def _shortened(text: str, most: int) -> str:
    return (
        text
        if len(text) <= most
        else text[: most // 2] + _gap(len(text) - most // 2 * 2) + text[-(most // 2) :]
    )
