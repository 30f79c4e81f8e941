"""The kind of trial that times a user's own command, in their folder and with their environment."""

import contextlib
import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from oakbench.documents.data_folders import DataFolders
from oakbench.documents.secrets import Secrets
from oakbench.environment import find_program, user_umask
from oakbench.errors import InputError, LaunchError
from oakbench.execution import Daemons, TimedResult, run_timed
from oakbench.execution.counters import CountingTool
from oakbench.execution.messages import describe_ending
from oakbench.rows import Row
from oakbench.rows.contracts import COMMON_KEYS, Contract
from oakbench.rows.metrics import TIME, load_metrics
from oakbench.runner.outcome import Outcome, merge_counted
from oakbench.runner.plan import Plan, Round
from oakbench.runner.setup import NewFolders, Provenance, RunContext, RunSettings, Setup, Steps, TrialKind
from oakbench.runner.workdir import choose_workdir

LANE, SCENARIO, TRACK, OPERATION = "commands", "commands", "as-typed", "command"
METRICS = (TIME, "total_cpu_ms", "peak_rss_bytes")
NO_SHELL = "none"
NO_TIMEOUT_S = 7 * 86_400.0
_CHECKED_OUTPUT_BYTES = 256 * 1024 * 1024
_ERROR_OUTPUT_BYTES = 64 * 1024
_MASKED_AROUND_BYTES = 8 * 1024
_SHELL_CHARACTERS = re.compile(r"[|&;<>()$`\\*?\[\]{}~#!\n]")
_SINGLE_QUOTED = re.compile(r"""'[^']*'|("[^"]*")""")


@dataclass(frozen=True, slots=True)
class OwnCommand:
    """A command to time, with the untimed commands around it. Each is a line as typed for a shell."""

    text: str
    cwd: str
    setup: str | None = None
    prepare: str | None = None
    check: str | None = None
    conclude: str | None = None
    cleanup: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables to add to the user's."""
    version: str | None = None
    build: Mapping[str, Any] = field(default_factory=dict)
    """If it runs a build that oakbench made or found, the manifest's entry for that."""

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, "PWD": self.cwd, **self.env}

    def needs_shell(self) -> bool:
        if _SHELL_CHARACTERS.search(_SINGLE_QUOTED.sub(lambda quoted: quoted[1] or "", self.text)):
            return True
        program, path = _words(self.text)[0], self.environment.get("PATH")
        return "=" in program or ("/" not in program and not find_program(program, path))


@dataclass(frozen=True, slots=True)
class CommandSettings:
    shell: str | None = None
    """The shell that runs the timed commands, or `none`. None chooses `sh` only if a command needs it."""
    same_output: bool = False
    timeout_s: float = NO_TIMEOUT_S


