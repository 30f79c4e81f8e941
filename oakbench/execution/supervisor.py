"""The supervisor process. It times one command at a time, and kills what is left when the harness ends.

Neither a command's time nor its memory may include the harness's. On Linux, a process's peak memory starts at
the size of the process that forked it, so Python must not do the fork. Instead a small shell forks the
process that will become the command, and that process blocks on a socket, called the gate. The shell is then
killed, which makes the supervisor the parent. The clock starts when the supervisor writes to the gate. The
command is passed to the shell as arguments, and is never parsed.
"""

import contextlib
import fcntl
import gc
import os
import re
import select
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from oakbench.errors import RunStoppedError
from oakbench.execution.cleanup import Descendants, adopt_orphans, unmount_below
from oakbench.execution.messages import (
    CAPTURE_LIMIT,
    FILE_LIMIT,
    NO_DAEMON,
    CommandRequest,
    Paused,
    TimedResult,
)

if TYPE_CHECKING:
    _Harness = Connection[TimedResult | Paused | str, CommandRequest]

_READ_BYTES = 64 * 1024  # a pipe's default capacity
_DAEMON_POLL_S = 0.02  # a process becomes a daemon by exec, which sends no signal
_NO_ADOPTION = "this system cannot adopt a command's orphans"
_ADDED_BY_SHELLS = ("PWD", "OLDPWD", "SHLVL")
# A foreground subshell, since a background job would ignore SIGINT and SIGQUIT.
_SCRIPT = '({}echo >&0; read -r oakbench_gate && exec "$@" </dev/null); :'
_SHELL = shutil.which("dash", path=os.defpath) or "/bin/sh"
_CHANGED_BY_SHELLS = {"IFS", "OPTIND", "PPID", "LINENO", "oakbench_gate"}
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


class _OutputPipe:
    """A pipe for a command's output. All bytes are counted, but only those up to a limit are kept."""

    def __init__(self) -> None:
        # The write end stays open here too, so that end-of-file never wakes the supervisor before the exit.
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.size = 0
        self.limit = CAPTURE_LIMIT
        self.kept: list[bytes] = []
        self.file: BinaryIO | None = None

    def write_to(self, path: str) -> None:
        """Stream the output to a file. Also enlarge the pipe, since some CLIs exit rather than wait on it."""
        self.file = open(path, "wb")  # noqa: SIM115
        with contextlib.suppress(OSError, AttributeError):
            fcntl.fcntl(self.writer, fcntl.F_SETPIPE_SZ, 16 * _READ_BYTES)

    def read(self) -> None:
        chunk = os.read(self.reader, _READ_BYTES)
        if self.file:
            self.file.write(chunk[: max(FILE_LIMIT - self.size, 0)])
            self.file.flush()
        elif self.size < self.limit:
            self.kept.append(chunk[: self.limit - self.size])
        self.size += len(chunk)

    def drain(self) -> None:
        """Read the remaining output. The number of reads is limited, because a daemon may keep writing."""
        with contextlib.suppress(BlockingIOError):
            for _ in range(64):
                self.read()

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)
        if self.file:
            self.file.close()


class _EventWaiter:
    """Sleeps until a child exits, output arrives or the harness goes away."""

    def __init__(self, harness: int, wakeup: int) -> None:
        self.stdout, self.stderr = _OutputPipe(), _OutputPipe()
        self._outputs = {output.reader: output for output in (self.stdout, self.stderr)}
        self._wakeup = wakeup
        self.cut_short = False
        """Whether the harness has asked to end the command as if it had timed out."""
        self._poll = select.poll()
        for descriptor in (harness, wakeup, *self._outputs):
            self._poll.register(descriptor, select.POLLIN)

    def wait(self, seconds: float) -> bool:
        """Wait for one event. Return True if it was a signal, as when a child exits."""
        signalled = False
        for descriptor, _ in self._poll.poll(min(max(seconds, 0), 3600) * 1000):
            if descriptor in self._outputs:
                self._outputs[descriptor].read()
            elif descriptor == self._wakeup:
                numbers = os.read(descriptor, 4096)
                signalled = bool(numbers)
                self.cut_short |= signal.SIGUSR1 in numbers
            else:
                raise EOFError
        return signalled

    def close(self) -> None:
        self.stdout.close()
        self.stderr.close()


