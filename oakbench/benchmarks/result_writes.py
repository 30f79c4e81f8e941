"""Counts the writes to a verifier's result files: all of them, and those by the verifier's own code."""

import contextlib
import ctypes
import os
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from oakbench.benchmarks.environment import LOGS, TESTS, Verifier
from oakbench.benchmarks.graders.sandboxed import JUNIT
from oakbench.benchmarks.sources.harbor_rewards import JSON_REWARD, TEXT_REWARD
from oakbench.documents import untrusted

RESULTS = (TEXT_REWARD, JSON_REWARD, JUNIT)
TOO_MANY = ""
"""The name under which a write is counted when there were more events than the kernel keeps."""
_ATTRIBUTES, _CLOSE_WRITE, _OPEN, _MOVED_TO, _OVERFLOW = 0x4, 0x8, 0x20, 0x80, 0x4000
_EVENT = struct.Struct("iIII")

_TRACE_FOLDER, _OWN_WRITES, _LARGEST_BYTES = f"{TESTS}/.trace", ".own-writes", 1_000_000
# Notes each command that redirects or copies to a result, and each block whose output is one.
_BASH_TRACE = rf"""
[[ $0 == {TESTS}/* ]] || return 0
__note_write() {{
    local __text=$1 __name
    for __name in {" ".join(RESULTS)}; do
        if [[ ! /dev/stdout -ef {LOGS}/$__name ]]; then __redirected=${{__redirected/$__name}}
        elif [[ $__redirected != *$__name* ]]; then
            __redirected+=$__name
            echo $__name >> {LOGS}/{_OWN_WRITES}
        fi
    done
    [[ $__text == *'>'* || $__text == tee\ * || $__text == cp\ * || $__text == mv\ * ]] || return 0
    (
        while [[ $__text =~ (.*)\$\{{?([A-Za-z_][A-Za-z_0-9]*)(.*) ]]; do
            __name=${{BASH_REMATCH[2]}} && __name=${{!__name-}}
            __text=${{BASH_REMATCH[1]}}${{__name//\$}}${{BASH_REMATCH[3]}}
        done
        for __name in {" ".join(RESULTS)}; do
            if [[ $__text == *$__name* ]]; then echo $__name >> {LOGS}/{_OWN_WRITES}; fi
        done
    )
}}
__redirected=
set -o functrace
trap '__note_write "$BASH_COMMAND" "$_"' DEBUG
"""
# Notes each result that is opened for writing by code of /tests, directly or through the standard library.
_PYTHON_TRACE = f"""
import os, sys
def note_write(event, arguments):
    if event == "open" and arguments[2] & 3 and os.path.basename(str(arguments[0])) in {RESULTS}:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith((os.path.dirname(os.__file__), "<frozen")):
            frame = frame.f_back
        if os.path.abspath(frame.f_code.co_filename).startswith("{TESTS}/"):
            with open("{LOGS}/{_OWN_WRITES}", "a") as notes:
                print(os.path.basename(str(arguments[0])), file=notes)
if hasattr(sys, "addaudithook"):
    sys.addaudithook(note_write)
"""


def traced(verifier: Verifier) -> Verifier:
    """Return a copy whose bash and Python scripts note each of their own writes to a result."""
    files = {f"{_TRACE_FOLDER}/trace.sh": _BASH_TRACE, f"{_TRACE_FOLDER}/sitecustomize.py": _PYTHON_TRACE}
    python_path = f'"${{PYTHONPATH:+$PYTHONPATH:}}{_TRACE_FOLDER}"'
    exports = f"export BASH_ENV={_TRACE_FOLDER}/trace.sh PYTHONPATH={python_path}"
    return replace(verifier, script=f"{exports}\n{verifier.script}", files={**verifier.files, **files})


def own_writes(logs: Path) -> dict[str, int]:
    """Return how often the code of a `traced` verifier wrote each result."""
    notes = untrusted.read(logs, logs / _OWN_WRITES, _LARGEST_BYTES) or b""
    return {name: count for name in RESULTS if (count := notes.count(name.encode()))}


@dataclass(frozen=True, slots=True)
class FileEvents:
    """What happened to the files of a folder, by name."""

    writes: Counter[str] = field(default_factory=Counter)
    """How often each was opened for writing, or replaced."""
    mode_changes: set[str] = field(default_factory=set)


@contextlib.contextmanager
def watching(folder: Path) -> Iterator[FileEvents]:
    """Watch a folder with Linux's inotify. The events are filled in when the block ends."""
    libc, seen = ctypes.CDLL(None, use_errno=True), FileEvents()
    if (descriptor := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        raise _inotify_error()
    with open(descriptor, "rb", buffering=0) as events:
        # The kernel merges equal events that follow each other. The opens keep the writes apart.
        kinds = _OPEN | _CLOSE_WRITE | _MOVED_TO | _ATTRIBUTES
        if libc.inotify_add_watch(descriptor, os.fsencode(folder), kinds) < 0:
            raise _inotify_error()
        yield seen
        while data := events.read(65536):
            offset = 0
            while offset < len(data):
                _, kind, _, length = _EVENT.unpack_from(data, offset)
                offset += _EVENT.size + length
                name = os.fsdecode(data[offset - length : offset].rstrip(b"\0"))
                if kind & (_CLOSE_WRITE | _MOVED_TO | _OVERFLOW):
                    seen.writes[name] += 1
                if kind & _ATTRIBUTES:
                    seen.mode_changes.add(name)


def _inotify_error() -> OSError:
    return OSError(ctypes.get_errno(), f"inotify: {os.strerror(ctypes.get_errno())}")
