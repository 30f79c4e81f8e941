"""Helpers that run oakbench as a user does, and build the inputs that tests give it."""

import contextlib
import io
import json
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import psutil

from oakbench.cli import main
from tests.tools import subject_program

ROOT = Path(__file__).parents[1]
OPERATIONS = [
    "process.spawn",
    "repo.init",
    "snapshot.initial",
    "status.clean",
    "branch.create",
    "diff.dirty",
    "status.dirty",
    "snapshot.dirty",
    "log.recent",
    "branch.switch",
    "restore.all",
]
HOSTILE = "=<script>alert(1)</script> | *x* [a](b) `$(touch pwned)` \x1b[31m\u202e'\""


@dataclass
class Ran:
    code: int
    out: str
    err: str
    results: Path | None = None

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def said(self):
        """The output without its line breaks and alignment."""
        return " ".join(self.out.split())

    @property
    def details(self):
        """What the detailed report of the run says."""
        return cli("report", self.results, "--verbose").said

    @property
    def path(self):
        return (self.results / "latest.jsonl").resolve()

    @property
    def rows(self):
        return read_rows(self.path)

    @property
    def manifest(self):
        return json.loads(self.path.with_name("manifest.json").read_text())

    def by_operation(self, subject=None):
        return {row["operation"]: row for row in self.rows if subject in (None, row["subject"])}


def cli(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(word) for word in words])
    return Ran(code, out.getvalue(), err.getvalue())


def in_folder(folder, *words):
    """Run an oakbench command with its results and its work directory inside `folder`."""
    ran = cli(*words, "--results", folder / "results", "--workdir", folder / "work")
    ran.results = folder / "results"
    return ran


def bench(folder, *words, lane="core", subjects="git", scenarios="tiny_text", runs=1):
    chosen = ["--scenarios", scenarios] if scenarios else []
    return in_folder(folder, "run", lane, "--subjects", subjects, "--runs", runs, *chosen, *words)


def start(*words, **options):
    """Start oakbench in a separate process."""
    argv = [sys.executable, "-m", "oakbench", *map(str, words)]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
    return path


def git(folder, *words):
    """Run the git on PATH, to build a repository for a test."""
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(
        ["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def wrapper(path, cases, around="git"):
    """Write a script that wraps a real subject, to make it misbehave.

    `cases` are shell `case` arms that match its arguments. In them, $real is the real program.
    """
    real = shlex.quote(subject_program(around))
    write(path, f'#!/bin/sh\nreal={real}\ncase "$*" in\n{cases}\nesac\nexec "$real" "$@"\n')
    path.chmod(0o755)
    return path


def own_lane(folder, steps, fixture="files: 5", lane="", profile=""):
    """Write a data folder with a lane `mine` that has one scenario, `s`."""
    sizes = f"{{rounds: 1, scenarios: {{s: {{}}}}, {profile}}}"
    write(folder / "config/lanes/mine.yaml", f"{lane}\nprofiles:\n  micro: {sizes}\n  gate: {sizes}\n")
    listed = "".join(f"      - {step}\n" for step in steps)
    write(
        folder / "scenarios/mine.yaml",
        "scenarios:\n  s:\n    description: A test.\n"
        f"    fixture: {{version: 1, content: text, file_bytes: 500, {fixture}}}\n    steps:\n{listed}",
    )
    return folder


def run_own(folder, steps, *words, subjects="git", runs=1, **lane):
    data = own_lane(folder / "data", steps, **lane)
    return bench(folder, "--data", data, *words, lane="mine", subjects=subjects, scenarios=None, runs=runs)


def read_rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def row(**changes):
    """Return a made-up row that obeys the core lane's contract."""
    nulls = ["daemon_cpu_ms", "pipe_faults", "command_tokens", "output_tokens", "information_recall"]
    made = {
        "schema_version": 1,
        "run_id": "run",
        "machine_id": "machine",
        "lane": "core",
        "profile": "micro",
        "scenario": "tiny_text",
        "fixture_version": 1,
        "contract_version": 1,
        "operation": "status.clean",
        "subject": "git",
        "subject_kind": "git",
        "subject_version": "1.0",
        "track": "agent-default",
        "round": 1,
        "position": 0,
        "warmup": False,
        "status": "ok",
        "oracle_passed": True,
        "returncode": 0,
        "process_returncode": 0,
        "skip_reason": None,
        "detail": None,
        "commands": [["{bin}", "status"]],
        "compatibility_note": None,
        "tool_calls": 1,
        "wall_ms": 10.0,
        "cpu_user_ms": 5.0,
        "cpu_system_ms": 4.0,
        "background_cpu_ms": 0.0,
        "peak_rss_bytes": 4_000_000,
        "stdout_bytes": 50,
        "stderr_bytes": 0,
        **dict.fromkeys([*nulls, "store_bytes", "store_disk_bytes"]),
    } | changes
    why = {key: "unmeasured: made up" for key, value in made.items() if value is None}
    return {"measurement_source": why} | made


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