@dataclass(eq=False)
class CommandTrials(TrialKind):
    """Call `close` after the last trial, which runs the cleanup and ends what the setup left running."""

    commands: Mapping[str, OwnCommand]
    """By the name of the subject. The first of a round is the one whose output the others must match."""
    settings: CommandSettings
    counters: tuple[CountingTool, ...] = ()
    warnings: list[str] = field(default_factory=list, init=False)
    _folder: Path = field(default=Path(), init=False)
    _set_up_for: OwnCommand | None = field(default=None, init=False)
    _setup_problem: str | None = field(default=None, init=False)
    _left_running: contextlib.ExitStack = field(default_factory=contextlib.ExitStack, init=False)

    def provenance(self) -> Provenance:
        """The user's variables are left out, since they may hold secrets."""
        steps = ("text", "cwd", "setup", "prepare", "check", "conclude", "cleanup")
        return {
            "subjects": {
                name: {**command.build, "command": {step: getattr(command, step) for step in steps}}
                for name, command in self.commands.items()
            }
        }

    def differences(self, one: Provenance, other: Provenance) -> Iterator[str]:
        if one["subjects"] != other["subjects"]:
            yield "the commands"

    def row_names(self, scenario: str) -> Sequence[str]:
        return (OPERATION,)

    def metrics(self, scenario: str) -> list[str]:
        return [name for counter in self.counters for name in counter.metrics]

    def row_fields(self, scenario: str, subject: str, operation: str) -> Row:
        kind = {"subject_kind": "command", "subject_version": self.commands[subject].version}
        return {"fixture_version": 1, "contract_version": 1, **kind}

    def start(self, context: RunContext) -> None:
        self._folder = context.workdir

    def run_trial(self, round_: Round, subject: str, new_folders: NewFolders) -> Steps:
        """Only a warm-up calls the command more than once. Its row is of the last call."""
        yield None
        command = self.commands[subject]
        if problem := self._set_up(command):
            return [Outcome(OPERATION).end("failed", problem)]
        if self.counters:
            return [merge_counted([self._call(command, counter) for counter in self.counters])]
        for _ in range(round_.calls[OPERATION] if round_.warmup and round_.calls else 1):
            if (outcome := self._call(command, None)).status != "ok":
                break
        return [outcome]

    def compare(self, round_: Round, outcomes: Mapping[str, Sequence[Outcome]]) -> None:
        if not self.settings.same_output:
            return
        ran = {name: outcomes[name][0] for name in self.commands if name in outcomes}
        ran = {name: outcome for name, outcome in ran.items() if outcome.status == "ok"}
        for outcome in ran.values():
            first = next(iter(ran))
            if outcome.output_digests != ran[first].output_digests:
                outcome.extra.pop("unchecked", None)
                outcome.oracle = "same_output"
                outcome.end("invalid", _first_difference(first, ran[first].output, outcome.output))
            elif len(ran) > 1:
                outcome.extra.pop("unchecked", None)
                outcome.oracle = outcome.oracle or "same_output"

    def close(self) -> None:
        command, self._set_up_for = self._set_up_for, None
        with self._left_running:
            if command and (problem := self._run_step("cleanup", command)):
                self.warnings.append(problem)

    def _set_up(self, command: OwnCommand) -> str | None:
        """Run the command's setup unless it was the last to run, since another may have undone it."""
        last = self._set_up_for
        if not last or (last.setup, last.cleanup, last.cwd) != (command.setup, command.cleanup, command.cwd):
            self.close()
            self._set_up_for = command
            self._setup_problem = self._run_step("setup", command, self._left_running)
            if self._setup_problem and last:
                self._setup_problem += " (setups that differ are run again whenever the command changes)"
        return self._setup_problem

    def _call(self, command: OwnCommand, counter: CountingTool | None) -> Outcome:
        outcome = Outcome(OPERATION, commands=[self._argv(command)])
        with contextlib.ExitStack() as left_running:
            if problem := self._run_step("prepare", command, left_running if command.conclude else None):
                return outcome.end("failed", problem)
            if result := self._time(command, counter, outcome):
                self._prove(command, result, outcome)
            if (problem := self._run_step("conclude", command)) and outcome.status == "ok":
                outcome.end("failed", problem)
        return outcome

    def _argv(self, command: OwnCommand) -> list[str]:
        shell = self.settings.shell
        return _words(command.text) if shell in (None, NO_SHELL) else [*_words(shell), "-c", command.text]

    def _time(
        self, command: OwnCommand, counter: CountingTool | None, outcome: Outcome
    ) -> TimedResult | None:
        """Run the command, and return its result if it succeeded."""
        timeout_s = self.settings.timeout_s * (counter.slowdown if counter else 1)
        is_read = command.check or self.settings.same_output
        with counter.counting() if counter else contextlib.nullcontext() as count:
            try:
                result = run_timed(
                    [*(count.prefix if count else ()), *outcome.commands[0]],
                    cwd=command.cwd,
                    env=command.environment,
                    timeout_s=timeout_s,
                    _capture_limit=_CHECKED_OUTPUT_BYTES if is_read else _ERROR_OUTPUT_BYTES,
                    _umask=user_umask(),
                )
            except LaunchError as error:
                outcome.end("failed", str(error))
                return None
            if counter and count:
                outcome.add_counts(counter, count)
        outcome.add_costs([result], os.fsencode(self._folder))
        if result.timed_out or result.returncode != 0:
            outcome.end("timeout" if result.timed_out else "failed", f"it {_ending(result, timeout_s)}")
        elif is_read and result.stdout_bytes > len(result.stdout):
            outcome.end("invalid", "it printed more than 256 MiB, which is the most that can be checked")
        return result if outcome.status == "ok" else None

    def _prove(self, command: OwnCommand, result: TimedResult, outcome: Outcome) -> None:
        if self.settings.same_output:
            outcome.output_digests = frozenset([hashlib.sha256(result.stdout).hexdigest()])
            outcome.output = result.stdout
        if command.check is None:
            outcome.extra["unchecked"] = True
            return
        outcome.oracle = "check"
        (printed := self._folder / "stdout").write_bytes(result.stdout)
        try:
            if problem := self._run_step("check", command, stdin=printed):
                outcome.end("invalid", problem)
        finally:
            printed.unlink()

    def _run_step(
        self,
        step: str,
        command: OwnCommand,
        left_running: contextlib.ExitStack | None = None,
        stdin: Path | None = None,
    ) -> str | None:
        """Run an untimed command, if the user gave it, and return what went wrong.

        The processes that it leaves behind, such as a server, live until `left_running` is closed.
        """
        if (text := getattr(command, step)) is None:
            return None
        shell = self.settings.shell
        argv = [*(["sh"] if shell is None or shell == NO_SHELL else _words(shell)), "-c", text]
        if stdin:
            argv = ["sh", "-c", 'exec "$@" <"$0"', str(stdin), *argv]
        try:
            result = run_timed(
                argv,
                cwd=command.cwd,
                env=command.environment,
                timeout_s=NO_TIMEOUT_S,
                daemons=left_running.enter_context(Daemons(".")) if left_running else None,
                peak_memory=False,
                _capture_limit=_ERROR_OUTPUT_BYTES,
                _umask=user_umask(),
            )
        except LaunchError as error:
            return f"--{step}: {error}"
        return f"--{step} `{text}` {_ending(result, NO_TIMEOUT_S)}" if result.returncode else None


