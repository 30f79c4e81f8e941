"""Lets a sandbox with no network reach one server of the harness.

The sandbox's first command opens a listening socket on its own loopback, and hands it out through a Unix
socket. The server stays outside, with the key that it holds.
"""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from oakbench.agent_workflow.sandbox.bubblewrap import Sandbox
from oakbench.vcs.server import LOOPBACK

_PORT = 8642  # any port would do, since the sandbox has its own loopback
_SOCKET_NAME = "forward.sock"
# A path through /proc, because a socket's own may be only about 100 bytes long.
_SEND_LISTENER = f"""
import _socket as s, _signal, os, sys
listener, channel = s.socket(), s.socket(s.AF_UNIX)
listener.bind(("{LOOPBACK}", {_PORT}))
listener.listen(128)
channel.connect(f"/proc/self/fd/{{os.open(sys.argv[1], os.O_RDONLY)}}/{_SOCKET_NAME}")
channel.sendmsg([b"."], [(s.SOL_SOCKET, s.SCM_RIGHTS, listener.fileno().to_bytes(4, sys.byteorder))])
for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
    _signal.signal(number, _signal.SIG_DFL)
os.execvp(sys.argv[2], sys.argv[2:])
"""


class ForwardedPort(NamedTuple):
    url: str
    prefix: tuple[str, ...]
    """The words to put before the command, inside the sandbox."""


@contextlib.contextmanager
def forward_port(
    serve: Callable[[socket.socket], None], sandbox: Sandbox, folder: Path, network: bool = False
) -> Iterator[ForwardedPort]:
    """Call `serve` with a listener that the sandbox can reach. `folder` must be readable there.

    Outside an image, a sandbox with the `network` shares the host's loopback, so the server listens there.
    """
    if sandbox.bwrap is None or (network and not sandbox.image_home):
        listener = socket.create_server((LOOPBACK, 0))
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        serve(listener)
        yield ForwardedPort(url, ())
        return
    with listen_in(folder, _SOCKET_NAME) as channel:
        receiver = threading.Thread(target=_receive, args=(channel, serve), daemon=True)
        receiver.start()
        try:
            python = str(sandbox.program(Path(sys.executable)))
            yield ForwardedPort(
                f"http://{LOOPBACK}:{_PORT}", (python, "-I", "-S", "-c", _SEND_LISTENER, str(folder))
            )
        finally:
            channel.shutdown(socket.SHUT_RDWR)
            receiver.join()
            (folder / _SOCKET_NAME).unlink()


def listen_in(folder: Path, name: str) -> socket.socket:
    """Return a listening Unix socket in `folder`, however long the folder's path is."""
    listener, descriptor = socket.socket(socket.AF_UNIX), os.open(folder, os.O_RDONLY)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/{name}")
    finally:
        os.close(descriptor)
    listener.listen()
    return listener


def _receive(channel: socket.socket, serve: Callable[[socket.socket], None]) -> None:
    with contextlib.suppress(OSError), channel.accept()[0] as connection:
        for descriptor in socket.recv_fds(connection, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]:
            serve(socket.socket(fileno=descriptor))
