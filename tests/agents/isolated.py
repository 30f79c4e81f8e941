"""Runs oakbench in a loopback-only network namespace, with a scripted server in place of a vendor's API."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading

import psutil
import pytest

from oakbench.agent_workflow.gateway import calls
from oakbench.agent_workflow.scripted.model import InjectedFault, Script, ScriptedModel
from oakbench.agent_workflow.scripted.server import ModelHandler, ScriptedServer
from oakbench.cli import main
from oakbench.documents.cache import cache_dir
from tests.support import ROOT, Ran
from tests.tools import tool

KEY = "made-up-key-Zq81xLw0PdV4nT7cRb52HyKe"
KEYS = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY")
DATE = "-20260101"
PAUSE_S = 0.3
ADDRESSES = {"ANTHROPIC_BASE_URL": "", "OPENAI_BASE_URL": "/v1", "GOOGLE_GEMINI_BASE_URL": ""}


def run_isolated(folder, commands, *words, faults=(), key=KEY):
    """Return the run and what the server served.

    The server accepts only KEY, and adds DATE to model names.
    """
    (folder / "user").mkdir(parents=True, exist_ok=True)
    env = {"PATH": os.environ["PATH"], "HOME": str(folder / "user"), "OAKBENCH_CACHE": str(cache_dir())}
    words = [*words, "--results", folder / "results", "--workdir", folder / "work"]
    plan = json.dumps([commands, faults, str(folder / "served.json"), list(map(str, words))])
    argv = [tool("bwrap"), "--dev-bind", "/", "/", "--unshare-net", sys.executable, "-m", __name__, plan]
    done = subprocess.run(argv, cwd=ROOT, env=env | dict.fromkeys(KEYS, key), capture_output=True, text=True)
    assert (folder / "served.json").exists(), done.stderr
    served = json.loads((folder / "served.json").read_text())
    return Ran(done.returncode, done.stdout, done.stderr, folder / "results"), served


def send_signal(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def behave_as_a_vendor(patch):
    answer, break_off, build_reply = ModelHandler._answer, ModelHandler._break_off, ScriptedModel.build_reply

    def answer_if_authorized(self, protocol, path, raw):
        names = ("authorization", "x-api-key", "x-goog-api-key")
        given = [self.headers[name].removeprefix("Bearer ") for name in names if name in self.headers]
        if KEY not in given:
            return self._send(401, protocol.error(401, f"Incorrect key provided: {', '.join(given)}"))
        return answer(self, protocol, path, raw)

    def break_off_while_the_agent_is_paused(self, *arguments):
        """As on a busy machine, the agent then finds the start of the reply and its end at the same time."""
        children = psutil.Process().children(recursive=True)
        send_signal(children, signal.SIGSTOP)
        threading.Timer(PAUSE_S, send_signal, (children, signal.SIGCONT)).start()
        break_off(self, *arguments)

    patch.setattr(ModelHandler, "_break_off", break_off_while_the_agent_is_paused)
    patch.setattr(ModelHandler, "_answer", answer_if_authorized)
    patch.setattr(
        ScriptedModel,
        "build_reply",
        lambda self, request, model, *more: build_reply(self, request, model + DATE, *more),
    )
    patch.setattr(calls, "_FIRST_DELAY_S", 0.01)


if __name__ == "__main__":
    behave_as_a_vendor(pytest.MonkeyPatch())
    commands, faults, report, words = json.loads(sys.argv[1])
    with ScriptedServer(Script(tuple(commands), tuple(InjectedFault(*fault) for fault in faults))) as server:
        listener = socket.create_server(("127.0.0.1", 0))
        os.environ |= {
            k: f"http://127.0.0.1:{listener.getsockname()[1]}{path}" for k, path in ADDRESSES.items()
        }
        server.serve(listener)
        code = main(words)
        with open(report, "w") as file:
            json.dump(server.served() | {"faults": server.faults_injected()}, file)
    sys.exit(code)
