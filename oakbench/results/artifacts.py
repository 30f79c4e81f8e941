"""The names of the files that are kept of a trial, and the name by which a user asks for it."""

import os
import shlex
from pathlib import Path

from oakbench.rows import AGENT_KEY_FIELDS, Row

PROMPT, STREAM, STDERR, STDOUT = "prompt.md", "stream.jsonl", "stderr.txt", "stdout.txt"
TRAJECTORY, VISITS, DIFF = "trajectory.json", "visits.jsonl", "changes.diff"
SUBMISSION, EXPECTED, SOLUTION = "submission.json", "expected.txt", "solution.sh"
VERIFIER_STDOUT, VERIFIER_STDERR = "verifier-stdout.txt", "verifier-stderr.txt"
ANSWERS = "answers.jsonl"
"""Lies beside the rows of `benchmark grade`, whose trials have no folders."""
_USUAL_TRACK = "agent-default"


def is_trial(row: Row) -> bool:
    """Whether the row is of an agent's or another solver's whole trial."""
    return "outcome" in row


def trial_name(row: Row) -> str:
    """Name a trial within its run: its task or scenario, its solver, its subject and its round."""
    solver = dict.fromkeys(row.get(name) for name in AGENT_KEY_FIELDS)
    track = None if row["track"] == _USUAL_TRACK else row["track"]
    parts = row.get("task_id") or row["scenario"], *solver, row["subject"], track, row["round"]
    return "/".join(str(part) for part in parts if part is not None)


def show_command(run: Path, trial: str) -> str:
    """Return the command that prints a trial. A run below the current folder gets a relative path."""
    path = Path(os.path.abspath(run))
    short = path.relative_to(here) if path.is_relative_to(here := Path.cwd()) else path
    words = [str(short), trial]
    return shlex.join(
        ["oakbench", "show", *(["--"] if any(word.startswith("-") for word in words) else []), *words]
    )
