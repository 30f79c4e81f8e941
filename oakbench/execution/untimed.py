"""Untimed work that needs a process or the system: installers, disk flushes and helper processes."""

import atexit
import ctypes
import io
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn

from oakbench.errors import OakbenchError
from oakbench.execution import helper_main

_TIMESTAMP_LAG_S = 0.02  # file times come from a clock that trails by up to a tick
_IMPORT_TIMEOUT_S = 300


def run_visibly(argv: Sequence[str]) -> int:
    """Run an installer in the user's own environment, with its output on stderr."""
    return subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=sys.__stderr__, check=False).returncode


def flush_writes(folder: Path) -> None:
    """Flush the filesystem's pending writes, so that a timed command's fsync does not include them."""
    if sys.platform != "linux":
        os.sync()
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        ctypes.CDLL(None).syncfs(descriptor)
    finally:
        os.close(descriptor)


def sleep_past_second(written_at: float) -> None:
    """Sleep until new files get a timestamp in a later whole second than `written_at`."""
    time.sleep(min(max(int(written_at) + 1 + _TIMESTAMP_LAG_S - time.time(), 0), 2))


class HelperError(OakbenchError):
    """The module could not be imported, the function raised, or the process died."""


class HelperTimeoutError(HelperError):
    """The call ran out of time, and its process was killed."""


class _PlainDataReader(pickle.Unpickler):
    """Refuses any object but Python's plain data, so that a helper cannot make the harness run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise HelperError(f"a helper process returned a {module}.{name}, which is not plain data")


class HelperProcess:
    """Calls a module's functions in a second Python process, which is reused for later calls.

    It is for a library that cannot share the harness's process, because it needs the main thread, may never
    return, or changes global state on import. The process starts at the first call, and inherits none of the
    user's API keys. Calls from several threads run one at a time.
    """

    _running: "tuple[subprocess.Popen[bytes], Connection] | None"

    def __init__(
        self, module: str, python: Path | None = None, folder: Path | None = None, prefix: Sequence[str] = ()
    ) -> None:
        """If `python` is given, it sees only its own packages and the modules in `folder`, not oakbench.

        `prefix` goes before its command, to put it in a sandbox.
        """
        self._module, self._python, self._folder, self._prefix = module, python, folder, prefix
        self._forget()
        atexit.register(self.close)
        os.register_at_fork(after_in_child=self._forget)

    def call(self, function: str, *arguments: object, timeout_s: float) -> Any:
        """Return the function's result. The time limit does not include the module's import."""
        with self._lock:
            try:
                if self._running and self._running[0].poll() is not None:
                    self.close()  # a sandbox ends with the thread that started it
                channel = self._running[1] if self._running else self._start()
                channel.send((function, arguments))
                return self._receive(channel, timeout_s)
            except (EOFError, OSError) as error:
                self.close()
                raise HelperError(f"the process that ran {self._module} died") from error
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        running, self._running = self._running, None
        if running:
            process, channel = running
            process.kill()
            process.wait()
            channel.close()

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._running = None

    def _start(self) -> Connection:
        channel, child_end = Pipe()
        paths = [self._folder] if self._python else [Path(__file__).parents[2], *sys.path]
        arguments = map(str, (child_end.fileno(), self._module, *filter(None, paths)))
        with child_end:
            process = subprocess.Popen(
                [*self._prefix, str(self._python or sys.executable), "-I", helper_main.__file__, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={key: os.environ[key] for key in ("LD_LIBRARY_PATH",) if key in os.environ},
                pass_fds=[child_end.fileno()],
                start_new_session=True,  # Ctrl-C must not look like a failure of the library
            )
        self._running = process, channel
        self._receive(channel, _IMPORT_TIMEOUT_S)
        return channel

    def _receive(self, channel: Connection, timeout_s: float) -> Any:
        if not channel.poll(timeout_s):
            raise HelperTimeoutError(f"{self._module} gave no result within {timeout_s:g} s")
        result, error = _PlainDataReader(io.BytesIO(channel.recv_bytes())).load()
        if error:
            raise HelperError(f"{self._module} raised {error}")
        return result
