"""The command `isolated PROGRAM [ARGUMENT...]`, with which a verifier runs a solver's code.

The program cannot read /tests, /logs/verifier or the verifier's HOME. It can write only in the current folder
and in a temporary folder of its own, and whatever it started is killed when it ends. The kernel's Landlock
enforces the rules, because a sandbox may not be allowed to start a second one inside itself.

This file is copied into the sandbox and run there, so it imports only the standard library.
"""

import contextlib
import ctypes
import os
import signal
import struct
import sys
import warnings  # noqa: F401 - `os.execvpe` imports it, when Python's own files may no longer be readable
from collections.abc import Iterator

_PRIVATE = ("/tests", "/logs/verifier")
_OWN_FAILURE, _CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 125, 126, 127, 128

# From linux/landlock.h and linux/prctl.h.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REFER, _TRUNCATE = 1, 2, 4, 8, 1 << 13, 1 << 14
_RIGHTS_OF_VERSION_1 = _REFER - 1
_RIGHTS_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SOCKETS_AND_SIGNALS = 3
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVILEGES = 1, 36, 38


def _call(function: str, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _paths_except(path: str, excluded: list[str]) -> Iterator[str]:
    """Yield the fewest paths that cover everything below `path` except `excluded`. Links are left out."""
    if os.path.islink(path) or any(f"{path}/".startswith(f"{each}/") for each in excluded):
        return
    if not any(each.startswith(os.path.join(path, "")) for each in excluded):
        yield path
    elif os.path.isdir(path):
        for name in os.listdir(path):
            yield from _paths_except(os.path.join(path, name), excluded)


def _restrict(temporary: str) -> None:
    """Limit this process, and all that it starts, permanently."""
    version = _call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    every_right = _RIGHTS_OF_VERSION_1 | (_REFER if version >= 2 else 0) | (_TRUNCATE if version >= 3 else 0)
    handled = struct.pack("3Q", every_right, 0, _SCOPE_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    private = [os.path.realpath(path) for path in (*_PRIVATE, os.environ.get("HOME", "/root"))]
    rules = [(path, _EXECUTE | _READ_FILE | _READ_DIR) for path in _paths_except("/", private)]
    rules += [(path, every_right) for path in _paths_except(os.getcwd(), [*private, "/etc", "/dev", "/proc"])]
    rules += [(temporary, every_right), ("/dev/shm", every_right), ("/dev", _WRITE_FILE)]
    for path, rights in rules:
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            allowed = rights if os.path.isdir(path) else rights & _RIGHTS_OF_FILES
            _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, descriptor), 0)
            os.close(descriptor)
    _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _exec_restricted(argv: list[str], temporary: str) -> int:
    """Replace this process with the program. Return an exit code if that fails."""
    try:
        _call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
        _restrict(temporary)
    except OSError as error:
        sys.stderr.write(f"isolated: Landlock, of Linux 5.13 or later, does not work here: {error}\n")
        return _OWN_FAILURE
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    try:
        os.execvpe(argv[0], argv, inherited | {"HOME": temporary, "TMPDIR": temporary})
    except OSError as error:
        sys.stderr.write(f"isolated: {argv[0]}: {error.strerror}\n")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN


def _kill_descendants() -> None:
    """Each orphan becomes a child of this process, so killing children until none is left ends them all."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as status:
                    if int(status.read().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(pid), signal.SIGKILL)


def main(argv: list[str]) -> int:
    if not argv:
        sys.stderr.write("usage: isolated PROGRAM [ARGUMENT...]\n")
        return _OWN_FAILURE
    os.mkdir(temporary := f"/tmp/isolated.{os.urandom(8).hex()}", 0o700)
    _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if (child := os.fork()) == 0:
        return _exec_restricted(argv, temporary)
    for stream in (0, 1):  # so that the caller sees the program close them
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _kill_descendants()
    with contextlib.suppress(OSError):
        os.rmdir(temporary)
    return code if code >= 0 else _SIGNALLED - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