def _words(line: str) -> list[str]:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InputError(f"cannot read the command {line!r}: {str(error).lower()}") from error
    if not words:
        raise InputError("a command is empty")
    return words


def _ending(result: TimedResult, timeout_s: float) -> str:
    return describe_ending(result, timeout_s, {}, Secrets.in_variables(os.environ).mask_text)


def _first_difference(name: str, expected: bytes, found: bytes) -> str:
    same = len(os.path.commonprefix([expected, found]))  # noqa: RUF071
    start, number = expected.rfind(b"\n", 0, same) + 1, expected.count(b"\n", 0, same) + 1
    start = max(start, same - 40)
    # They are masked before they are cut, since a part of a secret would not be recognised.
    secrets, early = Secrets.in_variables(os.environ), max(start - _MASKED_AROUND_BYTES, 0)
    masked = (secrets.mask(text[early : start + _MASKED_AROUND_BYTES]) for text in (expected, found))
    theirs, own = (text[start - early :][:80].split(b"\n")[0].decode(errors="replace") for text in masked)
    return f"its output differs from that of `{name}` in line {number:,}: {own!r}, and not {theirs!r}"


def set_up_commands(
    commands: Mapping[str, OwnCommand], settings: CommandSettings, run_settings: RunSettings
) -> Setup[CommandTrials]:
    """Set up a run whose rounds the caller chooses. If one command needs a shell, they all get one."""
    if settings.shell is None and any(command.needs_shell() for command in commands.values()):
        settings = replace(settings, shell="sh")
    for command in commands.values():
        if not os.path.isdir(command.cwd):
            raise InputError(f"--cwd: {command.cwd} is not a folder")
        if settings.shell == NO_SHELL:
            _words(command.text)
    varying = dict.fromkeys(("stdout_bytes", "stderr_bytes"), "A user's command may print anything.")
    metrics = load_metrics(DataFolders.open())
    contract = Contract(LANE, COMMON_KEYS, metrics, METRICS, varying, {}, of_commands=True)
    seed, workdir = run_settings.seed or 0, choose_workdir(run_settings.workdir)
    plan = Plan(tuple(commands), (SCENARIO,), (TRACK,), run_settings.runs or 1, seed, open_ended=True)
    chosen = replace(run_settings, lane=LANE, profile=LANE, subjects=plan.subjects, seed=seed)
    return Setup(chosen, contract, plan, workdir, CommandTrials(commands, settings), (settings,))
