"""The messages that the harness and a supervisor process exchange."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

CAPTURE_LIMIT = 16 * 1024 * 1024
FILE_LIMIT = 2**30
UMASK = 0o022
"""A subject's umask, which is the same for every user."""
NO_DAEMON = "no daemon is declared"
_EXCERPT_LENGTH = 300

OddPipe = Literal["closed stdout", "silent stdin"]
"""An unusual pipe for a command: a stdout that nobody reads, or a stdin that nobody writes to."""


@dataclass(frozen=True, slots=True)
class CommandRequest:
    program: str
    argv: list[str]
    cwd: str
    env: dict[str, str]
    timeout_s: float
    background_wait_s: float
    daemons: tuple[str, ...]
    isolate_memory: bool = False
    pause_at_exit: bool = False
    leave_running: bool = False
    """Do not await or kill background processes. A later command of this supervisor is charged for them."""
    odd_pipe: OddPipe | None = None
    mounts_in: str | None = None
    """A folder in which the supervisor unmounts everything when it ends."""
    output_files: tuple[str, str] | None = None
    """The files that stdout and stderr are streamed to, instead of being kept in memory."""
    capture_limit: int = CAPTURE_LIMIT
    """The maximum number of bytes of stdout to keep."""
    umask: int = UMASK


@dataclass(frozen=True, slots=True)
class Paused:
    """The command has exited, and its background processes are suspended until the harness replies."""

    stdout_bytes: int


@dataclass(frozen=True, slots=True)
class TimedResult:
    """What one command cost. A cost is None when it was not observed, and `unmeasured` says why."""

    returncode: int
    """The exit code, or minus the signal that ended the command."""
    timed_out: bool
    wall_ms: float
    cpu_user_ms: float
    cpu_system_ms: float
    background_cpu_ms: float | None
    background_killed: bool
    """Whether a background process outlasted the wait. If so, `background_cpu_ms` is a lower bound."""
    daemon_cpu_ms: float | None
    peak_rss_bytes: int | None
    stdout_bytes: int
    stderr_bytes: int
    stdout: bytes
    """The first 16 MiB; `stdout_bytes` counts all of it."""
    stderr: bytes
    unmeasured: dict[str, str]
    _awaited_ms: float = 0.0
    """How long the supervisor waited for the command's background processes."""


def describe_ending(
    result: TimedResult, timeout_s: float, meanings: Mapping[int, str], rewrite: Callable[[str], str] = str
) -> str:
    """Describe how a command ended, with the last part of its output. `meanings` explain exit codes."""
    if result.timed_out:
        return f"was killed after {timeout_s:g} s"
    code = result.returncode
    meaning = f" ({meanings[code]})" if code in meanings else ""
    ending = f"was ended by signal {-code}" if code < 0 else f"exited {code}{meaning}"
    output = rewrite((result.stderr or result.stdout)[-10 * _EXCERPT_LENGTH :].decode(errors="replace"))
    return ": ".join(filter(None, (ending, " ".join(output.split())[-_EXCERPT_LENGTH:])))