class DirectLaunch:
    """Spawns the command straight from the supervisor. Its time is accurate, but its peak memory is not."""

    def __init__(self, request: CommandRequest, stdout: int, stderr: int) -> None:
        self._request = request
        self._output = stdout, stderr
        self.group: int | None = None

    def start(self) -> int:
        """Let the command run, and return its process id."""
        return self._spawn(self._request.argv, executable=self._request.program, stdin=subprocess.DEVNULL)

    def close(self) -> None:
        """Release the launch's pipes or sockets."""

    def _spawn(self, argv: list[str], **options: Any) -> int:
        process = subprocess.Popen(
            argv,
            cwd=self._request.cwd,
            env=self._request.env,
            stdout=self._output[0],
            stderr=self._output[1],
            start_new_session=True,
            umask=self._request.umask,
            **options,
        )
        process.returncode = 0  # the supervisor reaps it; Popen must not try
        self.group = process.pid
        return process.pid


class OddPipeLaunch(DirectLaunch):
    """Spawns the command with a stdout that nobody reads, or a stdin that nobody writes to."""

    def start(self) -> int:
        reader, writer = self._pipe = os.pipe()
        stdin = reader
        if self._request.odd_pipe == "closed stdout":
            os.dup2(writer, reader, inheritable=False)
            stdin, self._output = subprocess.DEVNULL, (writer, self._output[1])
        return self._spawn(self._request.argv, executable=self._request.program, stdin=stdin)

    def close(self) -> None:
        for descriptor in self._pipe:
            os.close(descriptor)


class GatedLaunch(DirectLaunch):
    """Forks the command from a small shell, so that its peak memory is its own. Orphans must be adopted."""

    def __init__(self, request: CommandRequest, stdout: int, stderr: int) -> None:
        super().__init__(request, stdout, stderr)
        env = request.env
        restore = [
            f'export {name}="$1"; shift; ' if name in env else f"unset {name}; " for name in _ADDED_BY_SHELLS
        ]
        script = [
            _SCRIPT.format("".join(restore)),
            "sh",
            *(env[name] for name in _ADDED_BY_SHELLS if name in env),
        ]
        self._gate, shell_end = socket.socketpair()
        with shell_end:
            # The kernel then attaches the sender's process id to the subshell's "ready" line.
            self._gate.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            shell = self._spawn([_SHELL, "-c", *script, request.program, *request.argv[1:]], stdin=shell_end)
        ready, credentials, _, _ = self._gate.recvmsg(1, socket.CMSG_SPACE(struct.calcsize("3i")))
        os.kill(shell, 9)
        os.waitpid(shell, 0)
        if not ready:
            raise OSError(f"{_SHELL} could not fork")
        self._pid: int = struct.unpack("3i", credentials[0][2])[0]

    def start(self) -> int:
        self._gate.send(b"\n")
        return self._pid

    def close(self) -> None:
        self._gate.close()


def why_not_gated(request: CommandRequest) -> str | None:
    """Return the reason that GatedLaunch cannot be used, or None if it can.

    A shell drops or rewrites some variables, and an exact environment matters more than the peak memory.
    """
    if not request.isolate_memory:
        return "it was not asked for"
    for name in request.env:
        if name in _CHANGED_BY_SHELLS or not _SHELL_NAME.fullmatch(name):
            return f"the variable {name!r} cannot pass through the launcher that isolates memory"
    return None


