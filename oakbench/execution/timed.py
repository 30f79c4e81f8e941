"""The harness's side of timed execution: hands each command to a supervisor process.

A supervisor runs one command at a time, so every process below it belongs to that command. That makes
the charge for background work exact even when threads run commands side by side.
"""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing import Pipe
from pathlib import Path
from typing import Self

from oakbench.environment import find_program
from oakbench.errors import LaunchError, RunStoppedError
from oakbench.execution.messages import CAPTURE_LIMIT, UMASK, CommandRequest, OddPipe, Paused, TimedResult

BACKGROUND_WAIT_S = 5.0

AtExit = Callable[[int], None]
"""Called if a command leaves processes running, while they are suspended. It gets stdout's size so far."""

_START = "import sys; sys.path[:] = sys.argv[2:]; from oakbench.execution.supervisor import serve; serve()"


_turn = threading.local()


@contextlib.contextmanager
def taking_turns(lock: threading.Lock) -> Iterator[None]:
    """Hold `lock` in the block, except while waiting for a command.

    Threads that share a lock then overlap their commands. Their Python code would not run in parallel anyway,
    and is several times slower if it is interleaved at each system call.
    """
    with lock:
        _turn.lock = lock
        try:
            yield
        finally:
            _turn.lock = None


@contextlib.contextmanager
def _letting_others_run() -> Iterator[None]:
    lock = getattr(_turn, "lock", None)
    if lock:
        lock.release()
    try:
        yield
    finally:
        if lock:
            lock.acquire()


class Supervisor:
    """The harness's handle on one supervisor process."""

    commands_ms = 0.0
    """The total time spent waiting for commands and their background work. Calibration reads it."""

    def __init__(self) -> None:
        self._channel, child_end = Pipe()
        paths = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
        with child_end:
            # In its own session it survives Ctrl-C or a kill of the process group, and can then clean up.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _START, str(child_end.fileno()), *paths],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[child_end.fileno()],
                start_new_session=True,
            )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, request: CommandRequest) -> None:
        """Start a command, and do not wait for it."""
        self._channel.send(request)

    def result_if_ended(self, wait_s: float = 0) -> TimedResult | None:
        try:
            answer: TimedResult | str | None = self._channel.recv() if self._channel.poll(wait_s) else None
        except (EOFError, OSError) as error:
            raise RunStoppedError("the process that supervised a server or an agent died") from error
        if isinstance(answer, str):
            raise LaunchError(answer)
        return answer

    def run(self, request: CommandRequest, at_exit: AtExit | None) -> TimedResult:
        try:
            while isinstance(answer := self._exchange(request), Paused):
                assert at_exit is not None
                at_exit(answer.stdout_bytes)
        except BaseException:
            self.close()
            raise
        if isinstance(answer, str):
            raise LaunchError(answer)
        Supervisor.commands_ms += answer.wall_ms + answer._awaited_ms
        return answer

    def _exchange(self, request: CommandRequest) -> TimedResult | Paused | str:
        """Send a request and wait for the answer. Sending it again tells a paused supervisor to continue."""
        try:
            self._channel.send(request)
            with _letting_others_run():
                answer: TimedResult | Paused | str = self._channel.recv()
        except (EOFError, OSError) as error:
            raise RunStoppedError(f"the process that supervised {request.argv[0]} died") from error
        return answer

    def close(self) -> None:
        """End the supervisor, and wait until all its descendants are dead."""
        self._channel.close()
        self._process.wait()

    def abort(self) -> None:
        """Tell the supervisor to end. Unlike `close`, it is safe while another thread awaits a command."""
        self._process.terminate()

    def cut_short(self) -> None:
        """End the running command as a timeout would."""
        self._process.send_signal(signal.SIGUSR1)

    def forget(self) -> None:
        """Drop the connection without waiting. A forked child does this to its parent's supervisors."""
        self._channel.close()


_idle: list[Supervisor] = []


def take_supervisor() -> Supervisor:
    """Return an idle supervisor, or start a new one."""
    with contextlib.suppress(IndexError):
        while True:
            if (supervisor := _idle.pop()).alive:
                return supervisor
    return Supervisor()


def release_supervisor(supervisor: Supervisor) -> None:
    if supervisor.alive:
        _idle.append(supervisor)


