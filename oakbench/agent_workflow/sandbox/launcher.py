"""Starts bubblewrap for a command in an image: `launcher.py SLIRP4NETNS BWRAP ARGUMENT...`.

The sandbox has one user, so `chown` would fail, and with it most installs of system packages. A seccomp
filter makes it succeed and do nothing. Unless SLIRP4NETNS is empty, that program connects the sandbox's own
network to the outside, without the host's loopback.

This file runs before each command, so it imports only a little of the standard library.
"""

import _signal  # type: ignore[import-not-found]
import os
import struct
import sys

# The architecture's number in linux/audit.h, and its calls of the chown family.
_CHOWN_CALLS = {"x86_64": (0xC000003E, (92, 93, 94, 260)), "aarch64": (0xC00000B7, (54, 55))}
# From linux/filter.h, linux/seccomp.h and linux/nsfs.h.
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_CALL_OFFSET, _ARCHITECTURE_OFFSET = 0, 4
_ALLOW, _SUCCEED = 0x7FFF0000, 0x00050000
_GET_OWNING_NAMESPACE = 0xB701
_SIGNALLED = 128


def _filter() -> bytes:
    architecture, calls = _CHOWN_CALLS.get(os.uname().machine, (0, ()))
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 0, len(calls) + 1, architecture),
        (_LOAD, 0, 0, _CALL_OFFSET),
        *((_JUMP_IF_EQUAL, len(calls) - index, 0, call) for index, call in enumerate(calls)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _SUCCEED),
    ]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _inherited(descriptor: int) -> str:
    os.set_inheritable(descriptor, True)
    return str(descriptor)


def _connect(slirp: str, info: int, ready: int) -> None:
    """Become slirp4netns, which writes to `ready` once the sandbox has its network."""
    import fcntl
    import json

    with open(info, "rb") as file:
        network = os.open(f"/proc/{json.load(file)['child-pid']}/ns/net", os.O_RDONLY)
    owner = fcntl.ioctl(network, _GET_OWNING_NAMESPACE)
    for stream in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    words = ["--configure", "--mtu=65520", "--disable-host-loopback", f"--ready-fd={_inherited(ready)}"]
    words += ["--netns-type=path", f"--userns-path=/proc/self/fd/{_inherited(owner)}"]
    os.execve(slirp, [slirp, *words, f"/proc/self/fd/{_inherited(network)}", "tap0"], {})


def _start(bwrap: str, arguments: list[str]) -> None:
    rules, rules_end = os.pipe()
    os.write(rules_end, _filter())
    os.execv(bwrap, [bwrap, "--seccomp", _inherited(rules), *arguments])


def main(slirp: str, bwrap: str, *arguments: str) -> int:
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores them, and commands would inherit that
        _signal.signal(number, _signal.SIG_DFL)
    if not slirp:
        _start(bwrap, [*arguments])
    (info, info_end), (ready, ready_end) = os.pipe(), os.pipe()
    if (sandbox := os.fork()) == 0:
        _start(bwrap, ["--info-fd", _inherited(info_end), "--block-fd", _inherited(ready), *arguments])
    os.close(info_end)
    if (network := os.fork()) == 0:
        try:
            _connect(slirp, info, ready_end)
        finally:
            os._exit(1)
    os.close(ready_end)
    code = os.waitstatus_to_exitcode(os.waitpid(sandbox, 0)[1])
    os.kill(network, _signal.SIGKILL)
    os.waitpid(network, 0)
    return code if code >= 0 else _SIGNALLED - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
