"""Runs mini-swe-agent on the task that stdin holds, and prints each event as a line of JSON.

Its own command prints only prose, and keeps its trajectory in a file that a kill would lose.
"""

import json
import os
import re
import shlex
import sys
import uuid
from typing import Any

import openai
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.exceptions import Submitted
from minisweagent.models.litellm_model import LitellmModel

SYSTEM_PROMPT = (
    "You work on a task in the current folder, with a bash shell. Run each command with the tool `bash`. "
    "If you have no tools, write one command in a fenced block marked bash, and wait for its output. "
    "Each command starts in a new shell. When the task is done, reply without a command."
)
FENCED_COMMAND = re.compile(r"```(?:bash|sh|shell)[ \t]*\n(.*?)\n```", re.DOTALL)
COMMAND_TIMEOUT_S, LONGEST_OUTPUT = 600, 10_000


def emit(kind: str, **fields: object) -> None:
    sys.stdout.write(json.dumps({"type": kind, **fields}) + "\n")
    sys.stdout.flush()


class Model(LitellmModel):
    has_called_a_tool = False

    def _query(self, messages: list[dict[str, Any]], **options: Any) -> Any:
        emit("request")
        response = super()._query(messages, **options)
        text, usage = response.choices[0].message.content, response.usage.model_dump()
        emit("reply", text=text or "", model=response.model, usage=usage)
        return response

    def _parse_actions(self, response: Any) -> list[dict[str, Any]]:
        """A model that can call tools may quote a command in its last message, which is not run."""
        message = response.choices[0].message
        if message.tool_calls:
            self.has_called_a_tool = True
            return list(super()._parse_actions(response))
        fenced = None if self.has_called_a_tool else FENCED_COMMAND.search(message.content or "")
        return [{"command": fenced[1]}] if fenced else []


class Environment(LocalEnvironment):
    def execute(self, action: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        in_bash = action | {"command": f"exec bash -c {shlex.quote(str(action['command']))}"}
        return super().execute(in_bash, *arguments, **options)

    def _check_finished(self, output: dict[str, Any]) -> None:
        """No output ends the run. A reply without a command does."""


class Agent(DefaultAgent):
    def execute_actions(self, message: dict[str, Any]) -> Any:
        if not (actions := message["extra"]["actions"]):
            raise Submitted({"role": "exit", "content": "", "extra": {"exit_status": "Submitted"}})
        names = [action.get("tool_call_id") or uuid.uuid4().hex for action in actions]
        for name, action in zip(names, actions, strict=True):
            emit("command", id=name, command=action["command"])
        results = super().execute_actions(message)
        for name, result in zip(names, results, strict=True):
            output, code = result["extra"]["raw_output"], result["extra"]["returncode"]
            sizes = {"printed": len(output.encode()), "seen": len(result["content"].encode())}
            is_cut = len(output) >= LONGEST_OUTPUT
            emit(
                "output",
                id=name,
                text=result["content"] if is_cut else output,
                code=code,
                cut=is_cut,
                **sizes,
            )
        return results


def main(model_name: str, base_url: str) -> int:
    """The key is taken out of the environment, which the model's commands inherit."""
    shipped = get_config_from_spec("mini.yaml")["model"]
    model = Model(
        model_name=f"openai/{model_name}",
        model_kwargs={"api_base": base_url, "api_key": os.environ.pop("OPENAI_API_KEY")},
        observation_template=shipped["observation_template"],
        cost_tracking="ignore_errors",
    )
    environment = Environment(timeout=COMMAND_TIMEOUT_S)
    agent = Agent(
        model, environment, system_template=SYSTEM_PROMPT, instance_template="{{task}}", cost_limit=0
    )
    emit("start", id=uuid.uuid4().hex)
    try:
        status = agent.run(sys.stdin.buffer.read().decode(errors="replace"))["exit_status"]
    except openai.APIError as error:
        emit("end", completed=False, api_error=f"{getattr(error, 'status_code', '')} {error}")
        return 1
    emit("end", completed=status == "Submitted")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