@atexit.register
def _close_idle() -> None:
    while _idle:
        _idle.pop().close()


def _forget_idle() -> None:
    while _idle:
        _idle.pop().forget()


os.register_at_fork(after_in_child=_forget_idle)


class Daemons:
    """Declares the processes that may outlive the command that starts them, until this block ends.

    Each pattern is a regular expression, searched for in a process's space-joined command line.
    Use one Daemons from one thread at a time.
    """

    def __init__(self, *patterns: str, _mounts_in: str | None = None) -> None:
        self._patterns, self._mounts_in = patterns, _mounts_in
        self._supervisor: Supervisor | None = None
        self._aborted = self._parallel = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor and supervisor.alive and not (self._patterns or self._aborted or self._parallel):
            _idle.append(supervisor)
        elif supervisor:
            supervisor.close()

    def _start_parallel(self) -> None:
        """Start a supervisor now. Until `_end_parallel`, commands do not wait for their background work."""
        self._run_no_op(0)
        self._parallel = True

    def _end_parallel(self, wait_s: float) -> TimedResult:
        """Wait for the commands' background work, and return its cost as that of a no-op command."""
        self._parallel = False
        return self._run_no_op(wait_s)

    def _run_no_op(self, wait_s: float) -> TimedResult:
        program = require_program("true", Path("/"), {})
        return self._run(CommandRequest(program, [program], "/", {}, 60, wait_s, self._patterns), None)

    def _abort(self) -> None:
        self._aborted = True
        if supervisor := self._supervisor:
            supervisor.abort()

    def _run(self, request: CommandRequest, at_exit: AtExit | None) -> TimedResult:
        if self._aborted:
            raise RunStoppedError("the workers were stopped")
        if self._supervisor is None or not self._supervisor.alive:
            self._supervisor = take_supervisor()
        return self._supervisor.run(request, at_exit)


def run_timed(
    argv: Sequence[str | os.PathLike[str]],
    *,
    cwd: str | os.PathLike[str],
    env: Mapping[str, str],
    timeout_s: float,
    background_wait_s: float = BACKGROUND_WAIT_S,
    daemons: Daemons | None = None,
    peak_memory: bool = True,
    _at_exit: AtExit | None = None,
    _odd_pipe: OddPipe | None = None,
    _capture_limit: int = CAPTURE_LIMIT,
    _umask: int = UMASK,
) -> TimedResult:
    """Run `argv` with exactly `env`, no input and piped output, and return what it cost.

    The clock stops when the command exits. What it left running is awaited for `background_wait_s` (at
    most `timeout_s`), charged as `background_cpu_ms`, and then killed. Without `peak_memory` the launch
    is a millisecond quicker. Raises LaunchError if the program or `cwd` is missing.
    """
    if isinstance(argv, str | bytes) or not argv:
        raise TypeError("argv must be a non-empty list of arguments; a shell string is never run")
    if not timeout_s > 0:
        raise ValueError(f"timeout_s must be above 0, not {timeout_s}")
    words = [os.fspath(word) for word in argv]
    directory = Path(cwd).absolute()
    patterns = daemons._patterns if daemons else ()
    request = CommandRequest(
        program=require_program(words[0], directory, env),
        argv=words,
        cwd=str(directory),
        env=dict(env),
        timeout_s=timeout_s,
        background_wait_s=min(background_wait_s, timeout_s),
        daemons=patterns,
        isolate_memory=peak_memory,
        pause_at_exit=_at_exit is not None,
        leave_running=bool(daemons and daemons._parallel),
        odd_pipe=_odd_pipe,
        capture_limit=_capture_limit,
        umask=_umask,
        mounts_in=daemons._mounts_in if daemons else None,
    )
    if daemons and (patterns or daemons._supervisor):
        return daemons._run(request, _at_exit)
    supervisor = take_supervisor()
    try:
        return supervisor.run(request, _at_exit)
    finally:
        release_supervisor(supervisor)


def require_program(program: str, cwd: Path, env: Mapping[str, str]) -> str:
    """Return the program's path, or raise LaunchError. Searching PATH here keeps the search untimed."""
    search = os.pathsep.join(str(cwd / entry) for entry in os.get_exec_path(env))
    found = find_program(cwd / program if os.sep in program else program, search)
    if found is None:
        raise LaunchError(f"cannot run {program}: no such executable file")
    return str(found)