def measure(request: CommandRequest, harness: "_Harness", waiter: _EventWaiter, adopts: bool) -> TimedResult:
    """Run one command, wait for its background processes, and return what it cost."""
    descendants = Descendants(request.daemons)
    no_peak_reason = why_not_gated(request) if adopts else f"{_NO_ADOPTION}, so the peak may be the harness's"
    waiter.stdout.limit = request.capture_limit
    for output, path in zip((waiter.stdout, waiter.stderr), request.output_files or (), strict=False):
        output.write_to(path)
    launcher = OddPipeLaunch if request.odd_pipe else DirectLaunch if no_peak_reason else GatedLaunch
    launch = launcher(request, waiter.stdout.writer, waiter.stderr.writer)
    with contextlib.closing(launch):
        waiter.wait(0)  # discard the signal from the launching shell's exit
        started = stopped = time.perf_counter()
        descendants.command = launch.start()
        deadline = started + request.timeout_s
        while descendants.exit is None and stopped < deadline and not waiter.cut_short:
            if waiter.wait(deadline - stopped):
                descendants.reap()
            stopped = time.perf_counter()
    timed_out = descendants.exit is None
    if request.pause_at_exit and not timed_out and descendants.any_background():
        with descendants.frozen():
            waiter.stdout.drain()
            harness.send(Paused(waiter.stdout.size))
            harness.recv()
    now = resumed = time.perf_counter()
    deadline = resumed + (0 if timed_out or request.leave_running else request.background_wait_s)
    while (left_running := descendants.any_background()) and (now := time.perf_counter()) < deadline:
        waiter.wait(min(deadline - now, _DAEMON_POLL_S))
    if timed_out or not request.leave_running:
        descendants.kill_background(group=None if adopts else launch.group)
    if descendants.exit is None:
        raise OSError("it ran out of time and cannot be killed")
    waiter.stdout.drain()
    waiter.stderr.drain()

    unmeasured = {"peak_rss_bytes": no_peak_reason} if no_peak_reason else {}
    if not adopts:
        unmeasured |= dict.fromkeys(("background_cpu_ms", "daemon_cpu_ms"), _NO_ADOPTION)
    if not request.daemons:
        unmeasured["daemon_cpu_ms"] = NO_DAEMON
    returncode, usage = descendants.exit
    return TimedResult(
        returncode=returncode,
        timed_out=timed_out,
        wall_ms=(stopped - started) * 1000,
        cpu_user_ms=usage.ru_utime * 1000,
        cpu_system_ms=usage.ru_stime * 1000,
        background_cpu_ms=descendants.background_cpu_s * 1000 if adopts else None,
        background_killed=left_running and not timed_out,
        daemon_cpu_ms=None if "daemon_cpu_ms" in unmeasured else descendants.daemon_cpu_s() * 1000,
        peak_rss_bytes=None if no_peak_reason else usage.ru_maxrss * 1024,
        stdout_bytes=waiter.stdout.size,
        stderr_bytes=waiter.stderr.size,
        stdout=b"".join(waiter.stdout.kept),
        stderr=b"".join(waiter.stderr.kept),
        unmeasured=unmeasured,
        _awaited_ms=(now - resumed) * 1000,
    )


def _reset_signals() -> int:
    """Reset inherited signal settings, and return a descriptor that becomes readable when a child exits."""
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    return reader


def serve(adopt: bool = True) -> None:
    """Answer requests on the descriptor in `sys.argv[1]` until the harness closes it or dies."""
    harness: _Harness = Connection(int(sys.argv[1]))
    adopts = adopt and adopt_orphans()
    wakeup = _reset_signals()
    gc.freeze()
    gc.disable()  # a collection must not pause the supervisor while it times a command
    mounts_in = None
    try:
        while True:
            request = harness.recv()
            mounts_in = request.mounts_in or mounts_in
            with contextlib.closing(_EventWaiter(harness.fileno(), wakeup)) as waiter:
                try:
                    answer: TimedResult | str = measure(request, harness, waiter, adopts)
                except (OSError, ValueError) as error:
                    answer = f"cannot run {request.argv[0]}: {error}"
            gc.collect()
            harness.send(answer)
            del answer, waiter
    except (EOFError, OSError, KeyboardInterrupt):
        pass
    finally:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        Descendants().kill_background()
        if mounts_in:
            with contextlib.suppress(RunStoppedError):  # the harness retries, and reports a failure
                unmount_below(Path(mounts_in))
