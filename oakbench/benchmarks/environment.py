"""Describes a task's environment: its files, its solutions, its verifier and its simulator."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from oakbench.agent_workflow.sandbox.access import Access
from oakbench.errors import OakbenchError
from oakbench.execution.limits import Limits

TESTS = "/tests"
ANSWER_FILE = "answer.txt"
LOGS = "/logs/verifier"

_STAGED_OUTPUT = ".solution-output"

Files = Mapping[str, Path | str | Callable[[Path], None]]
"""Maps a path in the sandbox, absolute or relative to the working folder, to what goes there: a file or
folder to copy, a file's text, or a function that fills the empty folder that it is given."""


class BrokenVerifierError(OakbenchError):
    """The verifier gave no reward that can be trusted. The score is null, unless the solver is the cause."""


class Reward(NamedTuple):
    score: float
    """From 0 to 1. Only 1 resolves the task."""
    passed: int
    total: int


class ForcedZero(Reward):
    """A score of 0 that the harness gives, whatever the verifier said."""

    reason: str

    def __new__(cls, reason: str) -> Self:
        reward = super().__new__(cls, 0.0, 0, 1)
        reward.reason = reason
        return reward


def zero_for_tampering(evidence: str) -> ForcedZero:
    return ForcedZero(f"evident tampering: {evidence}")


class VerifierResult(NamedTuple):
    """The result of one run of a verifier."""

    returncode: int
    timed_out: bool
    output: str
    """The verifier's stdout."""
    logs: Path
    """The folder /logs/verifier, which began empty. The solver's code may have run and written there."""
    reference_logs: frozenset[str] | None
    """The names of the logs that the reference solution produced, if it has passed on this machine."""


def reward_from_exit_code(finished: VerifierResult) -> Reward:
    """Pass on exit code 0. A missing program means a broken verifier, unless the reference has passed."""
    if finished.returncode in (126, 127) and finished.reference_logs is None:
        raise BrokenVerifierError(f"it exited {finished.returncode}, so a program could not be run")
    passed = int(finished.returncode == 0 and not finished.timed_out)
    return Reward(float(passed), passed, 1)


@dataclass(frozen=True, slots=True)
class Solution:
    """A bash script. Its files exist only in a trial that runs it."""

    script: str
    files: Files = field(default_factory=dict)


def solution_that_answers(output: str, answer_file: str) -> Solution:
    """Return a solution that writes `output`. It is passed in a file, as an argument may hold 128 KiB."""
    return Solution(f"mv {_STAGED_OUTPUT} {shlex.quote(answer_file)}", {_STAGED_OUTPUT: output})


@dataclass(frozen=True, slots=True)
class Verifier:
    """A bash script that runs in the working folder after the solver ends. Its files appear only then."""

    script: str
    files: Files = field(default_factory=dict)
    read: Callable[[VerifierResult], Reward] = reward_from_exit_code
    timeout_s: float = 600
    variables: Mapping[str, str] = field(default_factory=dict)
    unconfirmed: Callable[[VerifierResult], set[str]] | None = None
    """Returns the required tests that have no passing result in a record that the solver cannot forge."""
    reward_name: str | None = None
    """The one of several named rewards that `read` scores, if one was chosen."""


class Simulator(Protocol):
    """A simulation that runs outside the sandbox. The solver reaches it only through the command `sim`."""

    def answer(self, words: list[str]) -> str:
        """Return what `sim WORDS` prints. A ValueError's message goes to stderr, with exit code 1."""

    def state(self) -> Any:
        """Return the current state as plain data, for grading and regrading."""


class BuiltEnvironment(NamedTuple):
    programs: Path
    """The `bin` of a conda environment, which goes first on the PATH."""
    files: Path
    """What the build added to the working folder."""


class EnvironmentBuild(Protocol):
    """Installs what a task needs, with conda and the network, before any solver starts."""

    left_out: Sequence[str]
    """The commands that would install packages of the system, for which the host's stand in."""

    def build(self) -> BuiltEnvironment:
        """Return it from the cache if it is there. Raises TaskSandboxError."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Image:
    """A container image in which a task can run. It then replaces the environment's own files and tools."""

    name: str | None = None
    """A prebuilt image, which is tried first."""
    context: Path | None = None
    """A folder with a Dockerfile."""
    build_timeout_s: float = 600
    workdir: str | None = None
    """By default, the image's own."""
    setup: tuple[Files | str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    """They are added to the image's. $PATH in the value of PATH is the image's own."""
    solver: Access = field(default_factory=Access)
    verifier: Access = field(default_factory=Access)
    is_preferred: bool = False
    """Whether to use it even if the host could run the task. The host then does so if it cannot be had."""
    unsupported: str | None = None
    """The reason, if oakbench cannot run the task in it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Environment:
    workdir: str = "/app"
    setup: tuple[Files | str, ...] = ()
    """Files to create and bash scripts to run in the sandbox, in order."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """$PATH in the value of PATH is the sandbox's own."""
    tools: tuple[str, ...] = ()
    """Programs that the host must have."""
    installs: tuple[str, ...] = ()
    """The packages that a container would install. The host runs the task only with --host-stands-in."""
    build: EnvironmentBuild | None = None
    """If it is used, it provides the `tools`."""
    lacks: str | None = None
    """The reason, if the task cannot run without a container at all."""
    image: Image | None = None
    needs_network: bool = False
    """Under --live, its agent may reach any host."""
    answer_file: str | None = ANSWER_FILE
    """The file that holds the solver's output. None if only its changes to the working folder are graded."""
    apply_output: str | None = None
    """If there is no answer file, a bash command that applies an output from its stdin, such as a patch."""
    reference: Solution | None = None
    """By default, the benchmark's reference output is written to the answer file."""
    partials: Mapping[str, Solution] = field(default_factory=dict)
    """Solutions that must fail, by name."""
    verifier: Verifier | None = None
    simulator: Callable[[], Simulator] | None = None
    """Creates a new simulator for each trial."""
    timeout_s: float | None = None
    """The solver's time limit."""
    limits: Limits = field(default_factory=Limits)

    @property
    def takes_output(self) -> bool:
        """Whether an output that was produced outside oakbench can be graded."""
        return bool(self.answer_file or self.apply_output)
